"""Which value is white, in pixels of more than 8 bits."""

from collections.abc import Iterable

import cv2
import numpy as np

from gloam.support.errors import GloamError

FULL_SCALE = 65535
OVERSHOOT = 0.25  # resampling rings a little past black and white

_LEVELS = (255, 1023, 4095, 16383, FULL_SCALE)
_STRAY_SHARE = 0.01
_CAPTION_WHITE = 0.9 * FULL_SCALE
_PATCH = np.ones((4, 4), np.uint8)  # demosaicing spreads a hot pixel over 3 x 3


def check_white_level(level: float | None) -> None:
    if level is not None and not 0 < level <= FULL_SCALE:
        raise GloamError(f"A white level is above 0 and at most {FULL_SCALE}, not {level}.")


def white_level_of(pixels: np.ndarray) -> int:
    """Cameras store 10, 12 or 14 bits in 16 without saying so: the least depth that holds (H, W, 3) pixels.

    Hot pixels, stuck lines and burnt-in captions do not count. A highlight does: it is a solid patch, and
    its glow passes through the next depth's range, where a caption jumps straight to full scale.
    """
    floats = pixels.dtype.kind == "f"
    tops = {level: level * (1 + OVERSHOOT) for level in (1, 255) if floats}
    tops |= {level: level for level in _LEVELS if level not in tops}
    brightest = np.maximum(np.maximum(pixels[..., 0], pixels[..., 1]), pixels[..., 2]).astype(np.float32)
    for (level, top), next_top in zip(tops.items(), [*tops.values()][1:], strict=False):
        above = np.count_nonzero(brightest > top)
        if above and level == 255 and not floats and _stretched_from_bytes(pixels):
            break
        if not above or (
            above <= max(1, _STRAY_SHARE * brightest.size) and not _has_patch(brightest, top, next_top)
        ):
            return level
    return FULL_SCALE


def shared_white_level(pictures: Iterable[np.ndarray]) -> int:
    """One for all the frames of a video, which would otherwise flicker."""
    level = 1
    for pixels in pictures:
        if (level := max(level, white_level_of(pixels))) == FULL_SCALE:
            break
    return level


def scaled(pixels: np.ndarray, white_level: float) -> np.ndarray:
    """float32 from 0 to 255."""
    return (pixels.astype(np.float32, order="C") * np.float32(255 / white_level)).clip(0, 255)


def _has_patch(values: np.ndarray, low: float, high: float) -> bool:
    solid = cv2.erode(np.ascontiguousarray(values), _PATCH, borderValue=(0,))
    return bool(((low < solid) & (solid <= min(high, _CAPTION_WHITE))).any())


def _stretched_from_bytes(pixels: np.ndarray) -> bool:
    return bool(np.count_nonzero(pixels % np.uint16(257)) <= _STRAY_SHARE * np.count_nonzero(pixels))
