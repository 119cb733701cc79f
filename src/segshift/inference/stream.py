"""Labelling many images: reading runs ahead in threads, and nothing is held for long."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice
from typing import NamedTuple

from segshift.core.errors import InputError
from segshift.core.parallel import map_ahead
from segshift.data.rasters import ImageFile, Raster
from segshift.inference.predictor import Labelling, Predictor, cut
from segshift.inference.windows import Tile

_BATCH_PIXELS = 8_000_000
_MAX_BATCH = 32


class Piece(NamedTuple):
    """One tile of one image, with its pixels for `tile.read`."""

    image: int
    tile: Tile
    raster: Raster


class Labelled(NamedTuple):
    """A piece with its labels, also for `tile.read`."""

    image: int
    tile: Tile
    raster: Raster
    found: Labelling


class Failure(NamedTuple):
    """An image, or a window of it, that could not be read."""

    image: int
    error: InputError


def by_size(images: Sequence[ImageFile]) -> list[int]:
    """The order in which `images` fill batches best."""
    return sorted(range(len(images)), key=lambda i: (images[i].height, images[i].width))


def io_threads(predictor: Predictor) -> int:
    """Two keep up with a CPU, and each holds an image; a GPU needs all there are (0)."""
    return 2 if predictor.device.type == "cpu" else 0


def label_images(
    predictor: Predictor,
    images: Sequence[ImageFile],
    *,
    flip: bool = False,
    scales: Sequence[float] = (1.0,),
    confidence: bool = False,
    readers: int | None = None,
) -> Iterator[Labelled | Failure]:
    """Every tile of every image. An image's tiles come together, and `image` is its index."""
    pieces = _read(predictor, images, io_threads(predictor) if readers is None else readers)
    for shape, alike in groupby(pieces, _shape):
        if shape is None:
            yield from (each for each in alike if isinstance(each, Failure))
            continue
        readable = (each for each in alike if isinstance(each, Piece))
        while batch := list(islice(readable, _batch_size(predictor, shape, max(scales)))):
            rasters = [piece.raster for piece in batch]
            found = predictor.label(rasters, flip=flip, scales=scales, confidence=confidence)
            yield from (Labelled(*piece, each) for piece, each in zip(batch, found, strict=True))


def _shape(piece: Piece | Failure) -> tuple[int, ...] | None:
    return piece.raster.pixels.shape if isinstance(piece, Piece) else None


def _batch_size(predictor: Predictor, shape: tuple[int, ...], largest_scale: float) -> int:
    if predictor.device.type == "cpu":
        return 1  # a batch would only push the maps out of the caches
    pixels = shape[0] * shape[1] * max(predictor.card.scale * largest_scale, 1) ** 2
    return max(min(int(_BATCH_PIXELS / pixels), _MAX_BATCH), 1)


def _read(
    predictor: Predictor, images: Sequence[ImageFile], threads: int
) -> Iterator[Piece | Failure]:
    def reads() -> Iterable[tuple[int, list[Tile]]]:
        for index in by_size(images):
            image = images[index]
            tiles = predictor.tiles(image.height, image.width)
            if image.windowed:
                yield from ((index, [tile]) for tile in tiles)
            else:
                yield index, tiles

    def read(job: tuple[int, list[Tile]]) -> Sequence[Piece | Failure]:
        index, tiles = job
        image = images[index]
        try:
            predictor.require_pixel_type(image.dtype, str(image.path))
            raster = image.read(tiles[0].read if image.windowed else None)
        except InputError as error:
            return [Failure(index, error)]
        if image.windowed:
            return [Piece(index, tiles[0], raster)]
        return [Piece(index, tile, cut(raster, tile.read)) for tile in tiles]

    return chain.from_iterable(map_ahead(read, reads(), threads))
