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
    changes = np.diff(patch, axis=0, prepend=False, append=False)
    rows, columns = np.unravel_index(np.flatnonzero(changes), changes.shape)  # `nonzero` is slow in 2D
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


def at(mask: Rle, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """(rows, columns) of `decode`, in time that does not grow with the image."""
    ends = np.cumsum(_unpack(mask["counts"]))  # of runs down the columns, which start with zeros
    return (np.searchsorted(ends, columns[:, None] * mask["size"][0] + rows, "right").T % 2).astype(
        np.uint8, "C"
    )


def area(mask: Rle) -> int:
    return int(coco_mask.area(dict(mask)))


def bounds(mask: Rle) -> list[float]:
    """Left, top, width and height of the tightest box around the mask."""
    return coco_mask.toBbox(dict(mask)).tolist()


def iou(found: list[Any], truth: list[Any], crowds: list[bool]) -> np.ndarray:
    """(found, truth), for masks or for left, top, width, height boxes. A crowd's is the share inside it."""
    shapes = (side if isinstance(side[0], dict) else np.array(side, float) for side in (found, truth))
    return np.asarray(coco_mask.iou(*shapes, crowds))


def empty(width: int, height: int) -> Rle:
    return from_coco({"size": [height, width], "counts": [width * height]}, width, height)


def length(counts: str | list[int]) -> int:
    """How many pixels the runs cover, or -1 if one is negative. The decoder trusts its input."""
    runs = counts if isinstance(counts, list) else _unpack(counts)
    return sum(runs) if all(isinstance(run, int) and run >= 0 for run in runs) else -1


def _unpack(text: str) -> list[int]:
    """Five bits a character, low bits first; from the fourth on, a run is relative to the last but one."""
    runs: list[int] = []
    value = shift = 0
    for code in text.encode():
        bits = code - 48
        if not 0 <= bits < 64 or shift > 35:
            return [-1]
        value |= (bits & 31) << shift
        shift += 5
        if not bits & 32:
            value -= (bits & 16) >> 4 << shift
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return [-1] if shift else runs
