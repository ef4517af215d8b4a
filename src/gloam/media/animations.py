"""Image files that hold several pictures: animations, and a TIFF's pages."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from gloam.media.frames import USUAL_PERIOD, Frame, Frames
from gloam.media.images import from_array, opened, pages_of, stated_level, stored_values
from gloam.media.levels import shared_white_level


def count_pages(path: Path) -> int:
    with opened(path) as image:
        return len(pages_of(image))


def read_pages(path: Path, stride: int = 1, white_level: float | None = None) -> Frames:
    with opened(path) as image:
        white_level = stated_level(image) or white_level
    seconds, period = 0.0, 0.0
    for index, (values, shown_for) in enumerate(_pages(path)):
        if white_level is None and values.dtype != np.uint8:
            white_level = shared_white_level(page for page, _ in _pages(path) if page.dtype != np.uint8)
        period = period or shown_for
        if index % stride == 0:
            yield Frame(index + 1, seconds, period, partial(from_array, values, white_level))
        seconds += shown_for


def _pages(path: Path) -> Iterator[tuple[np.ndarray, float]]:
    with opened(path) as image:
        for page in pages_of(image):
            image.seek(page)
            values = stored_values(image)  # WebP and AVIF state a frame's duration once it is loaded
            yield values, image.info.get("duration", 0) / 1000 or USUAL_PERIOD
