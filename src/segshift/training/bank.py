"""A domain's images at the working scale: decoded once, and kept as near the device as fits."""

import math
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import IO

import numpy as np
import torch
from torch import Tensor

from segshift.core.files import cache_folder
from segshift.core.limits import IGNORE
from segshift.data.folders import ImageFolder, LabelledFolder
from segshift.data.rasters import ImageFile, Window
from segshift.ops.photometric import LEVELS
from segshift.ops.pixels import resize, resize_labels, to_unit, working_size

_PIECE_SIDE = 1536
_MOST_READ_SIDE = 4096
_ANCHORS_PER_CLASS = 32
_SAMPLED_PIXELS = 65_536


@dataclass(frozen=True)
class Piece:
    """An image, or a part of a very large one."""

    pixels: Tensor
    """H×W×bands, in the stored type."""
    planes: Tensor
    """2×H×W bytes: the labels, and whether each pixel is valid."""
    histogram: Tensor
    """Bands×LEVELS, cumulative."""
    anchors: dict[int, np.ndarray]
    """For each class, the rows and columns of some of its pixels."""


@dataclass(frozen=True)
class _OnDisk:
    arrays: list[tuple[int, np.dtype, tuple[int, ...]]]
    histogram: Tensor
    anchors: dict[int, np.ndarray]


class Bank:
    """Pieces fill the device's allowance, then the disk's; the rest are decoded at each use."""

    def __init__(
        self,
        images: ImageFolder | LabelledFolder,
        scale: float,
        device: torch.device,
        memory_bytes: float,
        disk_bytes: float,
    ) -> None:
        self.labelled = images if isinstance(images, LabelledFolder) else None
        self.folder = images.folder if isinstance(images, LabelledFolder) else images
        self.scale, self.device = scale, device
        self.windows = [_cut(image, scale) for image in self.folder.images]
        self._memory_left, self._disk_left = memory_bytes, disk_bytes
        self._kept: dict[tuple[int, int], Piece | _OnDisk] = {}
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def piece(self, index: int, part: int) -> Piece:
        kept = self._kept.get((index, part))
        if isinstance(kept, _OnDisk):
            return self._map(kept)
        if kept is None:
            kept = self._decode(index, self.windows[index][part])
            with self._lock:
                if (index, part) not in self._kept:
                    self._keep((index, part), kept)
        return kept

    def close(self) -> None:
        self._kept.clear()
        if self._file:
            self._file.close()

    def _decode(self, index: int, window: Window) -> Piece:
        raster = self.folder.images[index].read(window)
        shape = raster.pixels.shape[:2]
        labels = self.labelled.read_labels(index, window) if self.labelled else None
        valid = np.ones(shape, bool) if raster.valid is None else raster.valid
        planes = torch.from_numpy(
            np.stack([np.full(shape, IGNORE, np.uint8) if labels is None else labels, valid])
        )
        pixels = torch.from_numpy(raster.pixels)
        if (size := working_size(*shape, self.scale)) != shape:
            pixels, planes = self._resized(pixels, size), resize_labels(planes, size)
        anchors = _anchors(planes[0].numpy(), index) if self.labelled else {}
        return Piece(pixels, planes, self._histogram(pixels, planes[1]), anchors)

    def _resized(self, pixels: Tensor, size: tuple[int, int]) -> Tensor:
        planar = pixels[None].permute(0, 3, 1, 2)
        if pixels.dtype == torch.uint8:
            return resize(planar, size)[0].permute(1, 2, 0).contiguous()
        # Clipped first, so that a no-data value such as −9999 does not swamp its neighbours.
        low, high = torch.tensor([self.folder.pixels.low, self.folder.pixels.high])[..., None, None]
        resized = resize(planar.float().clamp(low, high), size)[0].permute(1, 2, 0)
        return (resized if pixels.is_floating_point() else resized.round()).to(pixels.dtype)

    def _histogram(self, pixels: Tensor, valid: Tensor) -> Tensor:
        stride = math.ceil(math.sqrt(valid.numel() / _SAMPLED_PIXELS))
        unit = to_unit(pixels[None, ::stride, ::stride], self.folder.pixels)[0]
        levels = (unit * (LEVELS - 1)).round().long().flatten(1)
        weights = valid[::stride, ::stride].flatten().float().expand_as(levels)
        counts = torch.zeros(len(levels), LEVELS).scatter_add_(1, levels, weights).cumsum(1)
        return counts / counts[:, -1:].clamp(min=1)

    def _keep(self, key: tuple[int, int], piece: Piece) -> None:
        size = piece.pixels.nbytes + piece.planes.nbytes
        if size <= self._memory_left:
            self._memory_left -= size
            moved = (t.to(self.device) for t in (piece.pixels, piece.planes, piece.histogram))
            self._kept[key] = Piece(next(moved), next(moved), next(moved), piece.anchors)
        elif size <= self._disk_left:
            allowance, self._disk_left = self._disk_left, 0
            with suppress(OSError):  # a full disk only ends the caching
                self._kept[key] = self._spill(piece)
                self._disk_left = allowance - size

    def _spill(self, piece: Piece) -> _OnDisk:
        if self._file is None:
            cache_folder().mkdir(parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115
        arrays = []
        for array in (piece.pixels.numpy(), piece.planes.numpy()):
            arrays.append((self._file.seek(0, 2), array.dtype, array.shape))
            self._file.write(array.tobytes())
        self._file.flush()
        return _OnDisk(arrays, piece.histogram, piece.anchors)

    def _map(self, kept: _OnDisk) -> Piece:
        assert self._file is not None
        with self._lock:  # mapping moves the file's position
            pixels, planes = (
                torch.from_numpy(np.memmap(self._file, dtype, "c", offset, shape))
                for offset, dtype, shape in kept.arrays
            )
        return Piece(pixels, planes, kept.histogram, kept.anchors)


def _cut(image: ImageFile, scale: float) -> list[Window]:
    """The whole image or, where it is large and has windows, a grid of nearly equal parts."""
    side = min(_PIECE_SIDE / scale, _MOST_READ_SIDE) if image.windowed else math.inf
    rows, columns = (
        np.linspace(0, length, max(round(length / side), 1) + 1, dtype=int).tolist()
        for length in (image.height, image.width)
    )
    return [
        Window(top, left, bottom - top, right - left)
        for top, bottom in pairwise(rows)
        for left, right in pairwise(columns)
    ]


def _anchors(labels: np.ndarray, seed: int) -> dict[int, np.ndarray]:
    order = np.argsort(labels, axis=None, kind="stable")
    ends = np.bincount(labels.ravel(), minlength=IGNORE + 1)[:IGNORE].cumsum().tolist()
    random = np.random.default_rng(seed)
    return {
        label: np.stack(
            np.divmod(order[random.integers(start, end, _ANCHORS_PER_CLASS)], labels.shape[1]), 1
        )
        for label, (start, end) in enumerate(pairwise([0, *ends]))
        if end > start
    }
