"""ResNet and ResNeXt, frozen the way detectors fine-tune them."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.resnet import Bottleneck, ResNet


class Variant(NamedTuple):
    blocks: tuple[int, int, int, int]
    groups: int
    group_width: int
    repository: str  # ImageNet weights


VARIANTS = {
    "resnet50": Variant((3, 4, 6, 3), 1, 64, "timm/resnet50.a1_in1k"),
    "resnet101": Variant((3, 4, 23, 3), 1, 64, "timm/resnet101.a1_in1k"),
    "resnet152": Variant((3, 8, 36, 3), 1, 64, "timm/resnet152.a1_in1k"),
    "resnext50-32x4d": Variant((3, 4, 6, 3), 32, 4, "timm/resnext50_32x4d.tv_in1k"),
    "resnext101-32x4d": Variant((3, 4, 23, 3), 32, 4, "timm/resnext101_32x4d.gluon_in1k"),
    "resnext101-64x4d": Variant((3, 4, 23, 3), 64, 4, "timm/resnext101_64x4d.tv_in1k"),
}


class _StoredNorm(nn.BatchNorm2d):
    """Always uses ImageNet's statistics: a batch of four images is too small to estimate new ones."""

    def forward(self, features: Tensor) -> Tensor:
        return F.batch_norm(
            features, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
        )


class ResNetBackbone(nn.Module):
    channels = (256, 512, 1024, 2048)
    strides = (4, 8, 16, 32)

    def __init__(self, name: str) -> None:
        super().__init__()
        blocks, groups, group_width, self.repository = VARIANTS[name]
        self.trunk = ResNet(
            Bottleneck, blocks, groups=groups, width_per_group=group_width, norm_layer=_StoredNorm
        )
        del self.trunk.fc
        for part in (self.trunk.conv1, self.trunk.bn1, self.trunk.layer1):
            part.requires_grad_(False)

    def load_pretrained(self, weights: dict[str, Tensor]) -> None:
        self.trunk.load_state_dict(
            {name: value for name, value in weights.items() if not name.startswith("fc.")}
        )

    def frozen_features(self, images: Tensor) -> Tensor:
        """(B, 3, H, W) -> (B, 256, H / 4, W / 4)"""
        trunk = self.trunk
        return trunk.layer1(trunk.maxpool(trunk.bn1(trunk.conv1(images)).relu_()))

    def forward(self, images: Tensor, frozen: Tensor) -> list[Tensor]:
        maps = [frozen]
        for layer in (self.trunk.layer2, self.trunk.layer3, self.trunk.layer4):
            maps.append(layer(maps[-1]))
        return maps
