"""Non-maximum suppression that keeps the shape of its input."""

import torch
from torch import Tensor
from torchvision.ops import batched_nms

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
    beats = iou(boxes, boxes) > threshold  # (S, better, worse)
    if groups is not None:
        beats &= groups[:, :, None] == groups[:, None, :]
    beats = beats.to(torch.float16 if boxes.is_cuda else torch.float32).triu(1)
    kept = valid
    for _ in range(_ROUNDS):
        kept = valid & (kept[:, None].to(beats.dtype) @ beats == 0)[:, 0]
    return kept


def _greedy(boxes: Tensor, valid: Tensor, threshold: float, groups: Tensor | None) -> Tensor:
    packing = Packing(valid)
    rivals = packing.image if groups is None else packing.pack(groups) * len(boxes) + packing.image
    merit = torch.arange(len(rivals), 0, -1, dtype=boxes.dtype)
    kept = torch.zeros(len(rivals), dtype=torch.bool)
    kept[batched_nms(packing.pack(boxes), merit, rivals, threshold)] = True
    return packing.unpack(kept)
