"""CURE-TSD's twelve kinds of challenge, at five levels, for any picture. None moves an object."""

from collections.abc import Callable

import numpy as np

from gloam.media.images import to_bytes
from gloam.weather import camera, light, sky

LEVELS = range(1, 6)

# (H, W, 3) float32 pixels from 0 to 255, a strength from 0 to 1, and a source of randomness -> new pixels
Effect = Callable[[np.ndarray, float, np.random.Generator], np.ndarray]

CHALLENGES: dict[str, Effect] = {
    "decolorization": camera.decolorize,
    "lens blur": camera.defocus,
    "codec error": camera.corrupt,
    "darkening": lambda pixels, strength, random: light.darken(pixels, 7.5 * strength, random),
    "dirty lens": camera.soil,
    "exposure": lambda pixels, strength, _: light.overexpose(pixels, 4 * strength),
    "Gaussian blur": camera.blur,
    "noise": camera.add_noise,
    "rain": sky.rain,
    "shadow": sky.shadow,
    "snow": sky.snow,
    "haze": lambda pixels, strength, _: light.haze(pixels, 3 * strength**1.5),
}


def challenged(pixels: np.ndarray, kind: str, level: int, seed: int) -> np.ndarray:
    """Keeps the picture's depth. One seed puts drops and stains in the same places at every level."""
    result = CHALLENGES[kind](pixels.astype(np.float32), level / LEVELS[-1], np.random.default_rng(seed))
    result = result.astype(np.float32).clip(0, 255)
    return to_bytes(result) if pixels.dtype == np.uint8 else result
