"""Deciding which boxes are trained on, and toward which object."""

from typing import NamedTuple

import torch
from torch import Tensor

from gloam.model.ops.boxes import area, intersection, iou
from gloam.model.ops.chance import uniform
from gloam.model.ops.shapes import best
from gloam.model.structures import Candidates, Targets

_OBJECTS_AT_ONCE = 16  # bounds the IoU matrix, which is as wide as a quarter of a million anchors
_CROWD_COVER = 0.5


class Matches(NamedTuple):
    target: Tensor  # (B, R) index of the matched object; meaningful where positive
    positive: Tensor  # (B, R)
    negative: Tensor  # (B, R)


def match(candidates: Candidates, targets: Targets, positive_iou: float, negative_iou: float) -> Matches:
    """Positive from `positive_iou` up and negative under `negative_iou`.

    Each object also claims its closest candidates, if they reach `negative_iou`. The last claim wins.
    """
    boxes, valid = candidates
    closest_iou = torch.zeros_like(boxes[..., 0])
    closest = torch.zeros_like(valid, dtype=torch.long)
    claimant = torch.full_like(closest, -1)
    for start in range(0, targets.boxes.shape[1], _OBJECTS_AT_ONCE):
        part = slice(start, start + _OBJECTS_AT_ONCE)
        # Padding becomes an empty box, which overlaps nothing.
        overlaps = iou(targets.boxes[:, part] * targets.valid[:, part, None], boxes * valid[..., None])
        part_iou, part_closest = overlaps.max(1)
        closest = torch.where(part_iou > closest_iou, part_closest + start, closest)
        closest_iou = closest_iou.maximum(part_iou)

        claims = overlaps >= overlaps.amax(2, keepdim=True).clamp(min=max(negative_iou, 1e-6))
        ranks = torch.arange(1, claims.shape[1] + 1, dtype=torch.uint8, device=boxes.device)
        last = (claims * ranks[:, None]).amax(1).long()
        claimant = torch.where(last > 0, last - 1 + start, claimant)

    positive = valid & ((closest_iou >= positive_iou) | (claimant >= 0))
    negative = valid & ~positive & (closest_iou < negative_iou) & ~_in_crowd(boxes, targets.crowds)
    return Matches(torch.where(claimant >= 0, claimant, closest), positive, negative)


def _in_crowd(boxes: Tensor, crowds: Tensor) -> Tensor:
    return intersection(crowds, boxes).amax(1) > _CROWD_COVER * area(boxes)


def sample(matches: Matches, count: int, most_positive: int) -> tuple[Tensor, Matches]:
    """A uniform draw, positives first: (B, count) columns, and their matches."""
    draw = uniform(matches.positive.shape[0], matches.positive.shape[1], matches.positive.device)
    luck, lucky = best(torch.where(matches.positive, draw, -1), most_positive)
    drawn_positive = torch.zeros_like(matches.positive).scatter(1, lucky, luck >= 0)
    _, columns = best(torch.where(drawn_positive, 2, torch.where(matches.negative, draw, -1)), count)
    drawn = matches._replace(positive=drawn_positive)
    return columns, Matches(*(field.gather(1, columns) for field in drawn))
