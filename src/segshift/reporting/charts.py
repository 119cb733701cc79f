"""Where ticks and points go. The templates draw them, so that their text stays text."""

import math
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Axis:
    ticks: list[float]
    """Ascending; the first and last are the axis's ends."""
    logarithmic: bool = False

    def place(self, value: float) -> float:
        """From 0 at the low end to 1 at the high end."""
        scale = math.log if self.logarithmic else float
        low, high = scale(self.ticks[0]), scale(self.ticks[-1])
        return (scale(value) - low) / (high - low)

    def label(self, tick: float) -> str:
        for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
            if abs(tick) >= size:
                return f"{tick / size:.4g}{suffix}"
        return f"{tick:.4g}"


def linear_axis(values: Iterable[float], least_span: float = 1e-6) -> Axis:
    """A few round ticks that enclose `values`."""
    low, *_, high = sorted([*values] * 2)
    span = max(high - low, abs(high) / 100, least_span)
    unit = 10.0 ** math.floor(math.log10(span / 4))
    step = next(unit * factor for factor in (1, 2, 2.5, 5, 10, 20) if unit * factor >= span / 4)
    first = math.floor(low / step + 1e-9)
    last = max(math.ceil(high / step - 1e-9), first + 1)
    return Axis([index * step for index in range(first, last + 1)])


def log_axis(values: Iterable[float]) -> Axis:
    """Powers of ten that enclose `values`, which are positive."""
    powers = [math.floor(math.log10(value)) for value in values]
    return Axis([10.0**power for power in range(min(powers), max(powers) + 2)], logarithmic=True)


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    points: list[tuple[float, float]]
