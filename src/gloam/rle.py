"""COCO's run-length masks."""

from typing import Any, TypedDict

import numpy as np
from faster_coco_eval.core import mask as coco_mask


class Rle(TypedDict):
    size: list[int]  # height, width
    counts: str


# As a COCO file holds it: polygons, or runs as a list or a string.
Segmentation = Rle | dict[str, Any] | list[list[float]]


def encode(patch: np.ndarray, left: int, top: int, width: int, height: int) -> Rle:
    """A (h, w) bool patch at (left, top) of an otherwise empty image, in time linear in the patch."""
    columns, rows = np.nonzero(np.diff(patch.T, axis=1, prepend=False, append=False))
    edges = (columns + left) * height + rows + top
    # A run that ends at the foot of a column and one that starts at the head of the next are one run.
    edges, repeats = np.unique(edges, return_counts=True)
    edges = edges[(repeats == 1) & (edges < width * height)]
    counts = np.diff(edges, prepend=0, append=width * height).tolist()
    return from_coco({"size": [height, width], "counts": counts}, width, height)


def from_coco(segmentation: Segmentation, width: int, height: int) -> Rle:
    packed: Any = segmentation
    if isinstance(segmentation, list):
        packed = coco_mask.merge(coco_mask.frPyObjects(segmentation, height, width))
    elif isinstance(segmentation["counts"], list):
        packed = coco_mask.frPyObjects(packed, height, width)
    counts = packed["counts"]
    return {"size": [height, width], "counts": counts if isinstance(counts, str) else counts.decode()}


def decode(mask: Rle) -> np.ndarray:
    """(H, W) uint8 of zeros and ones."""
    return np.ascontiguousarray(coco_mask.decode(dict(mask)))


def area(mask: Rle) -> int:
    return int(coco_mask.area(dict(mask)))


def extent(mask: Rle) -> tuple[float, float]:
    """Width and height of the tightest box around the mask."""
    _, _, width, height = coco_mask.toBbox(dict(mask))
    return float(width), float(height)
