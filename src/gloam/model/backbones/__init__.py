"""Networks that turn a picture into feature maps."""

from gloam.model.backbones.dino import WIDTHS, DinoBackbone
from gloam.model.backbones.resnet import ResNetBackbone
from gloam.model.config import ModelConfig

Backbone = DinoBackbone | ResNetBackbone


def build_backbone(config: ModelConfig) -> Backbone:
    if config.backbone in WIDTHS:
        return DinoBackbone(config.backbone, config.feature_dropout, config.windowed)
    return ResNetBackbone(config.backbone)
