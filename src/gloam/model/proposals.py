"""The region proposal network."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gloam.model.config import LossConfig, ModelConfig
from gloam.model.layers import conv
from gloam.model.ops import boxes as box_ops
from gloam.model.ops.matching import match, sample
from gloam.model.ops.nms import survivors
from gloam.model.ops.shapes import at_most, best, gather_rows
from gloam.model.structures import Candidates, Targets, Term

_STDS = (1.0, 1.0, 1.0, 1.0)
_BETA = 1 / 9


class AnchorScores(NamedTuple):
    """One pyramid level. Its A anchors are ordered by row, column, ratio, then scale."""

    anchors: Tensor  # (B, A, 4)
    logits: Tensor  # (B, A, class groups)
    deltas: Tensor  # (B, A, 4)


class ProposalNetwork(nn.Module):
    """With several class groups, an anchor has a score for each, and is proposed by its highest.

    An image then teaches "nothing here" only to the groups that its labellers looked for.
    """

    unit_anchors: Tensor
    group_of_class: Tensor
    class_of_group: Tensor  # one for each, since a group's classes are labelled together

    def __init__(self, config: ModelConfig, strides: Sequence[int], classes: int) -> None:
        super().__init__()
        self.strides, self.nms = strides, config.proposal_nms
        self.register_buffer("unit_anchors", _unit_anchors(config), persistent=False)
        groups = config.class_groups or (0,) * classes
        self.groups = max(groups, default=0) + 1
        members = [groups.index(group) for group in sorted(set(groups))]
        for name, values in (("group_of_class", groups), ("class_of_group", members)):
            self.register_buffer(name, torch.tensor(values, device="cpu"), persistent=False)
        self.hidden = conv(config.channels, config.channels, 3, 0.01)
        self.objectness = conv(config.channels, len(self.unit_anchors) * self.groups, 1, 0.01)
        self.deltas = conv(config.channels, 4 * len(self.unit_anchors), 1, 0.01)

    def forward(self, levels: Sequence[Tensor]) -> list[AnchorScores]:
        scored = []
        for features, stride in zip(levels, self.strides, strict=True):
            hidden = self.hidden(features).relu_()
            logits, deltas = (
                layer(hidden).permute(0, 2, 3, 1).reshape(hidden.shape[0], -1, count).float()
                for layer, count in ((self.objectness, self.groups), (self.deltas, 4))
            )
            scored.append(AnchorScores(self._anchors(features, stride).expand_as(deltas), logits, deltas))
        return scored

    @torch.no_grad()
    def propose(
        self, scored: Sequence[AnchorScores], sizes: Tensor, per_level: int, count: int
    ) -> Candidates:
        per_level = at_most(per_level, scored[0].logits.shape[1])
        level_boxes, level_logits = [], []
        for anchors, logits, deltas in scored:
            top, columns = best(logits.amax(2), per_level)
            moved = box_ops.decode(gather_rows(anchors, columns), gather_rows(deltas, columns), _STDS, sizes)
            shortfall = per_level - top.shape[1]  # made up with empty boxes
            level_boxes.append(F.pad(moved, (0, 0, 0, shortfall)))
            level_logits.append(F.pad(top, (0, shortfall)))
        boxes, logits = torch.cat(level_boxes, 1), torch.cat(level_logits, 1)  # (B, levels * per_level, ...)

        kept = self.distinct(boxes.view(-1, per_level, 4), logits, count)
        _, columns = best(logits.masked_fill(~kept, -torch.inf), count)
        return Candidates(gather_rows(boxes, columns), kept.gather(1, columns))

    def distinct(self, by_level: Tensor, logits: Tensor, count: int) -> Tensor:
        """(B * levels, N, 4) boxes -> which of their (B, levels * N) `logits` compete for `count` places."""
        return survivors(by_level, box_ops.area(by_level) > 0, self.nms).view_as(logits)

    def losses(
        self, scored: Sequence[AnchorScores], sizes: Tensor, targets: Targets, config: LossConfig
    ) -> dict[str, Term]:
        anchors, logits, deltas = (torch.cat(field, 1) for field in zip(*scored, strict=True))
        # Anchors centred in the padding would teach the network about the batch, not the image.
        usable = (anchors[..., :2] + anchors[..., 2:] < 2 * sizes[:, None]).all(2)
        if config.anchors_inside_only:
            usable = ((anchors[..., :2] >= 0) & (anchors[..., 2:] < sizes[:, None])).all(2)
        matches = match(
            Candidates(anchors, usable), targets, config.anchor_positive_iou, config.anchor_negative_iou
        )
        columns, (target, positive, negative) = sample(matches, config.anchors, config.positive_anchors)

        count = (positive.sum(1).clamp(min=1) + negative.sum(1).clamp(min=1)).sum()
        groups = self.group_of_class[targets.labels.gather(1, target)]
        own = positive[..., None] & (groups[..., None] == torch.arange(self.groups, device=groups.device))
        absent = negative[..., None]  # (B, anchors, groups), like `own`
        if targets.labelled is not None:
            absent = absent & targets.labelled[:, None, self.class_of_group]
        wrong = F.binary_cross_entropy_with_logits(
            gather_rows(logits, columns), own.float(), reduction="none"
        )
        goals = box_ops.encode(gather_rows(anchors, columns), gather_rows(targets.boxes, target), _STDS)
        misplaced = F.smooth_l1_loss(gather_rows(deltas, columns), goals, beta=_BETA, reduction="none")
        return {
            "rpn.class": Term((wrong * (own | absent)).sum(), count),
            "rpn.box": Term((misplaced.sum(2) * positive).sum(), count),
        }

    def _anchors(self, features: Tensor, stride: int) -> Tensor:
        """(A, 4), centred on each cell's top left corner."""
        rows, columns = (torch.arange(side, device=features.device) for side in features.shape[2:])
        y, x = torch.meshgrid(rows, columns, indexing="ij")
        return ((torch.stack([x, y, x, y], 2)[:, :, None] + self.unit_anchors) * stride).flatten(0, 2)


def _unit_anchors(config: ModelConfig) -> Tensor:
    """(ratios * scales, 4) boxes around the origin, at stride 1. A ratio is height over width."""
    stretch = torch.tensor(config.anchor_ratios, device="cpu").sqrt()[:, None]
    scales = torch.tensor(config.anchor_scales, device="cpu")
    half = torch.stack([1 / stretch * scales, stretch * scales], 2).flatten(0, 1) / 2
    return torch.cat([-half, half], 1)
