"""Pictures to look at, from rasters of any type."""

import numpy as np

from segshift.core.pixels import PixelFormat
from segshift.data.rasters import Raster


def to_rgb(raster: Raster, pixels: PixelFormat) -> np.ndarray:
    """H×W×3 bytes: the first three bands, or the first as grey. No-data is black."""
    shown = [0, 1, 2] if raster.pixels.shape[2] >= 3 else [0, 0, 0]
    low, high = (np.array(ends, np.float32)[shown] for ends in (pixels.low, pixels.high))
    unit = ((raster.pixels[..., shown] - low) / (high - low)).clip(0, 1)
    if raster.valid is not None:
        unit[~raster.valid] = 0
    return (unit * 255).round().astype(np.uint8)
