"""What a model learns from a better one that sees the same images."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from gloam.model.box_stage import BoxOutputs
from gloam.model.config import LossConfig
from gloam.model.structures import Candidates, Term

_FEATURE_WEIGHT = 2.0


def feature_imitation(levels: Sequence[Tensor], taught: Sequence[Tensor], config: LossConfig) -> Term:
    """The squared error of each image's (C, h, w) pyramid levels, as a share of the teacher's variance."""
    shares = [
        (ours.float() - theirs).square().mean((1, 2, 3))
        / theirs.float().var((2, 3), correction=0).mean(1).clamp(min=1e-4)
        for ours, theirs in zip(levels, taught, strict=True)
    ]
    total = torch.stack(shares).sum() * _FEATURE_WEIGHT * config.teacher_weight
    return Term(total, total.new_full((), len(levels[0]), dtype=torch.long))


def stage_imitation(outputs: BoxOutputs, taught: BoxOutputs, rois: Candidates, config: LossConfig) -> Term:
    """The teacher's chances for every class, labelled or not, and its boxes where it sees an object."""
    chances = taught.logits.log_softmax(2)
    wrong = F.kl_div(outputs.logits.log_softmax(2), chances, reduction="none", log_target=True).sum(2)
    misplaced = F.smooth_l1_loss(outputs.deltas, taught.deltas, beta=config.box_beta, reduction="none").sum(2)
    losses = wrong + misplaced * (1 - chances[..., -1].exp())
    return Term((losses * rois.valid).sum() * config.teacher_weight, rois.valid.sum())
