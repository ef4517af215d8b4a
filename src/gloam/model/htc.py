"""The whole detector."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gloam.model.backbones import BACKBONES
from gloam.model.cascade import Cascade
from gloam.model.config import LossConfig, ModelConfig
from gloam.model.ops.roi_align import PoolerMaker, RoiPooler
from gloam.model.proposals import ProposalNetwork
from gloam.model.pyramid import Pyramid
from gloam.model.roi_features import RoiFeatures
from gloam.model.semantic import FUSION_LEVEL, SemanticBranch
from gloam.model.structures import Images, Predictions, Targets, Term
from gloam.model.teaching import feature_imitation
from gloam.support.devices import memory_explained


class HTC(nn.Module):
    """Hybrid Task Cascade. Inputs and outputs are described in `structures`."""

    mean: Tensor
    std: Tensor

    def __init__(self, config: ModelConfig, classes: Sequence[str]) -> None:
        super().__init__()
        self.config, self.classes = config, tuple(classes)
        for name, values in (("mean", config.pixel_mean), ("std", config.pixel_std)):
            self.register_buffer(name, torch.tensor(values, device="cpu"), persistent=False)
        self.backbone = BACKBONES[config.backbone].build(config.feature_dropout, config.windowed)
        self.strides = (*self.backbone.strides, 2 * self.backbone.strides[-1])
        self.semantic_stride = self.strides[FUSION_LEVEL]
        self.pyramid = Pyramid(self.backbone.channels, config.channels)
        self.rpn = ProposalNetwork(config, self.strides, len(classes))
        self.pooler: PoolerMaker = RoiPooler
        self.cascade = Cascade(config, len(classes))
        self.semantic: SemanticBranch | None = None
        if config.semantic_branch:
            self.semantic = SemanticBranch(
                levels=len(self.strides),
                channels=config.channels,
                convs=config.semantic_convs,
                classes=config.semantic_classes or len(classes) + 1,
            )

    @property
    def device(self) -> torch.device:
        return self.mean.device

    def place(self, device: torch.device) -> HTC:
        """Moves the model to `device`, in the channels-last layout that all its parts expect."""
        with memory_explained(device, "Close other programs, or use another --device."):
            return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Images, masks: bool = False, least_score: float | None = None) -> Predictions:
        features, found = self.find_boxes(images, least_score)
        return found._replace(masks=self.cascade.stage_masks(features, found).mean(2)) if masks else found

    def find_boxes(self, images: Images, least_score: float | None = None) -> tuple[RoiFeatures, Predictions]:
        config = self.config
        levels = self._levels(images)
        scored = self.rpn(levels)
        proposals = self.rpn.propose(scored, images.sizes, config.proposals_per_level, config.proposals)
        features = self._roi_features(levels, self.semantic(levels) if self.semantic else None)
        least_score = config.least_score if least_score is None else least_score
        found = self.cascade.detect(features, proposals, images.sizes, least_score)
        # An overflow leaves no proposals. It must show in the scores, and not pass for an empty picture.
        fault = 0 * torch.stack([level.logits.sum((1, 2)) for level in scored]).sum(0)
        return features, found._replace(scores=found.scores + fault[:, None])

    def losses(self, images: Images, targets: Targets, config: LossConfig) -> dict[str, Tensor]:
        """Named scalars, already weighted: the total is their plain sum."""
        terms = self.loss_terms(images, targets, config)
        return {name: total / among.clamp(min=1) for name, (total, among) in terms.items()}

    def loss_terms(
        self,
        images: Images,
        targets: Targets,
        config: LossConfig,
        teacher: HTC | None = None,
        teacher_frozen: Tensor | None = None,
    ) -> dict[str, Term]:
        """A `teacher` has the same classes and pyramid shapes. `teacher_frozen` is its `Images.frozen`."""
        levels = self._levels(images)
        scored = self.rpn(levels)
        losses = self.rpn.losses(scored, images.sizes, targets, config)
        proposals = self.rpn.propose(scored, images.sizes, config.proposals_per_level, config.proposals)
        hidden = None
        if self.semantic:
            hidden = self.semantic(levels)
            losses["semantic"] = self.semantic.loss(hidden, targets).times(config.semantic_weight)
        features = self._roi_features(levels, hidden)
        guide = None
        if teacher:
            with torch.no_grad():
                taught = teacher._levels(images._replace(frozen=teacher_frozen))
                hidden = teacher.semantic(taught) if teacher.semantic else None
                guide = teacher.cascade, teacher._roi_features(taught, hidden)
            losses["teacher.features"] = feature_imitation(levels[:-1], taught[:-1], config)
        return losses | self.cascade.losses(features, proposals, images.sizes, targets, config, guide)

    def frozen_features(self, images: Images) -> Tensor:
        """The output of the part that most recipes freeze, which may then be kept as `Images.frozen`."""
        return self.backbone.frozen_features(self._normalised(images))

    def _levels(self, images: Images) -> list[Tensor]:
        pixels = self._normalised(images)
        frozen = self.backbone.frozen_features(pixels) if images.frozen is None else images.frozen
        return self.pyramid(self.backbone(pixels, frozen))

    def _normalised(self, images: Images) -> Tensor:
        """Zero mean and unit spread, with zeros in the padding."""
        pixels = images.pixels.flip(1) if self.config.bgr else images.pixels
        batch, _, height, width = pixels.shape
        # Whole rows at a time: broadcasting over three channels defeats vector instructions.
        rows = pixels.permute(0, 2, 3, 1).reshape(batch, height, 3 * width)
        rows = (rows - self.mean.repeat(width)).div_(self.std.repeat(width))
        across, down = (torch.arange(side, device=pixels.device) for side in (3 * width, height))
        right, bottom = images.sizes[:, :, None, None].unbind(1)
        rows = rows.mul_((across < 3 * right).float()).mul_((down[:, None] < bottom).float())
        return rows.view(batch, height, width, 3).permute(0, 3, 1, 2)

    def _roi_features(self, levels: list[Tensor], semantic_hidden: Tensor | None) -> RoiFeatures:
        embedding = None
        if self.semantic and semantic_hidden is not None:
            embedding = self.semantic.embed(semantic_hidden)
        return RoiFeatures(levels, self.strides, self.config.finest_roi, embedding, self.pooler)
