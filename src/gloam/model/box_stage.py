"""One box stage of the cascade: classifies each RoI and moves it closer to its object."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gloam.model.layers import linear
from gloam.model.ops import boxes as box_ops
from gloam.model.ops.matching import Matches
from gloam.model.ops.shapes import Packing, gather_rows
from gloam.model.roi_features import RoiFeatures
from gloam.model.structures import Candidates, Targets, Term

BINS = 7


class BoxOutputs(NamedTuple):
    logits: Tensor  # (B, R, classes + 1); background is last
    deltas: Tensor  # (B, R, 4), the same for every class


class BoxStage(nn.Module):
    def __init__(self, *, inputs: int, channels: int, classes: int, stds: box_ops.Stds) -> None:
        super().__init__()
        self.stds, self.background = stds, classes
        self.fc1 = linear(BINS * BINS * inputs, channels, "linear")  # reads row, column, channel
        self.fc2 = linear(channels, channels, "linear")
        self.logits = linear(channels, classes + 1, 0.01)
        self.deltas = linear(channels, 4, 0.001)

    def forward(self, features: RoiFeatures, rois: Candidates) -> BoxOutputs:
        packing = Packing(rois.valid)
        pooled = features(packing.pack(rois.boxes), packing.image, BINS)
        hidden = self.fc2(self.fc1(pooled.permute(0, 2, 3, 1).flatten(1), "relu"), "relu")
        return BoxOutputs(
            packing.unpack(self.logits(hidden).float()), packing.unpack(self.deltas(hidden).float())
        )

    def refine(self, boxes: Tensor, outputs: BoxOutputs, sizes: Tensor) -> Tensor:
        """No gradient flows through box coordinates from one stage to the next."""
        return box_ops.decode(boxes, outputs.deltas.detach(), self.stds, sizes)

    def losses(
        self, rois: Candidates, outputs: BoxOutputs, matches: Matches, targets: Targets, beta: float
    ) -> dict[str, Term]:
        labels = torch.where(matches.positive, targets.labels.gather(1, matches.target), self.background)
        wrong = F.cross_entropy(outputs.logits.flatten(0, 1), labels.flatten(), reduction="none")
        goals = box_ops.encode(rois.boxes, gather_rows(targets.boxes, matches.target), self.stds)
        misplaced = F.smooth_l1_loss(outputs.deltas, goals, beta=beta, reduction="none").sum(2)
        count = rois.valid.sum()
        return {
            "class": Term((wrong * rois.valid.flatten()).sum(), count),
            "box": Term((misplaced * matches.positive).sum(), count),
        }
