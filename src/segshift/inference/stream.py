"""Labelling many images: reading runs ahead in threads, and nothing is held for long."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple, TypeVar

import torch

from segshift.core.errors import InputError
from segshift.core.parallel import map_ahead
from segshift.data.rasters import ImageFile, Raster
from segshift.inference.predictor import Labelling, Predictor, cut
from segshift.inference.windows import Tile

R = TypeVar("R")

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


def io_threads(device: torch.device) -> int:
    """Two keep up with a CPU, and each holds an image; a GPU needs all there are (0)."""
    return 2 if device.type == "cpu" else 0


def batch_size(device: torch.device, pixels: float) -> int:
    """How many pieces that cost as much as `pixels` each to take at once."""
    if device.type == "cpu":
        return 1  # a batch would only push the maps out of the caches
    return max(min(int(_BATCH_PIXELS / pixels), _MAX_BATCH), 1)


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

    def tiles_of(image: ImageFile) -> list[Tile]:
        predictor.require_pixel_type(image.dtype, str(image.path))
        return predictor.tiles(image.height, image.width)

    def label(batch: Sequence[Piece]) -> list[Labelled]:
        rasters = [piece.raster for piece in batch]
        found = predictor.label(rasters, flip=flip, scales=scales, confidence=confidence)
        return [Labelled(*piece, each) for piece, each in zip(batch, found, strict=True)]

    device, growth = predictor.device, max(predictor.card.scale * max(scales), 1) ** 2
    pieces = read_pieces(images, tiles_of, io_threads(device) if readers is None else readers)
    return map_batches(label, pieces, lambda pixels: batch_size(device, pixels * growth))


def map_batches(
    work: Callable[[Sequence[Piece]], Sequence[R]],
    pieces: Iterable[Piece | Failure],
    most: Callable[[int], int],
) -> Iterator[R | Failure]:
    """Each piece's result, in order. `work` takes pieces of one size, `most(pixels)` at most.

    A large image's tiles alternate between sizes, so pieces need not be neighbours to be batched.
    """
    held: list[Piece] = []

    def results() -> list[R]:
        places: dict[tuple[int, ...], list[int]] = {}
        for place, piece in enumerate(held):
            places.setdefault(piece.raster.pixels.shape, []).append(place)
        found: dict[int, R] = {}
        for alike in places.values():
            found.update(zip(alike, work([held[place] for place in alike]), strict=True))
        held.clear()
        return [found[place] for place in sorted(found)]

    for piece in pieces:
        if isinstance(piece, Failure):
            yield from results()
            yield piece
            continue
        held.append(piece)
        if len(held) >= most(piece.tile.read.height * piece.tile.read.width):
            yield from results()
    yield from results()


def read_pieces(
    images: Sequence[ImageFile], tiles_of: Callable[[ImageFile], list[Tile]], threads: int
) -> Iterator[Piece | Failure]:
    """The tiles of each image in turn, with images of one size together."""

    def reads() -> Iterable[tuple[int, list[Tile]]]:
        for index in by_size(images):
            tiles = tiles_of(images[index])
            if images[index].windowed:
                yield from ((index, [tile]) for tile in tiles)
            elif tiles:
                yield index, tiles

    def read(job: tuple[int, list[Tile]]) -> Sequence[Piece | Failure]:
        index, tiles = job
        image = images[index]
        try:
            raster = image.read(tiles[0].read if image.windowed else None)
        except InputError as error:
            return [Failure(index, error)]
        if image.windowed:
            return [Piece(index, tiles[0], raster)]
        return [Piece(index, tile, cut(raster, tile.read)) for tile in tiles]

    return chain.from_iterable(map_ahead(read, reads(), threads))
