"""One frame of anything that moves: a video, an animation, a TIFF's pages or a camera."""

from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np

USUAL_PERIOD = 1 / 25  # for sources that state no rate


class Frame(NamedTuple):
    number: int  # from 1; frames that were damaged or dropped count too
    seconds: float  # since the first frame
    period: float  # the usual time between two frames
    pixels: Callable[[], np.ndarray]  # as a player shows them, in `read_image`'s form; any thread may call it


Frames = Generator[Frame]


class Clock:
    """Seconds that only go forwards, from time stamps that may be missing or start again."""

    def __init__(self) -> None:
        self._start: float | None = None
        self._seconds = 0.0

    def seconds(self, stamp: float | None, step: float) -> float:
        """`step` is the time expected since the last frame, or for the first, since the beginning."""
        last, self._seconds = self._seconds, self._seconds + step
        if stamp is not None and self._start is None:
            self._start = stamp - self._seconds
        elif stamp is not None and self._start is not None and stamp - self._start > last:
            self._seconds = stamp - self._start
        return self._seconds
