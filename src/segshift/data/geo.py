"""GeoTIFFs, by windows, through the optional rasterio."""

import importlib.util
import math
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from segshift.core.errors import InputError

Slices = tuple[slice, slice]

_BLOCK_CACHE_BYTES = 128 * 2**20  # GDAL's default is a twentieth of the machine's memory.
_METRES_PER_DEGREE = 111_320
_opening = threading.Lock()


def is_installed() -> bool:
    return importlib.util.find_spec("rasterio") is not None


@contextmanager
def _dataset(path: Path, page: int = 0, mode: str = "r", **profile: Any) -> Iterator[Any]:
    if not is_installed():
        raise InputError(
            f"{path} is a georeferenced, many-band or very large TIFF, which needs rasterio. "
            "Install it with: pip install 'segshift[geo]'"
        )
    import rasterio

    name = f"GTIFF_DIR:{page + 1}:{path.absolute()}" if page else path.absolute()
    with rasterio.Env(GDAL_CACHEMAX=_BLOCK_CACHE_BYTES):
        with _opening, warnings.catch_warnings():  # The filters are shared by all threads.
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
            dataset = rasterio.open(name, mode, driver="GTiff", **profile)
        with dataset:
            yield dataset


def describe(path: Path, page: int) -> dict[str, Any]:
    """The fields of a `Page` that rasterio knows better than the bare tags."""
    with _dataset(path, page) as dataset:
        bands = dataset.count - _has_alpha(dataset)
        placed = not dataset.transform.is_identity
        return {
            "bands": 3 if dataset.colorinterp[0].name == "palette" else bands,
            "dtype": dataset.dtypes[0],
            "georeferenced": placed or bool(dataset.crs or dataset.gcps[0]),
            "pixel_size": _pixel_size(dataset) if placed else None,
            "band_names": dataset.descriptions[:bands],
        }


def _has_alpha(dataset: Any) -> bool:
    """GDAL calls any fourth 8-bit band alpha, near infrared included; real alpha is off or on."""
    if dataset.colorinterp[-1].name != "alpha" or dataset.count == 1:
        return False
    top, left = max(dataset.height // 2 - 128, 0), max(dataset.width // 2 - 128, 0)
    sample = dataset.read(dataset.count, window=((top, top + 256), (left, left + 256)))
    return bool(np.isin(sample, (0, 255, 65535)).mean() > 0.5)


def _pixel_size(dataset: Any) -> float:
    """The side, in metres, of a square with a pixel's area."""
    side, crs = math.sqrt(abs(dataset.transform.determinant)), dataset.crs
    if crs and crs.is_geographic:
        latitude = math.radians((dataset.bounds.top + dataset.bounds.bottom) / 2)
        return side * _METRES_PER_DEGREE * math.sqrt(abs(math.cos(latitude)))
    return side * crs.linear_units_factor[1] if crs and crs.is_projected else side


def read_window(
    path: Path, page: int, bands: int, slices: Slices
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    """Pixels, opacity and palette, as in `Stored`."""
    window = tuple((part.start, part.stop) for part in slices)
    with _dataset(path, page) as dataset:
        pixels = np.moveaxis(dataset.read(window=window), 0, -1)
        opacity = palette = None
        if dataset.count > bands:
            pixels, opacity = pixels[..., :bands], pixels[..., -1]
        elif dataset.nodata is not None:
            # Every band must say so: one dark band is not a hole.
            opacity = (pixels != dataset.nodata).any(axis=-1)
        elif [flag.name for flag in dataset.mask_flag_enums[0]] == ["per_dataset"]:
            opacity = dataset.read_masks(1, window=window)
        if dataset.colorinterp[0].name == "palette":
            colours = dataset.colormap(1)
            entries = range(max(len(colours), 256))
            palette = np.array([colours.get(i, (0, 0, 0))[:3] for i in entries], np.uint8)
        return pixels, opacity, palette


@contextmanager
def window_writer(
    path: Path, like: Path, bands: int, dtype: str, nodata: int | None, palette: np.ndarray | None
) -> Iterator[Callable[[Slices, np.ndarray], None]]:
    """Yield a function that writes H×W×bands into a tiled GeoTIFF placed where `like` is."""
    with _dataset(like) as source:
        profile = {"height": source.height, "width": source.width, "crs": source.crs}
        if source.gcps[0]:
            profile["gcps"], profile["crs"] = source.gcps
        elif not source.transform.is_identity:
            profile["transform"] = source.transform
    profile |= {"count": bands, "dtype": dtype, "nodata": nodata}
    layout = {"tiled": True, "compress": "deflate", "bigtiff": "if_safer"}
    with _dataset(path, 0, "w", **profile, **layout) as dataset:
        if palette is not None:
            dataset.write_colormap(1, dict(enumerate(map(tuple, palette.tolist()))))

        def write(slices: Slices, pixels: np.ndarray) -> None:
            window = tuple((part.start, part.stop) for part in slices)
            dataset.write(np.moveaxis(pixels, -1, 0), window=window)

        yield write
    # GDAL only logs a failure to write the last blocks, as on a full disk; reading them raises.
    with _dataset(path) as written:
        for _, block in written.block_windows(1):
            written.read(1, window=block)
