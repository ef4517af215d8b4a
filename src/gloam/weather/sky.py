"""Rain, snow and shadows."""

import cv2
import numpy as np

from gloam.weather.light import clouds, haze, to_linear, to_srgb


def rain(pixels: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    return _falling(pixels, strength, random, count=2500, length=0.06, width=0.002, opacity=0.5)


def snow(pixels: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    return _falling(pixels, strength, random, count=2500, length=0.006, width=0.008, opacity=0.9)


def shadow(pixels: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    """Sharp-edged patches over half of the picture, up to five stops deep."""
    shade = (8 * clouds(pixels.shape, 5, random) + 0.5).clip(0, 1)[..., None]
    return to_srgb(to_linear(pixels) * 2 ** (-5 * strength * shade))


def _falling(
    pixels: np.ndarray,
    strength: float,
    random: np.random.Generator,
    *,
    count: int,
    length: float,
    width: float,
    opacity: float,
) -> np.ndarray:
    """Near particles as streaks, and far ones as a veil. Both are lit by the scene, so they dim at night."""
    height, across = pixels.shape[:2]
    side, slant = min(height, across), random.uniform(-0.3, 0.3)
    layer = np.zeros((height, across), np.uint8)
    for x, y, nearness in random.random((count, 3))[: round(count * strength)].tolist():
        fall, size = length * side * (0.3 + nearness), width * side * (0.3 + nearness**3)
        start, end = (
            (round(x * across), round(y * height)),
            (round(x * across + slant * fall), round(y * height + fall)),
        )
        shade = 255 * opacity * (0.4 + 0.6 * nearness) * min(size, 1)
        cv2.line(layer, start, end, (shade,), max(1, round(size)), cv2.LINE_AA)
    cover = cv2.GaussianBlur(layer, (0, 0), side / 600)[..., None] / np.float32(255)
    glow = min(float(pixels.mean()) * 1.5 + 60, 255)
    veiled = haze(pixels, 0.5 * strength, airlight=min(2 * float(to_linear(pixels).mean()), 0.7))
    return veiled * (1 - cover) + glow * cover
