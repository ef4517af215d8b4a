"""Pictures of detections, for people."""

import colorsys
import math
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw

from gloam.detections import Detections
from gloam.media.fonts import font_for
from gloam.media.images import to_bytes
from gloam.support.files import replacing

_READABLE_BRIGHTNESS = 0.25
_STRONGEST_GAMMA = 0.4
_MASK_OPACITY = 0.4

Rectangle = tuple[float, float, float, float]


def draw(pixels: np.ndarray, found: Detections, brighten: bool = True) -> Image.Image:
    """Boxes, names, scores and any masks, over a picture brightened enough to check them by eye."""
    canvas = np.ascontiguousarray(_brightened(pixels)) if brighten else to_bytes(pixels).copy()
    for (mask, left, top), label in zip(found.mask_patches(), found.labels, strict=False):
        region = canvas[top : top + mask.shape[0], left : left + mask.shape[1]]
        if mask.size:
            blend = np.c_[(1 - _MASK_OPACITY) * np.eye(3), _MASK_OPACITY * np.array(_colour(label))]
            cv2.copyTo(cv2.transform(region, blend), mask.view(np.uint8), region)

    picture = Image.fromarray(canvas)
    pen = ImageDraw.Draw(picture)
    scale = math.sqrt(found.width * found.height)
    font, names = font_for(found.classes, max(11, round(scale / 42)))
    for box, label in zip(found.boxes.tolist(), found.labels, strict=True):
        pen.rectangle(box, outline=_colour(label), width=max(1, round(scale / 280)))
    texts = [f"{names[label]} {score:.2f}" for label, score in zip(found.labels, found.scores, strict=True)]
    tags: list[Rectangle] = []
    for box, text in zip(found.boxes.tolist(), texts, strict=True):
        _, _, right, bottom = font.getbbox(text + "p")  # room for a descender and a margin
        tags.append(_place_tag(box, right, bottom + 2, picture.size, tags))
    # Drawn worst first, so that the best detection's tag ends on top.
    for tag, text, label in reversed([*zip(tags, texts, found.labels, strict=True)]):
        pen.rectangle(tag, fill=_colour(label))
        pen.text((tag[0] + 3, tag[1]), text, fill="black", font=font)
    return picture


def save_picture(picture: Image.Image, path: Path) -> None:
    """In the format that the suffix names, or else JPEG."""
    kind = Image.registered_extensions().get(path.suffix.lower(), "JPEG")
    with replacing(path) as scratch:
        picture.save(scratch, kind, **{"JPEG": {"quality": 90}, "PNG": {"compress_level": 1}}.get(kind, {}))


def _brightened(pixels: np.ndarray) -> np.ndarray:
    brightness = min(max(float(pixels[::8, ::8].mean()) / 255, 1e-3), _READABLE_BRIGHTNESS)
    gamma = max(math.log(_READABLE_BRIGHTNESS) / math.log(brightness), _STRONGEST_GAMMA)
    if pixels.dtype == np.uint8:
        return cv2.LUT(pixels, to_bytes(255 * np.linspace(0, 1, 256) ** gamma))
    return to_bytes(255 * (pixels / 255) ** gamma)


def _colour(label: int) -> tuple[int, int, int]:
    # Steps of the golden ratio keep neighbouring labels far apart in hue.
    red, green, blue = colorsys.hsv_to_rgb((0.12 + int(label) * 0.618034) % 1, 0.6, 255)
    return round(red), round(green), round(blue)


def _place_tag(
    box: list[float], width: float, height: float, canvas: tuple[int, int], taken: list[Rectangle]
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
