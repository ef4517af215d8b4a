"""Finding small objects by looking at a picture in overlapping parts, as well as whole."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gloam.detections import Detections, stretch
from gloam.detectors.overlaps import area, clip, iou, survivors
from gloam.support.defaults import LEAST_TILE
from gloam.support.errors import GloamError

_OVERLAP = 0.2
_SEAM_REACH = 0.02  # of a tile's side: a box this close to an inner edge may have been cut by it
_SAME_PIECE_IOU = 0.5
_COVERED = 0.7
_MOST_DETECTIONS = 5000  # bounds the merge, which is quadratic


class Window(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    def crop(self, pixels: np.ndarray) -> np.ndarray:
        return pixels[self.top : self.bottom, self.left : self.right]


def windows(width: int, height: int, size: int, tile: bool | int) -> list[Window]:
    """Tiles of one side that cover the picture, for a model that sees a short side of `size` px.

    There are none where `tile` is False, or where the picture is no larger than one.
    """
    if tile is False:
        return []
    if tile is not True and tile < LEAST_TILE:
        raise GloamError(f"A tile is at least {LEAST_TILE} px wide, not {tile}.")

    def spans(length: int) -> list[tuple[int, int]]:
        # By default the model sees a tile pixel for pixel, but a small picture is still cut in two each way.
        half = max(math.ceil(length / (2 - _OVERLAP)), LEAST_TILE)
        side = min(length, min(size, half) if tile is True else tile)
        count = math.ceil((length - side) / (side * (1 - _OVERLAP)) - 1e-9) + 1
        return [(round(start), round(start) + side) for start in np.linspace(0, length - side, count)]

    grid = [Window(left, top, right, bottom) for top, bottom in spans(height) for left, right in spans(width)]
    return grid if len(grid) > 1 else []


@dataclass
class _Pieces:
    """Detections from all the views, in the whole picture's pixels, best first."""

    found: Detections
    views: np.ndarray  # (N, 4) the part of the picture in which each was seen

    def cut(self) -> np.ndarray:
        """(N,) whether each touches an edge of its view that is not the picture's."""
        inner = self.views != (0, 0, self.found.width, self.found.height)
        reach = _SEAM_REACH * np.tile(self.views[:, 2:] - self.views[:, :2], 2)
        return (inner & (np.abs(self.found.boxes - self.views) <= reach)).any(1)


def merge(whole: Detections, tiles: Sequence[tuple[Window, Detections]], same_iou: float) -> Detections:
    """One detection for each object, from those in the whole picture and in each tile."""
    parts = [(Window(0, 0, whole.width, whole.height), whole), *tiles]
    views = np.concatenate(
        [np.tile(np.array(window, np.float32), (len(found), 1)) for window, found in parts]
    )
    grids = [found.mask_grids for _, found in parts if found.mask_grids is not None]
    found = replace(
        whole,
        boxes=np.concatenate([found.boxes for _, found in parts]) + np.tile(views[:, :2], 2),
        scores=np.concatenate([found.scores for _, found in parts]),
        labels=np.concatenate([found.labels for _, found in parts]),
        mask_grids=np.concatenate(grids) if grids else None,
    )
    order = np.argsort(-found.scores, kind="stable")[:_MOST_DETECTIONS]
    pieces = _Pieces(found[order], views[order])
    cut = pieces.cut()
    alive = ~_seen_whole(pieces.found, cut)
    _join(pieces, alive, cut)
    found = pieces.found[alive]
    found = found[np.argsort(-found.scores, kind="stable")]
    return found[survivors(found.boxes, same_iou, found.labels)]


def _seen_whole(found: Detections, cut: np.ndarray) -> np.ndarray:
    """(N,) the cut pieces that lie within an uncut detection of their class, which is not far less sure."""
    covered = np.zeros(len(found), bool)
    for index in np.flatnonzero(cut):
        box = found.boxes[index]
        rivals = ~cut & (found.labels == found.labels[index]) & (found.scores >= found.scores[index] / 2)
        covered[index] = (area(clip(found.boxes[rivals], box)) >= _COVERED * area(box)).any()
    return covered


def _join(pieces: _Pieces, alive: np.ndarray, cut: np.ndarray) -> None:
    """Grows each cut piece, in place, by the pieces that agree with it where their two views overlap."""
    found, views = pieces.found, pieces.views
    for index in np.flatnonzero(cut):
        while alive[index]:
            others = np.flatnonzero(alive & cut & (found.labels == found.labels[index]))
            others = others[
                (others > index) & area(clip(found.boxes[others], found.boxes[index])).astype(bool)
            ]
            shared = clip(views[others], views[index])
            ours, theirs = clip(found.boxes[index], shared), clip(found.boxes[others], shared)
            agree = iou(ours, theirs) > _SAME_PIECE_IOU
            if not len(matches := others[agree & (views[others] != views[index]).any(1)]):
                break
            pair = [index, matches[0]]
            union = _bounds(found.boxes[pair])
            if found.mask_grids is not None:
                found.mask_grids[index] = np.maximum(
                    *(_regrid(found.mask_grids[i], found.boxes[i], union) for i in pair)
                )
            found.boxes[index], views[index], alive[matches[0]] = union, _bounds(views[pair]), False


def _regrid(grid: np.ndarray, box: np.ndarray, outer: np.ndarray) -> np.ndarray:
    """A mask grid over `box`, as one over the larger box `outer`."""
    cells = len(grid)
    x1, y1, x2, y2 = ((box - np.tile(outer[:2], 2)) / np.tile(outer[2:] - outer[:2], 2) * cells).tolist()
    (top, down), (left, across) = stretch(y1, y2, cells, cells), stretch(x1, x2, cells, cells)
    result = np.zeros_like(grid)
    result[top : top + len(down), left : left + len(across)] = down @ grid @ across.T
    return result


def _bounds(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([boxes[:, :2].min(0), boxes[:, 2:].max(0)])
