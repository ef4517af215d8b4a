"""What flows through the model: padded batches, with masks that say which entries are real.

Boxes are continuous x1, y1, x2, y2 in the pixels of the resized image.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

UNLABELLED = -1  # in Targets.semantic and Targets.mask_index


class Images(NamedTuple):
    pixels: Tensor  # (B, 3, H, W) RGB from 0 to 255, any type; H and W are multiples of 32
    sizes: Tensor  # (B, 2) float width and height before padding
    frozen: Tensor | None = None  # the backbone's `frozen_features`, if already known


class Targets(NamedTuple):
    boxes: Tensor  # (B, G, 4), G >= 1
    labels: Tensor  # (B, G)
    valid: Tensor  # (B, G)
    crowds: Tensor  # (B, K, 4) regions that are not taught as background, K >= 1; padding is empty
    mask_index: Tensor  # (B, G) row of `masks`
    masks: Tensor  # (M, h, w) zeros and ones, M >= 1
    mask_frames: Tensor  # (M, 4) each mask's left and top in its image, and its cells for a pixel in x and y
    semantic: Tensor  # (B, H / stride, W / stride) class of each pixel; background is last
    labelled: Tensor | None = None  # (B, classes) which ones were looked for in each image; None: all


class Candidates(NamedTuple):
    boxes: Tensor  # (B, R, 4)
    valid: Tensor  # (B, R)


class Predictions(NamedTuple):
    boxes: Tensor  # (B, D, 4), best first
    scores: Tensor  # (B, D)
    labels: Tensor  # (B, D)
    valid: Tensor  # (B, D)
    masks: Tensor | None = None  # (B, D, 28, 28) probabilities over each box

    def above(self, score: float) -> Predictions:
        return self._replace(valid=self.valid & (self.scores > score))


class Term(NamedTuple):
    """A loss before it is averaged. Both numbers add up over the parts of a batch."""

    total: Tensor
    among: Tensor  # how many anchors, RoIs or pixels it is the sum of

    def times(self, weight: float) -> Term:
        return self._replace(total=weight * self.total)


def to_device[Batch: (Images, Targets, Predictions)](batch: Batch, device: torch.device) -> Batch:
    def moved(tensor: Tensor) -> Tensor:
        upload = device.type == "cuda" and tensor.is_cpu
        return tensor.pin_memory().to(device, non_blocking=True) if upload else tensor.to(device)

    fields: list[Any] = [None if tensor is None else moved(tensor) for tensor in batch]
    return type(batch)(*fields)
