"""The mask stages, each of which builds on the features of the one before."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import roi_align

from gloam.model.layers import ConvStack, conv, initialise

BINS = 14
MASK_SIZE = 2 * BINS


class MaskStage(nn.Module):
    def __init__(self, *, inputs: int, channels: int, convs: int, classes: int, first: bool) -> None:
        super().__init__()
        self.inflow = None if first else conv(channels, inputs, 1)
        self.convs = ConvStack(inputs, channels, convs)
        self.upsample = nn.ConvTranspose2d(channels, channels, 2, stride=2)
        initialise(self.upsample, "relu")
        self.logits = conv(channels, classes, 1)

    def forward(self, pooled: Tensor, previous: Tensor | None) -> Tensor:
        """(N, inputs, 14, 14) and the previous stage's result -> (N, channels, 14, 14)"""
        if self.inflow is not None:
            pooled = pooled + self.inflow(previous).relu_()
        return self.convs(pooled)

    def mask_logits(self, hidden: Tensor, labels: Tensor) -> Tensor:
        """(N, 28, 28) for each RoI's own class."""
        logits = self.logits(self.upsample(hidden).relu_())
        return logits[torch.arange(len(labels), device=labels.device), labels].float()


def mask_loss(logits: Tensor, boxes: Tensor, bitmaps: Tensor, rows: Tensor, valid: Tensor) -> Tensor:
    """Mean cross-entropy of (N, 28, 28) logits against (N,) rows of (M, 1, H, W) bitmaps, cut to `boxes`."""
    rois = torch.cat([rows[:, None].to(boxes.dtype), boxes], 1) * valid[:, None]
    goals = roi_align(bitmaps, rois, MASK_SIZE, 1.0, 0, aligned=True)[:, 0] >= 0.5
    wrong = F.binary_cross_entropy_with_logits(logits, goals.float(), reduction="none").mean((1, 2))
    return (wrong * valid).sum() / valid.sum().clamp(min=1)
