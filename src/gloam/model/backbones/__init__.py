"""Networks that turn a picture into feature maps."""

from gloam.model.backbones.dino import DinoBackbone
from gloam.model.backbones.resnet import ResNetBackbone
from gloam.model.config import ModelConfig

Backbone = DinoBackbone | ResNetBackbone


def build_backbone(config: ModelConfig) -> Backbone:
    if config.backbone == "dinov2-small":
        return DinoBackbone(config.feature_dropout)
    return ResNetBackbone(config.backbone)
