"""Colours for showing classes."""

import colorsys

import numpy as np

from segshift.core.limits import IGNORE

Colour = tuple[int, int, int]

# Okabe and Ito's set, which stays distinct under the common colour blindnesses, then Paul Tol's.
_DISTINCT = (
    "404040", "e69f00", "56b4e9", "009e73", "f0e442", "0072b2", "d55e00", "cc79a7",
    "332288", "dddddd", "882255", "999933", "44aa99", "117733", "aa4499", "ffaabb",
)  # fmt: skip
_GOLDEN_TURN = 0.618034


def class_colours(count: int) -> list[Colour]:
    """A colour for each class, never black. A class keeps its colour whatever the count."""
    return [_colour(index) for index in range(count)]


def _colour(index: int) -> Colour:
    if index < len(_DISTINCT):
        red, green, blue = bytes.fromhex(_DISTINCT[index])
    else:
        hue, lightness = index * _GOLDEN_TURN % 1, (0.35, 0.55, 0.75)[index % 3]
        red, green, blue = (round(255 * part) for part in colorsys.hls_to_rgb(hue, lightness, 0.7))
    return red, green, blue


def colour_table(count: int) -> np.ndarray:
    """256×3 bytes to index with labels; black where there is no class."""
    table = np.zeros((256, 3), np.uint8)
    table[:count] = class_colours(count)
    return table


def overlay(rgb: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """`rgb` tinted by class. Pixels with no class are left as they are."""
    tinted = rgb // 2 + colour_table(count)[labels] // 2
    return np.where((labels == IGNORE)[..., None], rgb, tinted)
