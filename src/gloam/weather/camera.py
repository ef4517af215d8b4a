"""Faults of the lens, sensor and link. Sizes follow the picture's, so its resolution does not matter."""

import cv2
import numpy as np

from gloam.media.images import to_bytes
from gloam.weather.light import clouds, to_linear, to_srgb


def decolorize(pixels: np.ndarray, strength: float, _: np.random.Generator) -> np.ndarray:
    grey = cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    return cv2.addWeighted(pixels, 1 - strength, grey, strength, 0)


def defocus(pixels: np.ndarray, strength: float, _: np.random.Generator) -> np.ndarray:
    """A disc in linear light, which turns lamps into bright circles as a real lens does."""
    radius = 0.02 * strength * min(pixels.shape[:2])
    offsets = np.arange(-int(radius) - 1, int(radius) + 2)
    disc = (radius + 1 - np.hypot(offsets, offsets[:, None])).clip(0, 1)
    return to_srgb(cv2.filter2D(to_linear(pixels), -1, disc / disc.sum()))


def blur(pixels: np.ndarray, strength: float, _: np.random.Generator) -> np.ndarray:
    return cv2.GaussianBlur(pixels, (0, 0), 0.012 * strength * min(pixels.shape[:2]))


def add_noise(pixels: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    return (pixels + 50 * strength * random.standard_normal(pixels.shape, np.float32)).clip(0, 255)


def corrupt(pixels: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    """Coarse quantisation, and lost runs of blocks that the decoder fills from the row above."""
    _, coded = cv2.imencode(
        ".jpg", to_bytes(pixels)[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, round(40 - 32 * strength)]
    )
    decoded = np.ascontiguousarray(np.asarray(cv2.imdecode(coded, cv2.IMREAD_COLOR))[..., ::-1])
    height, width = pixels.shape[:2]
    block = max(1, min(height, width) // 24)
    for y, x, length in random.random((40, 3))[: round(40 * strength)]:
        top, left = (int(share * side) // block * block for share, side in ((y, height), (x, width)))
        run = slice(left, left + block * (1 + int(12 * length)))
        decoded[top : top + block, run] = decoded[max(top - 1, 0), run]
    return decoded


def soil(pixels: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    """Stains on the glass, which blur and dim what lies behind them."""
    cover = (0.9 * (clouds(pixels.shape, 9, random) + 1.8 * strength - 1.6).clip(0, 1))[..., None]
    stain = 0.6 * blur(pixels, 1, random) + np.array([26, 21, 14], np.float32)
    return pixels * (1 - cover) + stain * cover
