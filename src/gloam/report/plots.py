"""Line charts for the pages. Places are percentages, so a chart stretches while its text keeps its size."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike

PERCENTS = {0: "0", 0.5: "50", 1: "100"}


class Plot:
    def __init__(self, label: str, x_ticks: Mapping[float, str], y_ticks: Mapping[float, str]) -> None:
        """Each axis runs from its first tick to its last."""
        self.label = label
        self._across, self._up = ((min(ticks), max(ticks)) for ticks in (x_ticks, y_ticks))
        self.x_ticks = [*zip(self._x([*x_ticks]), x_ticks.values(), strict=True)]
        self.y_ticks = [*zip(self._y([*y_ticks]), y_ticks.values(), strict=True)]
        self.lines: list[tuple[str, str]] = []  # a CSS class, and points
        self.bands: list[tuple[str, str]] = []
        self.dots: list[tuple[str, float, float]] = []
        self.rules: list[float] = []

    def line(self, style: str, x: ArrayLike, y: ArrayLike, dotted: bool = False) -> None:
        self.lines.append((style, self._points(x, y)))
        if dotted:
            self.dots += ((style, *place) for place in zip(self._x(x), self._y(y), strict=True))

    def band(self, style: str, x: ArrayLike, low: ArrayLike, high: ArrayLike) -> None:
        self.bands.append((style, f"{self._points(x, low)} {self._points(np.flip(x), np.flip(high))}"))

    def rule(self, x: float) -> None:
        self.rules += self._x([x])

    def _points(self, x: ArrayLike, y: ArrayLike) -> str:
        return " ".join(f"{a:g},{b:g}" for a, b in zip(self._x(x), self._y(y), strict=True))

    def _x(self, values: ArrayLike) -> list[float]:
        return _places(values, *self._across)

    def _y(self, values: ArrayLike) -> list[float]:
        return _places(values, *self._up[::-1])


def ticks(values: Iterable[float], scale: float = 1) -> dict[float, str]:
    return {value: f"{value * scale:.3g}" for value in values}


def round_top(value: float) -> float:
    """The least round number from `value` up whose half is round too."""
    power = 10 ** np.floor(np.log10(value))
    return float(power * next(step for step in (1, 2, 4, 6, 8, 10) if step * power >= value * (1 - 1e-9)))


def _places(values: ArrayLike, first: float, last: float) -> list[float]:
    return (100 * (np.asarray(values, float) - first) / (last - first)).round(1).tolist()
