"""ResNet and ResNeXt, frozen the way detectors fine-tune them."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from gloam.model.backbones.base import Backbone, Record, Windowed
from gloam.model.layers import FirstConv


class ResNetShape(NamedTuple):
    blocks: tuple[int, int, int, int]
    groups: int = 1
    group_width: int = 64


class StoredNorm(nn.BatchNorm2d):
    """Keeps ImageNet's statistics: a batch of four images is too small to estimate new ones."""

    def forward(self, features: Tensor) -> Tensor:
        return F.batch_norm(
            features, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
        )


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, outputs: int, stride: int, groups: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, width, 1, bias=False), StoredNorm(width)
        self.conv2 = nn.Conv2d(width, width, 3, stride, padding=1, groups=groups, bias=False)
        self.bn2 = StoredNorm(width)
        self.conv3, self.bn3 = nn.Conv2d(width, outputs, 1, bias=False), StoredNorm(outputs)
        self.downsample = None
        if inputs != outputs:
            projection = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(projection, StoredNorm(outputs))

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.bn1(self.conv1(features)).relu_()
        hidden = self.bn2(self.conv2(hidden)).relu_()
        shortcut = features if self.downsample is None else self.downsample(features)
        return (self.bn3(self.conv3(hidden)) + shortcut).relu_()


class _Trunk(nn.Module):
    """Named as in the published files."""

    def __init__(self, shape: ResNetShape) -> None:
        super().__init__()
        self.conv1, self.bn1 = FirstConv(3, 64, 7, stride=2, padding=3, bias=False), StoredNorm(64)

        def layer(index: int) -> nn.Sequential:
            width, outputs = shape.groups * shape.group_width << index, 256 << index
            inputs, stride = (outputs // 2, 2) if index else (64, 1)
            first = Bottleneck(inputs, width, outputs, stride, shape.groups)
            rest = (
                Bottleneck(outputs, width, outputs, 1, shape.groups) for _ in range(1, shape.blocks[index])
            )
            return nn.Sequential(first, *rest)

        self.layer1, self.layer2, self.layer3, self.layer4 = map(layer, range(4))


class ResNetBackbone(Backbone):
    channels = (256, 512, 1024, 2048)
    strides = (4, 8, 16, 32)
    frozen_stride = 4
    trunk: _Trunk

    def __init__(self, record: Record[ResNetShape], dropout: float, windowed: Windowed) -> None:
        super().__init__()
        self.record, self.trunk = record, _Trunk(record.shape)
        for part in (self.trunk.conv1, self.trunk.bn1, self.trunk.layer1):
            part.requires_grad_(False)

    def trunk_state(self, published: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: value for name, value in published.items() if not name.startswith("fc.")}

    def frozen_features(self, images: Tensor) -> Tensor:
        """(B, 3, H, W) -> (B, 256, H / 4, W / 4)"""
        trunk = self.trunk
        edges = trunk.bn1(trunk.conv1(images)).relu_()
        return trunk.layer1(F.max_pool2d(edges, 3, 2, 1))

    def forward(self, images: Tensor, frozen: Tensor) -> list[Tensor]:
        maps = [frozen]
        for layer in (self.trunk.layer2, self.trunk.layer3, self.trunk.layer4):
            maps.append(layer(maps[-1]))
        return maps
