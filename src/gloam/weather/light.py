"""Darkness, glare and haze, modelled in linear light. Pictures are (H, W, 3) float32 sRGB, from 0 to 255."""

import cv2
import numpy as np

_FULL_WELL = 8000  # electrons in a white pixel of a small sensor
_READ_NOISE = 1.5  # electrons


def darken(pixels: np.ndarray, stops: float, random: np.random.Generator) -> np.ndarray:
    """As the same camera would see it with half the light for each stop: shot noise and read noise."""
    electrons = random.poisson(to_linear(pixels) * _FULL_WELL / 2**stops)
    return to_srgb(random.normal(electrons, _READ_NOISE) / _FULL_WELL)


def overexpose(pixels: np.ndarray, stops: float) -> np.ndarray:
    return to_srgb(to_linear(pixels) * 2**stops)


def haze(pixels: np.ndarray, density: float, airlight: float = 0.7) -> np.ndarray:
    """Atmospheric scattering, taking the top of the picture to be twice as far as the bottom."""
    distance = np.linspace(1, 0.5, len(pixels), dtype=np.float32)[:, None, None]
    transmitted = np.exp(-density * distance)
    return to_srgb(to_linear(pixels) * transmitted + airlight * (1 - transmitted))


def clouds(shape: tuple[int, ...], cells: int, random: np.random.Generator) -> np.ndarray:
    """(H, W) smooth noise of about unit spread, with `cells` blobs each way."""
    return cv2.resize(
        random.standard_normal((cells, cells), np.float32),
        (shape[1], shape[0]),
        interpolation=cv2.INTER_CUBIC,
    )


def to_linear(pixels: np.ndarray) -> np.ndarray:
    levels = pixels / np.float32(255)
    return np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)


def to_srgb(light: np.ndarray) -> np.ndarray:
    light = light.clip(0, 1).astype(np.float32)
    levels = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return 255 * levels
