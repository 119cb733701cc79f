"""Pictures to embed in a page, each within a fixed number of bytes."""

import base64
import io
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from segshift.core.limits import IGNORE
from segshift.core.palette import colour_table

LARGE, SMALL = 640, 288
"""Pixels along the longer side."""
MAX_LEGEND_CLASSES = 20
_PIXELS_PER_BYTE = 4


@dataclass(frozen=True)
class Panel:
    title: str
    picture: str
    """A data URI."""
    caption: str = ""
    holds_labels: bool = True


def photo(pixels: np.ndarray, side: int) -> str:
    """From H×W×3 or H×W bytes."""
    return _embed(Image.fromarray(pixels), side, Image.Resampling.LANCZOS, "jpeg", quality=82)


def label_map(labels: np.ndarray, num_classes: int, side: int) -> str:
    """In the classes' colours, and transparent where there is no class."""
    image = Image.fromarray(labels.astype(np.uint8))
    image.putpalette(colour_table(num_classes).tobytes())
    return _embed(image, side, Image.Resampling.NEAREST, "png", transparency=IGNORE)


def mask(on: np.ndarray, side: int) -> str:
    """White where `on`, else black."""
    return _embed(Image.fromarray(on.astype(bool)), side, Image.Resampling.NEAREST, "png")


def classes_in(label_maps: Iterable[np.ndarray]) -> list[int]:
    """The classes for a legend: those that cover most of the maps, in class order."""
    areas = np.zeros(IGNORE + 1, np.int64)
    for labels in label_maps:
        areas += np.bincount(labels.ravel(), minlength=IGNORE + 1)
    largest = np.argsort(-areas[:IGNORE], kind="stable")[:MAX_LEGEND_CLASSES]
    return sorted(int(index) for index in largest if areas[index])


def _embed(
    image: Image.Image, side: int, resample: Image.Resampling, kind: str, **options: Any
) -> str:
    # Noise does not compress, so a picture shrinks until it fits: that bounds the page's size.
    allowed = side * side // _PIXELS_PER_BYTE
    while True:
        image.thumbnail((side, side), resample)
        encoded = io.BytesIO()
        image.save(encoded, kind, **options)
        if encoded.tell() <= allowed:
            return f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"
        side = max(image.size) * 3 // 4
