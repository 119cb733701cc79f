"""Fusion's first pass: labels and confidence before any threshold, kept so that a restart goes on.

Reading and writing run in threads around the teachers, as they do for `predict`.
"""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from segshift.core.files import digest, writing
from segshift.core.limits import IGNORE
from segshift.core.parallel import map_ahead
from segshift.data.mask_files import byte_map_writer, read_byte_map
from segshift.data.rasters import ImageFile, Window
from segshift.inference.scoring import count_pairs
from segshift.inference.stream import Failure, Piece, io_threads, map_batches, read_pieces
from segshift.inference.windows import Tile
from segshift.pseudolabels.polling import Outcome, Poll
from segshift.pseudolabels.thresholds import LEVELS

_MOST_HELD_TILES = 8


class Tally(NamedTuple):
    """What the second pass needs to know of an image without reading its maps."""

    counts: np.ndarray
    """C×LEVELS: how many pixels have each label and confidence byte."""
    disputed: float
    """The mean disagreement, with none where there is no data."""


class Part(NamedTuple):
    """The kept part of a tile."""

    window: Window
    labels: np.ndarray
    levels: np.ndarray
    disputed_pixels: float


@dataclass(frozen=True)
class Drafts:
    root: Path
    num_classes: int

    def holds(self, image: ImageFile) -> bool:
        return self._tally_path(image).exists()

    def write(self, image: ImageFile, parts: Iterable[Part]) -> None:
        counts, disputed = np.zeros((self.num_classes + 1, LEVELS), np.int64), 0.0
        with (
            byte_map_writer(self.root / "labels", image) as write_labels,
            byte_map_writer(self.root / "confidence", image) as write_levels,
        ):
            for part in parts:
                write_labels(part.window, part.labels)
                write_levels(part.window, part.levels)
                counts += count_pairs(part.labels, part.levels, (len(counts), LEVELS))
                disputed += part.disputed_pixels / (image.height * image.width)
        with writing(self._tally_path(image)) as partial:  # last: it marks the image as done
            np.savez_compressed(partial, counts=counts[:-1], disputed=disputed)

    def tally(self, image: ImageFile) -> Tally:
        with np.load(self._tally_path(image)) as stored:
            return Tally(stored["counts"], float(stored["disputed"]))

    def read(self, image: ImageFile, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Labels and confidence bytes."""
        labels = read_byte_map(self.root / "labels", image, window)
        return labels, read_byte_map(self.root / "confidence", image, window)

    def give_up_confidence(self, folder: Path) -> None:
        """Move the confidence maps to `folder`, after which no image counts as drafted."""
        shutil.rmtree(self.root / "tallies")
        shutil.rmtree(folder, ignore_errors=True)
        (self.root / "confidence").replace(folder)

    def _tally_path(self, image: ImageFile) -> Path:
        return self.root / "tallies" / f"{digest(image.name)}.npz"


def draft_images(images: Sequence[ImageFile], poll: Poll, drafts: Drafts) -> Iterator[None]:
    """Yields once for each image that is done."""
    usual: list[ImageFile] = []
    scenes: list[ImageFile] = []
    for image in images:
        (scenes if len(poll.tiles(image)) > _MOST_HELD_TILES else usual).append(image)

    def write(answered: list[tuple[Piece, Outcome]]) -> None:
        drafts.write(usual[answered[0][0].image], (_kept(*each) for each in answered))

    threads = io_threads(poll.device)
    answers = _ask(poll, usual, read_pieces(usual, poll.tiles, threads))
    by_image = (
        [first, *islice(answers, len(poll.tiles(usual[first[0].image])) - 1)] for first in answers
    )
    yield from map_ahead(write, by_image, threads)
    for scene in scenes:
        _draft_scene(scene, poll, drafts)
        yield


def _draft_scene(image: ImageFile, poll: Poll, drafts: Drafts) -> None:
    """One scene can take an hour, so a restart goes on within it."""
    folder, tiles = drafts.root / f"tiles-{digest(image.name)}", poll.tiles(image)

    def path(tile: Tile) -> Path:
        return folder / f"{digest(tile)}.npz"

    def load(tile: Tile) -> Part:
        with np.load(path(tile)) as stored:
            return Part(tile.keep, stored["labels"], stored["levels"], float(stored["disputed"]))

    missing = [tile for tile in tiles if not path(tile).exists()]
    pieces = read_pieces([image], lambda _: missing, io_threads(poll.device))
    for piece, outcome in _ask(poll, [image], pieces):
        part = _kept(piece, outcome)
        with writing(path(piece.tile)) as partial:
            np.savez(partial, labels=part.labels, levels=part.levels, disputed=part.disputed_pixels)
    drafts.write(image, map(load, tiles))
    shutil.rmtree(folder)


def _ask(
    poll: Poll, images: Sequence[ImageFile], pieces: Iterable[Piece | Failure]
) -> Iterator[tuple[Piece, Outcome]]:
    def ask(batch: Sequence[Piece]) -> list[tuple[Piece, Outcome]]:
        windows = [(images[piece.image], piece.tile.read) for piece in batch]
        return list(zip(batch, poll.ask(windows, [piece.raster for piece in batch]), strict=True))

    for answer in map_batches(ask, pieces, poll.batch_size):
        if isinstance(answer, Failure):
            raise answer.error
        yield answer


def _kept(piece: Piece, outcome: Outcome) -> Part:
    tile, valid, labels = piece.tile, piece.raster.valid, outcome.labels
    disputed = cv2.resize(outcome.disputed, labels.shape[::-1])
    if valid is not None:
        labels[~valid], disputed[~valid] = IGNORE, 0
    total = float(tile.crop(disputed).sum())
    return Part(tile.keep, tile.crop(labels), tile.crop(outcome.levels), total)
