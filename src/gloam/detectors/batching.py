"""Resizing pictures for a model, and stacking them into padded batches."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch

from gloam.model.config import SIZE_DIVISOR, ModelConfig
from gloam.model.structures import Images


def resized_size(width: int, height: int, config: ModelConfig, scale: float = 1.0) -> tuple[int, int]:
    factor = min(
        scale * config.long_side / max(width, height), scale * config.short_side / min(width, height)
    )
    return max(int(width * factor + 0.5), 1), max(int(height * factor + 0.5), 1)


def resize(pixels: np.ndarray, config: ModelConfig, scale: float = 1.0) -> np.ndarray:
    height, width = pixels.shape[:2]
    size = resized_size(width, height, config, scale)
    # Averaging also takes out much of a dark photo's noise, which sampling would keep.
    averaging = config.antialias and size[0] < width
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if averaging else cv2.INTER_LINEAR)


def padded(side: int) -> int:
    return -(-side // SIZE_DIVISOR) * SIZE_DIVISOR


def stack(pictures: Sequence[np.ndarray], least: tuple[int, int] = (0, 0)) -> Images:
    """Resized (h, w, 3) pictures -> one batch, padded at the right and bottom to `least` (h, w) or more."""
    height, width = (
        padded(max(least[axis], *(picture.shape[axis] for picture in pictures))) for axis in (0, 1)
    )
    pixels = np.zeros((len(pictures), height, width, 3), np.result_type(*pictures))
    for slot, picture in zip(pixels, pictures, strict=True):
        slot[: picture.shape[0], : picture.shape[1]] = picture
    sizes = [(picture.shape[1], picture.shape[0]) for picture in pictures]
    return Images(torch.from_numpy(pixels).permute(0, 3, 1, 2), torch.tensor(sizes, dtype=torch.float32))
