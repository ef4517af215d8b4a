"""Non-maximum suppression that keeps the shape of its input."""

from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from gloam.model.ops.boxes import iou
from gloam.model.ops.shapes import Packing, may_compact

# After n rounds, every box behind a chain of fewer than n overlapping better boxes is settled.
_ROUNDS = 32


def survivors(boxes: Tensor, valid: Tensor, threshold: float, groups: Tensor | None = None) -> Tensor:
    """(S, N) mask of the boxes that greedy NMS keeps in each of S sets.

    boxes: (S, N, 4), best first. valid: (S, N). groups: (S, N); only boxes of one group compete.
    """
    if may_compact(boxes):
        return _greedy(boxes, valid, threshold, groups)
    if torch.compiler.is_exporting():
        from gloam.model.ops import onnx_forms

        apart = boxes if groups is None else boxes + groups[..., None] * (boxes.max() + 1)
        return onnx_forms.survivors(apart, valid, threshold)
    beats = iou(boxes, boxes) > threshold  # (S, better, worse)
    if groups is not None:
        beats &= groups[:, :, None] == groups[:, None, :]
    # In autocast's own type, or each round would convert the matrix again.
    beats = beats.to(torch.get_autocast_dtype("cuda") if boxes.is_cuda else torch.float32).triu(1)
    kept = valid
    for _ in range(_ROUNDS):
        kept = valid & (kept[:, None].to(beats.dtype) @ beats == 0)[:, 0]
    return kept


def voted(winners: Tensor, boxes: Tensor, votes: Tensor, threshold: float) -> Tensor:
    """Each of (S, D, 4) `winners` as the mean of the (S, N, 4) `boxes` close to it, weighted by (S, D, N)."""
    weights = votes * (iou(winners, boxes) >= threshold)
    total = weights.sum(2, keepdim=True)
    # Not a matrix product, which mixed precision would round by whole pixels.
    sums = torch.stack([(weights * edge[:, None]).sum(2) for edge in boxes.unbind(2)], 2)
    return torch.where(total > 0, sums / total, winners)


def _greedy(boxes: Tensor, valid: Tensor, threshold: float, groups: Tensor | None) -> Tensor:
    packing = Packing(valid)
    rivals = packing.image if groups is None else packing.pack(groups) * len(boxes) + packing.image
    low, high = packing.pack(boxes).detach().double().split(2, 1)
    rectangles, kept = torch.cat([low, high - low], 1).numpy(), np.zeros(len(rivals), bool)
    # OpenCV counts two empty boxes as equal. They overlap nothing, here as in torchvision.
    solid = (high > low).all(1)
    kept[~solid.numpy()] = True
    for rival in rivals.unique():
        rows = np.flatnonzero((rivals == rival) & solid)
        # As arrays, since thousands of small lists would set off Python's garbage collector.
        merits: Any = np.arange(len(rows), 0, -1, dtype=np.float32)
        winners = cv2.dnn.NMSBoxes(rectangles[rows], merits, 0, threshold)  # type: ignore[arg-type]
        kept[rows[list(winners)]] = True
    return packing.unpack(torch.from_numpy(kept))
