"""Turning stored pixels, and labels drawn on them, upright."""

from typing import NamedTuple

import numpy as np

Box = tuple[float, float, float, float]

# EXIF orientation -> (transpose, then mirror left-right, then mirror top-bottom)
_STEPS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


class Header(NamedTuple):
    width: int  # upright
    height: int
    orientation: int  # EXIF's, 1 to 8


def orientation_of(transpose: bool, mirror_x: bool, mirror_y: bool) -> int:
    return next(number for number, steps in _STEPS.items() if steps == (transpose, mirror_x, mirror_y))


def upright_box(box: Box, header: Header) -> Box:
    transpose, mirror_x, mirror_y = _STEPS[header.orientation]
    x1, y1, x2, y2 = box
    if transpose:
        x1, y1, x2, y2 = y1, x1, y2, x2
    if mirror_x:
        x1, x2 = header.width - x2, header.width - x1
    if mirror_y:
        y1, y2 = header.height - y2, header.height - y1
    return x1, y1, x2, y2


def upright_pixels(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """(H, W) or (H, W, C), as a view."""
    transpose, mirror_x, mirror_y = _STEPS[orientation]
    return (pixels.swapaxes(0, 1) if transpose else pixels)[
        :: -1 if mirror_y else 1, :: -1 if mirror_x else 1
    ]
