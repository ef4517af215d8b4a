"""Three box stages interleaved with three mask stages."""

import torch
from torch import Tensor, nn

from gloam.model import mask_stage
from gloam.model.box_stage import BoxStage
from gloam.model.config import STAGE_IOUS, STAGE_STDS, STAGE_WEIGHTS, LossConfig, ModelConfig
from gloam.model.mask_stage import MaskStage, mask_loss
from gloam.model.ops.matching import Matches, match, sample
from gloam.model.ops.nms import survivors, voted
from gloam.model.ops.shapes import Packing, best, gather_rows
from gloam.model.roi_features import RoiFeatures
from gloam.model.structures import UNLABELLED, Candidates, Predictions, Targets, Term
from gloam.model.teaching import stage_imitation

# The best (RoI, class) pairs that enter the last NMS, for each detection that may leave it.
_PAIRS_PER_DETECTION = 40


class Cascade(nn.Module):
    def __init__(self, config: ModelConfig, classes: int) -> None:
        super().__init__()
        self.config, self.classes = config, classes
        self.box_stages = nn.ModuleList(
            BoxStage(inputs=config.channels, channels=config.box_channels, classes=classes, stds=stds)
            for stds in STAGE_STDS
        )
        self.mask_stages = nn.ModuleList(
            MaskStage(
                inputs=config.channels,
                channels=config.mask_channels,
                convs=config.mask_convs,
                classes=classes,
                first=index == 0,
            )
            for index in range(len(STAGE_STDS) if config.mask_heads else 0)
        )

    def detect(
        self, features: RoiFeatures, rois: Candidates, sizes: Tensor, least_score: float
    ) -> Predictions:
        logits = []
        # Nothing is filtered between stages, so that their scores line up.
        for stage in self._box_stages():
            outputs = stage(features, rois)
            logits.append(outputs.logits)
            rois = rois._replace(boxes=stage.refine(rois.boxes, outputs, sizes))
        table = torch.stack(logits).mean(0).softmax(2)[..., :-1] * rois.valid[..., None]  # (B, R, classes)

        scores, pairs = best(table.flatten(1), _PAIRS_PER_DETECTION * self.config.most_detections)
        boxes, labels = gather_rows(rois.boxes, pairs // self.classes), pairs % self.classes
        kept = survivors(boxes, scores > least_score, self.config.detection_nms, labels)
        top, columns = best(scores * kept, self.config.most_detections)
        found = Predictions(
            gather_rows(boxes, columns), top, labels.gather(1, columns), kept.gather(1, columns)
        )
        if self.config.voting_iou is None:
            return found
        votes = gather_rows((table * (table >= scores[:, -1:, None])).mT, found.labels)  # (B, D, R)
        return found._replace(boxes=voted(found.boxes, rois.boxes, votes, self.config.voting_iou))

    def stage_masks(self, features: RoiFeatures, found: Predictions) -> Tensor:
        """(B, D, stages, 28, 28) probabilities."""
        packing = Packing(found.valid)
        pooled = features(packing.pack(found.boxes), packing.image, mask_stage.BINS)
        labels = packing.pack(found.labels)
        hidden, masks = None, []
        for stage in self._mask_stages():
            hidden = stage(pooled, hidden)
            masks.append(stage.mask_logits(hidden, labels).sigmoid())
        return packing.unpack(torch.stack(masks, 1))

    def losses(
        self,
        features: RoiFeatures,
        proposals: Candidates,
        sizes: Tensor,
        targets: Targets,
        config: LossConfig,
        teacher: tuple[Cascade, RoiFeatures] | None = None,
    ) -> dict[str, Term]:
        losses: dict[str, Term] = {}
        bitmaps = targets.masks[:, None].float()
        for index, stage in enumerate(self._box_stages()):
            boxes, matches = _match_with_truth(proposals, targets, STAGE_IOUS[index])
            columns, drawn = sample(matches, config.rois, config.positive_rois)
            rois = Candidates(gather_rows(boxes, columns), drawn.positive | drawn.negative)
            outputs = stage(features, rois)
            parts = stage.losses(rois, outputs, drawn, targets, config)
            if teacher:
                with torch.no_grad():
                    taught = teacher[0].box_stages[index](teacher[1], rois)
                parts["teacher"] = stage_imitation(outputs, taught, rois, config)

            # True boxes are dropped here because every draw adds them afresh.
            was_proposal = columns >= targets.boxes.shape[1]
            proposals = Candidates(stage.refine(rois.boxes, outputs, sizes), rois.valid & was_proposal)
            if self.mask_stages:
                wrong = self._mask_loss(index, features, proposals, targets, bitmaps, config.mask_rois)
                parts["mask"] = wrong.times(config.mask_weight)
            losses |= {
                f"stage{index + 1}.{name}": loss.times(STAGE_WEIGHTS[index]) for name, loss in parts.items()
            }
        return losses

    def _mask_loss(
        self,
        index: int,
        features: RoiFeatures,
        refined: Candidates,
        targets: Targets,
        bitmaps: Tensor,
        count: int,
    ) -> Term:
        """The interleaving: a stage's masks are trained on the boxes that the same stage has just refined."""
        boxes, matches = _match_with_truth(refined, targets, STAGE_IOUS[index])
        has_mask = targets.mask_index.gather(1, matches.target) != UNLABELLED
        columns, drawn = sample(matches._replace(positive=matches.positive & has_mask), count, count)
        packing = Packing(drawn.positive)
        # RoIAlign has no work to do for an emptied box.
        boxes = packing.pack(gather_rows(boxes, columns) * drawn.positive[..., None])
        labels = packing.pack(targets.labels.gather(1, drawn.target))
        rows = packing.pack(targets.mask_index.gather(1, drawn.target))

        pooled = features(boxes, packing.image, mask_stage.BINS)
        stages = self._mask_stages()
        hidden = stages[0](pooled, None)
        for stage in stages[1 : index + 1]:
            hidden = stage(pooled, hidden)
        logits = stages[index].mask_logits(hidden, labels)
        corner, zoom = targets.mask_frames[rows].split(2, 1)
        in_bitmap = (boxes - corner.repeat(1, 2)) * zoom.repeat(1, 2)
        return mask_loss(logits, in_bitmap, bitmaps, rows, packing.pack(drawn.positive))

    # A ModuleList forgets the type of its members.
    def _box_stages(self) -> list[BoxStage]:
        return [stage for stage in self.box_stages if isinstance(stage, BoxStage)]

    def _mask_stages(self) -> list[MaskStage]:
        return [stage for stage in self.mask_stages if isinstance(stage, MaskStage)]


def _match_with_truth(proposals: Candidates, targets: Targets, threshold: float) -> tuple[Tensor, Matches]:
    """The G true boxes, each matched to itself, then the proposals: (B, G + R, 4) and their matches."""
    own = torch.arange(targets.valid.shape[1], device=targets.valid.device).expand_as(targets.valid)
    truth = Matches(own, targets.valid, torch.zeros_like(targets.valid))
    matches = match(proposals, targets, threshold, threshold)
    joined = Matches(*(torch.cat(fields, 1) for fields in zip(truth, matches, strict=True)))
    return torch.cat([targets.boxes, proposals.boxes], 1), joined
