"""Boxes as NumPy arrays of x1, y1, x2 and y2."""

import numpy as np


def clip(boxes: np.ndarray, limits: np.ndarray) -> np.ndarray:
    return np.clip(boxes, limits[..., [0, 1, 0, 1]], limits[..., [2, 3, 2, 3]])


def area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).prod(-1)


def iou(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Of (..., 4) boxes that broadcast."""
    both = area(clip(ours, theirs))
    return both / np.maximum(area(ours) + area(theirs) - both, 1e-9)


def survivors(
    boxes: np.ndarray, threshold: float, groups: np.ndarray | None = None, most: int | None = None
) -> np.ndarray:
    """(N,) bool: which of (N, 4) boxes, best first, greedy NMS keeps. Only those of one group compete."""
    kept = np.ones(len(boxes), bool)
    for index, box in enumerate(boxes):
        if kept[index]:
            later = slice(index + 1, None)
            if most and kept[: index + 1].sum() == most:
                kept[later] = False
                break
            beaten = iou(boxes[later], box) > threshold
            kept[later] &= ~(beaten if groups is None else beaten & (groups[later] == groups[index]))
    return kept
