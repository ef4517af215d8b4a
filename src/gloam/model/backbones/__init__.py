"""Networks that turn a picture into feature maps."""

from gloam.model.backbones.dino import DinoBackbone
from gloam.model.backbones.resnet import ResNetBackbone
from gloam.model.config import BackboneName

Backbone = DinoBackbone | ResNetBackbone


def build_backbone(name: BackboneName) -> Backbone:
    return DinoBackbone() if name == "dinov2-small" else ResNetBackbone(name)
