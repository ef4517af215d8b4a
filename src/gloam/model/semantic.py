"""The semantic branch: a segmentation of the whole image, whose features enrich every RoI."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gloam.model.layers import ConvStack, conv
from gloam.model.ops.classes import log_unmarked
from gloam.model.structures import UNLABELLED, Targets, Term

FUSION_LEVEL = 1


class SemanticBranch(nn.Module):
    def __init__(self, *, levels: int, channels: int, convs: int, classes: int) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(conv(channels, channels, 1) for _ in range(levels))
        self.convs = ConvStack(channels, channels, convs)
        self.embedding = conv(channels, channels, 1)
        self.logits = conv(channels, classes, 1)

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        """All levels -> (B, C, h, w) at the size of the fusion level."""
        size = levels[FUSION_LEVEL].shape[2:]

        def resized(features: Tensor) -> Tensor:
            return F.interpolate(features, size, mode="bilinear", align_corners=True)

        fused = self.laterals[FUSION_LEVEL](levels[FUSION_LEVEL]).relu_()
        # Resizing and a 1x1 convolution commute, so the convolution runs at whichever size is smaller.
        for index, (lateral, features) in enumerate(zip(self.laterals, levels, strict=True)):
            if index < FUSION_LEVEL:
                fused = fused + lateral(resized(features)).relu_()
            elif index > FUSION_LEVEL:
                fused = fused + resized(lateral(features)).relu_()
        return self.convs(fused)

    def embed(self, hidden: Tensor) -> Tensor:
        return self.embedding(hidden).relu_()

    def loss(self, hidden: Tensor, targets: Targets) -> Term:
        """Unlabelled pixels add nothing to the sum but still count in the mean, as published."""
        chances = self.logits(hidden).float().flatten(2).mT.log_softmax(2)  # (B, pixels, classes)
        labels = targets.semantic.flatten(1)
        right = chances.gather(2, labels.clamp(min=0)[..., None])[..., 0]
        right = torch.where(labels == chances.shape[2] - 1, log_unmarked(chances, targets.labelled), right)
        return Term(-(right * (labels != UNLABELLED)).sum(), labels.new_full((), labels.numel()))
