"""The same proposals from less suppression, whose time on a CPU grows with the square of the boxes."""

import torch
from torch import Tensor

from gloam.acceleration.layers import StandIn
from gloam.model import proposals
from gloam.model.ops.boxes import area
from gloam.model.ops.shapes import best, may_compact

_USUALLY_ENOUGH = 4  # boxes for each that survives


class ProposalNetwork(StandIn, proposals.ProposalNetwork):
    def distinct(self, by_level: Tensor, logits: Tensor, count: int) -> Tensor:
        if not may_compact(logits):
            return super().distinct(by_level, logits, count)
        # Only a better box suppresses. So if enough of the best survive, the rest cannot matter.
        merits = logits.masked_fill(area(by_level).view_as(logits) <= 0, -torch.inf)
        tried = _USUALLY_ENOUGH * count
        while True:
            among_best = merits >= best(merits, tried)[0][:, -1:]
            kept = super().distinct(by_level * among_best.view(len(by_level), -1, 1), logits, count)
            if (kept.sum(1) >= count).all() or tried >= logits.shape[1]:
                return kept
            tried *= 2
