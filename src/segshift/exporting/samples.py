"""Crops of real images to check and calibrate an export with, or stand-ins for them."""

import numpy as np
import torch

from segshift.core.pixels import PixelFormat
from segshift.data.rasters import ImageFile, Raster, Window
from segshift.models.card import ModelCard
from segshift.ops.pixels import resize

_WORKING_SIDE = 512
_MAX_STORED_SIDE = 2048
_WINDOWS_TRIED = 8


def usual_size(card: ModelCard, image: ImageFile | None) -> tuple[int, int]:
    """The image's size, cut down to what is quick to run and within the tile size."""
    side = max(min(int(min(_WORKING_SIDE, card.tile) / card.scale), _MAX_STORED_SIDE), 1)
    return (min(image.height, side), min(image.width, side)) if image else (side // 2 + 1, side)


def odd_size(size: tuple[int, int]) -> tuple[int, int]:
    """Another size, of another shape, that no stride divides."""
    return size[0] * 5 // 6 | 1, size[1] * 2 // 3 | 1


def crop(image: ImageFile, size: tuple[int, int], random: np.random.Generator) -> Raster:
    """A random part of an image, mirrored outward if that is too small. All of it is valid."""
    height, width = min(size[0], image.height), min(size[1], image.width)
    for _ in range(_WINDOWS_TRIED if image.windowed else 1):
        top, left = random.integers([image.height - height + 1, image.width - width + 1]).tolist()
        raster = image.read(Window(top, left, height, width))
        if raster.valid is None or raster.valid.mean() > 0.5:
            break
    padding = (0, size[0] - height), (0, size[1] - width), (0, 0)
    return Raster(np.pad(raster.pixels, padding, mode="symmetric"), None)


def generated(pixels: PixelFormat, size: tuple[int, int], random: np.random.Generator) -> Raster:
    """Blobs of colour under a fine grain, over the whole range of values."""
    blobs = resize(torch.from_numpy(random.random((1, pixels.bands, 6, 6))), size)
    unit = 0.9 * blobs[0].permute(1, 2, 0).numpy() + 0.1 * random.random((*size, pixels.bands))
    low, high = np.array([pixels.low, pixels.high])
    return Raster((low + unit * (high - low)).astype(pixels.dtype), None)
