"""From the shapes that labelling tools draw to boxes and outlines."""

import math
from collections.abc import Sequence

from gloam.media.orientation import Box

type Outline = list[float]  # x, y, x, y...

_ELLIPSE_CORNERS = 64
_POLYGON_REACH = 10  # in image sides; drawing a polygon takes memory in proportion to its outline
_MOST_SKEW = 0.1  # of a diagonal


def bounds(outline: Sequence[float]) -> Box:
    xs, ys = outline[::2], outline[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def fills(outline: Sequence[float], box: Box, slack: float = 0.5) -> bool:
    return all(abs(ours - theirs) < slack for ours, theirs in zip(bounds(outline), box, strict=True))


def turned_box(box: Box, degrees: float) -> Box:
    """The upright box round one that is turned about its centre."""
    if not degrees:
        return box
    x1, y1, x2, y2 = box
    cos, sin = (abs(rule(math.radians(degrees))) for rule in (math.cos, math.sin))
    return _about(box, (x2 - x1) * cos + (y2 - y1) * sin, (x2 - x1) * sin + (y2 - y1) * cos)


def ellipse(box: Box, degrees: float = 0) -> tuple[Box, Outline]:
    """The exact bounds, and the outline, of the ellipse in `box` once it is turned clockwise."""
    x1, y1, x2, y2 = box
    width, height = x2 - x1, y2 - y1
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    outline = []
    for corner in range(_ELLIPSE_CORNERS):
        angle = math.tau * corner / _ELLIPSE_CORNERS
        x, y = width * math.cos(angle), height * math.sin(angle)
        outline += [round((x1 + x2 + x * cos - y * sin) / 2, 3), round((y1 + y2 + x * sin + y * cos) / 2, 3)]
    return _about(box, math.hypot(width * cos, height * sin), math.hypot(width * sin, height * cos)), outline


def is_oriented_box(outline: Sequence[float]) -> bool:
    """Four corners whose diagonals about halve each other, as a turned box's do even when stretched."""
    if len(outline) != 8 or outline[:2] == outline[-2:]:
        return False
    a, b, c, d = (complex(*outline[start : start + 2]) for start in range(0, 8, 2))
    return abs(a + c - b - d) / 2 <= _MOST_SKEW * max(abs(a - c), abs(b - d))


def check_outline(outline: Outline, width: int, height: int) -> None:
    reach = _POLYGON_REACH * max(width, height)
    if len(outline) % 2 or not math.isfinite(sum(outline)) or max(max(outline), -min(outline)) > reach:
        raise ValueError("a polygon must be x, y pairs in or near the image")


def _about(box: Box, width: float, height: float) -> Box:
    across, down = box[0] + box[2], box[1] + box[3]
    x1, y1, x2, y2 = (
        round(edge / 2, 6) for edge in (across - width, down - height, across + width, down + height)
    )
    return x1, y1, x2, y2
