"""PQ and HLG pixels in an ordinary display's colours. The constants are those of ITU-R BT.2100.

FFmpeg's scaler can do this, but spends seconds on its tables for each video, and cuts off every highlight.
"""

from functools import cache

import cv2
import numpy as np

PQ, HLG = 16, 18  # transfer functions and primaries, as ITU-T H.273 numbers them
_BT709, _P3 = 1, 12

_WHITE_NITS, _HLG_PEAK_NITS = 203, 1000  # paper white, as BT.2408 sets it
_LUMINANCE = np.array([[0.2627, 0.6780, 0.0593]])
_FROM_BT2020 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])
_TO_BT709 = {
    _BT709: np.eye(3),
    _P3: np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]]),
}
_KNEE = 0.8  # of paper white's light; all above it is bent into the room that is left
_DISPLAY_GAMMA = 2.4


def display_colours(signal: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    """(H, W, 3) uint16 RGB to float32 from 0 to 255."""
    light = _light_table(transfer)[signal]
    if transfer == HLG:  # it holds the scene's light, which a display shows with a gamma of 1.2
        light *= cv2.transform(light, _LUMINANCE)[..., None] ** 0.2 * (_HLG_PEAK_NITS / _WHITE_NITS)
    light = cv2.transform(light, _TO_BT709.get(primaries, _FROM_BT2020))
    excess = np.maximum(light - _KNEE, 0)
    light = light.clip(0, _KNEE) + excess / (1 + excess / (1 - _KNEE))
    return 255 * light ** (1 / _DISPLAY_GAMMA)


@cache
def _light_table(transfer: int) -> np.ndarray:
    signal = np.linspace(0, 1, 65536)
    if transfer == HLG:
        light = np.where(
            signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        )
    else:
        root = signal ** (1 / 78.84375)
        nits = 10_000 * ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
        light = nits / _WHITE_NITS
    return light.astype(np.float32)
