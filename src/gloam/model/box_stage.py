"""One box stage of the cascade: classifies each RoI and moves it closer to its object."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gloam.model.config import LossConfig
from gloam.model.layers import linear
from gloam.model.ops import boxes as box_ops
from gloam.model.ops.classes import log_unmarked
from gloam.model.ops.matching import Matches
from gloam.model.ops.shapes import Packing, gather_rows
from gloam.model.roi_features import RoiFeatures
from gloam.model.structures import Candidates, Targets, Term

BINS = 7
_SAME_OBJECT_IOU = 0.5


class BoxOutputs(NamedTuple):
    logits: Tensor  # (B, R, classes + 1); background is last
    deltas: Tensor  # (B, R, 4), the same for every class


class BoxStage(nn.Module):
    def __init__(self, *, inputs: int, channels: int, classes: int, stds: box_ops.Stds) -> None:
        super().__init__()
        self.stds = stds
        self.fc1 = linear(BINS * BINS * inputs, channels, "linear")  # reads row, column, channel
        self.fc2 = linear(channels, channels, "linear")
        self.logits = linear(channels, classes + 1, 0.01)
        self.deltas = linear(channels, 4, 0.001)

    def forward(self, features: RoiFeatures, rois: Candidates) -> BoxOutputs:
        packing = Packing(rois.valid)
        pooled = features(packing.pack(rois.boxes), packing.image, BINS)
        hidden = self.fc2(self.fc1(pooled.permute(0, 2, 3, 1).flatten(1)).relu_()).relu_()
        return BoxOutputs(
            packing.unpack(self.logits(hidden).float()), packing.unpack(self.deltas(hidden).float())
        )

    def refine(self, boxes: Tensor, outputs: BoxOutputs, sizes: Tensor) -> Tensor:
        """No gradient flows through box coordinates from one stage to the next."""
        return box_ops.decode(boxes, outputs.deltas.detach(), self.stds, sizes)

    def losses(
        self, rois: Candidates, outputs: BoxOutputs, matches: Matches, targets: Targets, config: LossConfig
    ) -> dict[str, Term]:
        objects, count = gather_rows(targets.boxes, matches.target), rois.valid.sum()
        goals = box_ops.encode(rois.boxes, objects, self.stds)
        misplaced = F.smooth_l1_loss(outputs.deltas, goals, beta=config.box_beta, reduction="none").sum(2)
        certainty = matches.positive.float()
        if config.overlap_weight or config.overlap_scores:
            moved = box_ops.move(rois.boxes, outputs.deltas, self.stds)
            overlap, generalised = box_ops.paired_overlaps(moved, objects)
            misplaced = misplaced + config.overlap_weight * (1 - generalised)
            certainty = certainty * overlap.detach() if config.overlap_scores else certainty

        chances = outputs.logits.log_softmax(2)
        own = chances.gather(2, targets.labels.gather(1, matches.target)[..., None])[..., 0]
        rest = chances[..., -1]
        if targets.labelled is not None:
            # A loose box round a labelled object holds that object, and not one of an unlabelled class.
            on_object = box_ops.paired_overlaps(rois.boxes, objects)[0] >= _SAME_OBJECT_IOU
            rest = torch.where(on_object | matches.positive, rest, log_unmarked(chances, targets.labelled))
        wrong = -certainty * own - (1 - certainty) * rest
        return {
            "class": Term((wrong * rois.valid).sum(), count),
            "box": Term((misplaced * matches.positive).sum(), count),
        }
