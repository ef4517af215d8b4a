"""What the page's controls ask for."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gloam.support.defaults import SCORE
from gloam.weather.challenges import LEVELS, challenged


class Scale(NamedTuple):
    least: float
    most: float
    default: float
    step: float

    def clamped(self, typed: float | None) -> float:
        """A box that is being typed in is empty, or out of range, on the way."""
        return self.default if typed is None else min(max(typed, self.least), self.most)


THRESHOLD = Scale(0.05, 0.99, SCORE, 0.01)
LEVEL = Scale(0, LEVELS[-1], 0, 1)
PERCENT = Scale(1, 99, 50, 1)
NO_LINE, VERTICAL, HORIZONTAL = LINES = ("None", "Vertical", "Horizontal")


@dataclass(frozen=True)
class Settings:
    models: tuple[str, ...]  # one or two
    score: float = SCORE
    classes: tuple[str, ...] = ()  # none: all
    masks: bool = False
    brighten: bool = True
    darkness: int = 0
    haze: int = 0
    line: str = NO_LINE
    line_percent: float = PERCENT.default  # from the left or the top

    @property
    def seen(self) -> object:
        """All that reaches a model. The rest only changes what is made of its answers."""
        return self.models, self.masks, self.darkness, self.haze

    @property
    def degrades(self) -> bool:
        return bool(self.darkness or self.haze)

    def degraded(self, pixels: np.ndarray) -> np.ndarray:
        for kind, level in (("haze", self.haze), ("darkening", self.darkness)):
            pixels = challenged(pixels, kind, level, seed=0) if level else pixels
        return pixels

    def line_across(self, height: int, width: int) -> list[float]:
        x, y = round(width * self.line_percent / 100), round(height * self.line_percent / 100)
        return [x, 0, x, height] if self.line == VERTICAL else [0, y, width, y]
