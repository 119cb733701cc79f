"""Telling the values that someone drew from those that compression, smoothing or a slip left."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from segshift.core.classes import COLOUR, NONZERO, ClassTable, channels, spell
from segshift.core.errors import InputError
from segshift.data.scans import Scan
from segshift.data.survey import Tally

NOISE_REACH = 32
"""How many levels JPEG, or the foot of a soft edge, moves a value."""
_MOST_COMPARED = 2048
_FEWEST_DRAWN = 4


@dataclass(frozen=True)
class FoundValues:
    """The values in a folder's masks."""

    by_colour: bool
    """Whether palette files are read by their colours, or else by their indices."""
    pixels: dict[int, int]
    example: dict[int, Path]
    """The file that has the most of each value."""
    drawn: set[int]
    """The values that have the shape of a label."""


def value_of(tally: Tally, by_colour: bool) -> int:
    return tally.shown if by_colour else tally.value


def find_values(scan: Scan, table: ClassTable | None) -> FoundValues:
    by_colour = _palettes_by_colour(scan, table)
    # Lossless and lossy files are judged apart, so that one JPEG does not blur the rest.
    counts: dict[bool, dict[int, list[int]]] = {False: {}, True: {}}
    most: dict[int, tuple[int, Path]] = {}
    pixels: dict[int, int] = defaultdict(int)
    for mask, survey in zip(scan.masks, scan.surveys, strict=True):
        for tally in survey.tallies:
            value, sums = value_of(tally, by_colour), counts[mask.page.lossy]
            sums[value] = [a + b for a, b in zip(sums.get(value, [0] * 4), tally[2:], strict=True)]
            pixels[value] += tally.pixels
            if tally.pixels > most.get(value, (0,))[0]:
                most[value] = tally.pixels, mask.path
    drawn = _drawn(counts[False], lossy=False)
    known = drawn | (table.listed if table else set())
    drawn |= {v for v in _drawn(counts[True], lossy=True) if nearest(v, known) is None}
    return FoundValues(by_colour, dict(pixels), {v: path for v, (_, path) in most.items()}, drawn)


def nearest(value: int, others: set[int]) -> int | None:
    """The one of `others` that JPEG noise could have turned into `value`, if only one could."""
    rgb = channels(value)
    near = [
        other
        for other in others
        if max(abs(a - b) for a, b in zip(rgb, channels(other), strict=True)) <= NOISE_REACH
    ]
    return near[0] if len(near) == 1 else None


def _drawn(counts: dict[int, list[int]], lossy: bool) -> set[int]:
    values = sorted(counts, key=lambda value: (-counts[value][0], value))
    if len(values) <= 2 and not lossy:
        return set(values)
    if not values:
        return set()
    pixels, inner, linked, between = np.array([counts[value] for value in values]).T
    solid = inner * 10 >= pixels
    stroke = (linked * 2 >= pixels) & (pixels >= _FEWEST_DRAWN)
    slope = ~solid & (between * 2 >= pixels)
    # One thin value between two others is an outline class; several that share it, a soft edge.
    soft = slope & (slope.sum() >= 3) & (pixels < 0.95 * pixels[slope].sum())
    doubtful = ~solid & (~stroke | soft)

    colours = np.array([channels(value) for value in values[:_MOST_COMPARED]])
    drawn = set() if lossy else {value for value, s in zip(values, solid, strict=True) if s}
    for index in np.flatnonzero(~doubtful[:_MOST_COMPARED]):
        near = np.abs(colours - colours[index]).max(axis=1) <= NOISE_REACH
        near[index] = False
        crowd = pixels[:_MOST_COMPARED][near & doubtful[:_MOST_COMPARED]]
        is_peak = not near[:index].any()
        if lossy:
            is_drawn = is_peak and (inner[index] >= 16 or pixels[index] * 200 >= pixels.sum())
        else:
            towers = pixels[index] >= 4 * crowd.max(initial=0)
            is_drawn = len(crowd) < 3 or (is_peak and towers) or pixels[index] >= 4 * crowd.sum()
        if is_drawn:
            drawn.add(values[index])
    return drawn


def _palettes_by_colour(scan: Scan, table: ClassTable | None) -> bool:
    """A palette file has two readings. Take the one that fits the table, or the other files."""
    indexed = [(m, s) for m, s in zip(scan.masks, scan.surveys, strict=True) if s.has_palette]
    if not indexed or scan.benchmark:
        return False
    tallies = [tally for survey in scan.surveys for tally in survey.tallies]
    colours: dict[int, tuple[int, Path]] = {}
    clash = None
    for mask, survey in indexed:
        for tally in survey.tallies:
            colour, path = colours.setdefault(tally.value, (tally.shown, mask.path))
            if colour != tally.shown and not clash:
                clash = (
                    f"index {tally.value} is {spell(colour, as_colour=True)} in {path} and "
                    f"{spell(tally.shown, as_colour=True)} in {mask.path}"
                )
    all_grey = all(tally.shown < COLOUR for tally in tallies)
    if table is None or NONZERO in table.listed:
        by_index, by_colour = ({value_of(t, way) for t in tallies} for way in (False, True))
        merges = len({colour for colour, _ in colours.values()}) < len(colours)
        fewer = len(by_colour) < len(by_index) + all_grey
        return bool(clash) or (fewer and not merges)

    listed = table.listed
    index_misses, colour_misses = (
        sum(t.pixels for t in tallies if value_of(t, way) not in listed) for way in (False, True)
    )
    if table.in_colour or colour_misses < index_misses or (clash and not colour_misses):
        return True
    if clash:
        raise InputError(
            f"The masks in {scan.root} have different palettes: {clash}. "
            'List the classes by colour in classes.yaml, as in road: "#804080".'
        )
    return False
