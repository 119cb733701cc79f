"""Small images, masks and folders for the tests to read."""

import cv2
import numpy as np
import rasterio
from PIL import Image

from segshift.core.settings import ReadSettings
from segshift.data.check import check
from segshift.data.domains import open_domains
from segshift.data.images import open_images

COLOURS = np.random.default_rng(0).permutation(2**24)[:256, None] >> np.array([16, 8, 0]) & 255
COLOURS = COLOURS.astype(np.uint8)


def photo(shape=(24, 32), seed=0, bands=3):
    return np.random.default_rng(seed).integers(0, 256, (*shape, bands), np.uint8)


def stripes(values, shape=(24, 32), dtype=np.uint8):
    """Upright bands of equal width, one for each value."""
    columns = np.arange(shape[1]) * len(values) // shape[1]
    return np.array(values, dtype)[np.tile(columns, (shape[0], 1))]


def disc(size=96, radius=30):
    rows, columns = np.mgrid[:size, :size] - size // 2
    return rows**2 + columns**2 <= radius**2


def with_palette(indices, colours):
    picture = Image.fromarray(indices.astype(np.uint8))
    picture.putpalette(np.array(colours, np.uint8).tobytes().ljust(768, b"\0"))
    return picture


def save(path, content, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray) and content.ndim == 3 and content.dtype != np.uint8:
        path.write_bytes(cv2.imencode(path.suffix, content[..., ::-1])[1].tobytes())
    else:
        picture = content if isinstance(content, Image.Image) else Image.fromarray(content)
        picture.save(path, **options)
    return path


def save_geotiff(path, pixels, metres=10, names=(), **profile):
    path.parent.mkdir(parents=True, exist_ok=True)
    height, width, count = np.atleast_3d(pixels).shape
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(metres, 0, 5e5, 0, -metres, 4e6)}
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=pixels.dtype, **(place | profile)
    ) as dataset:
        dataset.write(np.moveaxis(np.atleast_3d(pixels), -1, 0))
        for band, name in enumerate(names, 1):
            dataset.set_band_description(band, name)
    return path


def labelled(root, masks, classes=None, suffix=".png", seed=0, **options):
    """A folder with these masks, an image for each, and `classes` as its classes.yaml."""
    for index, mask in enumerate(masks):
        shape = mask.size[::-1] if isinstance(mask, Image.Image) else mask.shape[:2]
        save(root / "images" / f"{index}.png", photo(shape, seed + index))
        save(root / "masks" / f"{index}{suffix}", mask, **options)
    if classes:
        (root / "classes.yaml").write_text(classes, encoding="utf-8")
    return root


def source(root, **options):
    return open_domains([root], None, None, **options).source


def problems(root, target=None, test=None, **options):
    return " ".join(problem.message for problem in check([root], target, test, **options).problems)


def raster(path, bands=None, **read):
    (image,) = open_images(path, ReadSettings(**read), bands)
    return image.read()
