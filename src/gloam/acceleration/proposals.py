"""The same proposals from less suppression, whose time on a CPU grows with the square of the boxes."""

from torch import Tensor

from gloam.acceleration.layers import StandIn
from gloam.model import proposals
from gloam.model.ops.shapes import best, may_compact

_USUALLY_ENOUGH = 4  # boxes for each that survives


class ProposalNetwork(StandIn, proposals.ProposalNetwork):
    def distinct(self, by_level: Tensor, logits: Tensor, count: int) -> Tensor:
        if may_compact(logits):
            # Only a better box suppresses. So if enough of the best survive, the rest cannot matter.
            among_best = logits >= best(logits, _USUALLY_ENOUGH * count)[0][:, -1:]
            kept = super().distinct(by_level * among_best.view(len(by_level), -1, 1), logits, count)
            if (kept.sum(1) >= count).all() or among_best.all():
                return kept
        return super().distinct(by_level, logits, count)
