"""Pictures of detections, for people."""

import colorsys
import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw

from gloam.media.fonts import font_for
from gloam.media.images import to_bytes
from gloam.support.errors import GloamError
from gloam.support.files import replacing

_READABLE_BRIGHTNESS = 0.25
_STRONGEST_GAMMA = 0.4
_MASK_OPACITY = 0.4

Rectangle = tuple[float, float, float, float]


class MaskPatch(NamedTuple):
    pixels: np.ndarray  # (h, w) bool
    left: int
    top: int


class Mark(NamedTuple):
    """One object, as it is drawn."""

    box: Sequence[float]
    label: int
    score: float
    track_id: int | None = None
    mask: MaskPatch | None = None


def draw(
    pixels: np.ndarray,
    marks: Sequence[Mark],
    classes: tuple[str, ...],
    line_width: int | None = None,
    labels: bool = True,
    brighten: bool = True,
) -> Image.Image:
    """`marks`, best first, over a picture that is brightened enough to check them by eye."""
    canvas = np.ascontiguousarray(_brightened(pixels)) if brighten else to_bytes(pixels).copy()
    for mark in marks:
        if mark.mask and mark.mask.pixels.size:
            mask, left, top = mark.mask
            region = canvas[top : top + mask.shape[0], left : left + mask.shape[1]]
            blend = np.c_[(1 - _MASK_OPACITY) * np.eye(3), _MASK_OPACITY * np.array(_colour(mark))]
            cv2.copyTo(cv2.transform(region, blend), mask.view(np.uint8), region)

    picture = Image.fromarray(canvas)
    pen, (usual_width, text_size) = ImageDraw.Draw(picture), _pen_sizes(picture)
    for mark in marks:
        pen.rectangle(
            mark.box, outline=_colour(mark), width=usual_width if line_width is None else round(line_width)
        )
    if not labels:
        return picture
    font, names = font_for(classes, text_size)
    texts = [
        f"{names[mark.label]} " + (f"{mark.score:.2f}" if mark.track_id is None else f"#{mark.track_id}")
        for mark in marks
    ]
    tags: list[Rectangle] = []
    for mark, text in zip(marks, texts, strict=True):
        _, _, right, bottom = font.getbbox(text + "p")  # room for a descender and a margin
        tags.append(_place_tag(mark.box, right, bottom + 2, picture.size, tags))
    # Drawn worst first, so that the best detection's tag ends on top.
    for tag, text, mark in reversed([*zip(tags, texts, marks, strict=True)]):
        pen.rectangle(tag, fill=_colour(mark))
        pen.text((tag[0] + 3, tag[1]), text, fill="black", font=font)
    return picture


def draw_outlines(picture: Image.Image, outlines: Sequence[tuple[np.ndarray, str]]) -> None:
    """Lines and polygons of (N, 2) points, each with an ASCII caption at its highest point."""
    pen, (width, text_size) = ImageDraw.Draw(picture), _pen_sizes(picture)
    font, _ = font_for((), text_size)
    tags: list[Rectangle] = []
    for points, _ in outlines:
        closed = [*points.ravel().tolist(), *points[0].tolist()]
        for colour, thickness in (("black", width + 3), ("white", width + 1)):  # shows on any ground
            pen.line(closed, colour, thickness, "curve")
    for points, text in outlines:
        _, _, right, bottom = font.getbbox(text + "p")
        x, y = points[points[:, 1].argmin()].tolist()
        tags.append(_place_tag([x, y, x, y + 3 * bottom], right, bottom + 2, picture.size, tags))
        pen.rectangle(tags[-1], fill="white")
        pen.text((tags[-1][0] + 3, tags[-1][1]), text, fill="black", font=font)


def encoded(picture: Image.Image, kind: str) -> bytes:
    content = io.BytesIO()
    picture.save(content, kind, **{"JPEG": {"quality": 90}, "PNG": {"compress_level": 1}}.get(kind, {}))
    return content.getvalue()


def save_picture(picture: Image.Image, path: Path) -> None:
    """In the format that the suffix names, or else JPEG."""
    kind = Image.registered_extensions().get(path.suffix.lower(), "JPEG")
    # Pillow does not notice when a full disk takes only a part of its last write.
    try:
        content = encoded(picture, kind if kind in Image.SAVE else "JPEG")
    except (OSError, ValueError) as error:
        raise GloamError(f"Cannot write {path} ({error}). Give it the suffix .png.") from error
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def _pen_sizes(picture: Image.Image) -> tuple[int, int]:
    """Of lines and of text."""
    scale = math.sqrt(picture.width * picture.height)
    return max(1, round(scale / 280)), max(11, round(scale / 42))


def _brightened(pixels: np.ndarray) -> np.ndarray:
    brightness = min(max(float(pixels[::8, ::8].mean()) / 255, 1e-3), _READABLE_BRIGHTNESS)
    gamma = max(math.log(_READABLE_BRIGHTNESS) / math.log(brightness), _STRONGEST_GAMMA)
    if pixels.dtype == np.uint8:
        return cv2.LUT(pixels, to_bytes(255 * np.linspace(0, 1, 256) ** gamma))
    return to_bytes(255 * (pixels / 255) ** gamma)


def _colour(mark: Mark) -> tuple[int, int, int]:
    # Steps of the golden ratio keep neighbouring labels, or tracks, far apart in hue.
    red, green, blue = colorsys.hsv_to_rgb((0.12 + (mark.track_id or mark.label) * 0.618034) % 1, 0.6, 255)
    return round(red), round(green), round(blue)


def _place_tag(
    box: Sequence[float], width: float, height: float, canvas: tuple[int, int], taken: list[Rectangle]
) -> Rectangle:
    """Above the box, or at the first other edge where it covers no earlier tag."""
    left = max(0, min(box[0], canvas[0] - width))
    tops = (
        max(0, min(top, canvas[1] - height)) for top in (box[1] - height, box[1], box[3], box[3] - height)
    )
    spots = [(left, top, left + width, top + height) for top in tops]
    free = (
        spot
        for spot in spots
        if not any(
            spot[0] < x2 and x1 < spot[2] and spot[1] < y2 and y1 < spot[3] for x1, y1, x2, y2 in taken
        )
    )
    return next(free, spots[0])
