"""A way back from a result to its picture, which does not keep the picture in memory."""

import weakref
from collections.abc import Callable
from pathlib import Path

import numpy as np

from gloam.media.images import ImageSource, read_image


class Recall:
    def __init__(
        self,
        pixels: np.ndarray | None = None,
        read_again: Callable[[], np.ndarray | None] | None = None,
        path: Path | None = None,
    ) -> None:
        self._held = None if pixels is None else weakref.ref(pixels)
        self._read_again, self.path = read_again, path

    def pixels(self) -> np.ndarray | None:
        held = self._held() if self._held else None
        return self._read_again() if held is None and self._read_again else held

    def __reduce__(self) -> tuple[object, ...]:
        """Only a file can be found again from another process."""
        return Recall, (None, self._read_again if self.path else None, self.path)


def while_held(source: ImageSource, white_level: int | None) -> Callable[[], np.ndarray | None] | None:
    """Reads an array, PIL image or tensor again, for as long as the user's program keeps it."""
    try:
        reference = weakref.ref(source)
    except TypeError:  # it is no picture, as reading it will say
        return None
    return lambda: None if (held := reference()) is None else read_image(held, None, white_level)
