"""Darkness, glare and haze, modelled in linear light. Pictures are (H, W, 3) float32 sRGB, from 0 to 255."""

import cv2
import numpy as np

_FULL_WELL = 8000  # electrons in a white pixel of a small sensor
_READ_NOISE = 1.5  # electrons
_GREY_SHARE = 0.06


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


def retoned(pixels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """As another camera might render the scene, now and then an infrared one. Keeps the picture's depth."""
    saturation = 0 if random.random() < _GREY_SHARE else random.uniform(0.6, 1.4)
    gains = 2 ** (random.uniform(-0.5, 0.4) + random.uniform(-0.1, 0.1, (3, 1)))
    gamma = 2 ** random.uniform(-0.35, 0.35)
    mixing = saturation * np.eye(3) + (1 - saturation) * np.array([0.299, 0.587, 0.114])
    mixed = cv2.transform(pixels, mixing * (gains if saturation else gains.mean()))

    def curve(levels: np.ndarray) -> np.ndarray:
        return 255 * (levels.clip(0, 255) / 255) ** gamma

    if pixels.dtype == np.uint8:
        return cv2.LUT(mixed, curve(np.arange(256)).round().astype(np.uint8))
    return curve(mixed)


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
