"""The mask stages, each of which builds on the features of the one before."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gloam.model.layers import ConvStack, conv, initialised
from gloam.model.ops.roi_align import roi_align
from gloam.model.structures import Term

BINS = 14
MASK_SIZE = 2 * BINS


class MaskStage(nn.Module):
    def __init__(self, *, inputs: int, channels: int, convs: int, classes: int, first: bool) -> None:
        super().__init__()
        self.inflow = None if first else conv(channels, inputs, 1)
        self.convs = ConvStack(inputs, channels, convs)
        self.upsample = initialised(nn.ConvTranspose2d(channels, channels, 2, stride=2), "relu")
        self.logits = conv(channels, classes, 1)

    def forward(self, pooled: Tensor, previous: Tensor | None) -> Tensor:
        """(N, inputs, 14, 14) and the previous stage's result -> (N, channels, 14, 14)"""
        if self.inflow is not None:
            pooled = pooled + self.inflow(previous).relu_()
        return self.convs(pooled)

    def mask_logits(self, hidden: Tensor, labels: Tensor) -> Tensor:
        """(N, 28, 28) for each RoI's own class."""
        assert self.logits.bias is not None
        cells = self.upsample(hidden).relu_().flatten(2).mT  # (N, 28 * 28, channels)
        logits = cells @ self.logits.weight[labels, :, 0].to(cells.dtype)
        return (logits.float() + self.logits.bias[labels, None, None]).view(-1, MASK_SIZE, MASK_SIZE)


def mask_loss(logits: Tensor, boxes: Tensor, bitmaps: Tensor, rows: Tensor, valid: Tensor) -> Term:
    """Cross-entropy of (N, 28, 28) logits against (N,) rows of (M, 1, h, w) bitmaps, cut to `boxes`."""
    rois = torch.cat([rows[:, None].to(boxes.dtype), boxes], 1) * valid[:, None]
    goals = roi_align(bitmaps, rois, MASK_SIZE, stride=1)[:, 0] >= 0.5
    wrong = F.binary_cross_entropy_with_logits(logits, goals.float(), reduction="none").mean((1, 2))
    return Term((wrong * valid).sum(), valid.sum())
