"""A picture's corners, described so that resizing, brightening and mirroring leave them alike."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

SIDE = 384  # the long side of the frame that places are given in
STEP = 2 ** (1 / 3)  # from one level of the pyramid to the next
_CORNERS = (70, 60, 50, 45, 35, 25)  # at each level
_PATCH = 19
_WAVES = 6  # along each side of a patch
_WAVE = np.arange(_WAVES)
_COSINES = np.cos(np.pi * _WAVE[:, None] * (np.arange(_PATCH) + 0.5) / _PATCH).astype(np.float32)
# Slow waves are the strongest in any photograph, and would drown the others.
_WEIGHTS = np.hypot(_WAVE[:, None], _WAVE).ravel()[1:].astype(np.float32)
_MIRROR = np.tile((-1) ** _WAVE, _WAVES)[1:].astype(np.int8)  # what mirroring multiplies a descriptor by
_LENGTH = 127


class Keypoints(NamedTuple):
    places: np.ndarray  # (N, 2) float32: x and y from the picture's centre
    levels: np.ndarray  # (N,) int8
    descriptors: np.ndarray  # (N, 35) int8

    def mirrored(self) -> Keypoints:
        return Keypoints(self.places * np.array([-1, 1], np.float32), self.levels, self.descriptors * _MIRROR)

    def vectors(self) -> np.ndarray:
        """(N, 35) float32. Whole numbers, whose sums are exact in any order and so on any thread count."""
        return self.descriptors.astype(np.float32)

    def folded(self) -> tuple[np.ndarray, np.ndarray]:
        """Descriptors that are the same for a patch and its mirror image, and (N,) which were mirrored."""
        turned = self.descriptors[:, 0] < 0
        return np.where(turned[:, None], self.descriptors * _MIRROR, self.descriptors), turned


def shrunk(grey: np.ndarray, long_side: float) -> np.ndarray:
    height, width = grey.shape
    scale = long_side / max(height, width)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return cv2.resize(grey, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)


def find_keypoints(grey: np.ndarray) -> Keypoints:
    """`grey` is (H, W) float32, with a long side of `SIDE`. A blank picture has no keypoints."""
    places, levels = [np.empty((0, 2))], [np.empty(0)]
    patches: list[np.ndarray] = [np.empty((0, _PATCH, _PATCH), np.float32)]
    half = _PATCH // 2
    for level, count in enumerate(_CORNERS):
        if level:
            grey = shrunk(grey, SIDE / STEP**level)
        if min(grey.shape) <= _PATCH:
            break
        smooth = cv2.GaussianBlur(grey, (5, 5), 1)
        # The strongest however faint, since fog and night leave little contrast.
        corners = cv2.goodFeaturesToTrack(smooth[half:-half, half:-half], count, 0.001, 8, blockSize=5)
        if corners is None:
            continue
        pixels: np.ndarray = corners.reshape(-1, 2).astype(int)
        patches.append(sliding_window_view(smooth, (_PATCH, _PATCH))[pixels[:, 1], pixels[:, 0]])
        places.append((pixels + half + 0.5 - np.array(grey.shape[::-1]) / 2) * SIDE / max(grey.shape))
        levels.append(np.full(len(corners), level))
    waves = (_COSINES @ np.concatenate(patches) @ _COSINES.T).reshape(-1, _WAVES**2)[:, 1:] * _WEIGHTS
    waves *= _LENGTH / np.linalg.norm(waves, axis=1, keepdims=True).clip(1e-6)
    return Keypoints(
        np.concatenate(places).astype(np.float32),
        np.concatenate(levels).astype(np.int8),
        waves.round().astype(np.int8),
    )
