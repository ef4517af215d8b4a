"""ResNet and ResNeXt, frozen the way detectors fine-tune them."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from gloam.model.convolution import Conv
from gloam.model.layers import whole_pixels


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


class _Bottleneck(nn.Module):
    """Its norms keep ImageNet's statistics: a batch of four images is too small to estimate new ones."""

    def __init__(self, inputs: int, width: int, outputs: int, stride: int, groups: int) -> None:
        super().__init__()
        # A group reads a sliver of each pixel. Where pixels lie a power of two apart, the slivers all fall
        # in the same few cache sets, and the convolution is up to three times as slow. With shorter pixels
        # or wider slivers, one more cache line of channels costs more than it saves.
        spare = 16 if width >= 512 and width // groups <= 16 else 0
        self.conv1 = Conv(inputs, width, 1, bias=False, spare=(0, spare))
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = Conv(width, width, 3, stride=stride, groups=groups, bias=False, spare=(spare, spare))
        self.bn2 = nn.BatchNorm2d(width)
        self.conv3 = Conv(width, outputs, 1, bias=False, spare=(spare, 0))
        self.bn3 = nn.BatchNorm2d(outputs)
        self.downsample = None
        if inputs != outputs:
            projection = Conv(inputs, outputs, 1, stride=stride, bias=False)
            self.downsample = nn.ModuleList([projection, nn.BatchNorm2d(outputs)])

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.conv2(self.conv1(features, self.bn1, relu=True), self.bn2, relu=True)
        shortcut = features if self.downsample is None else self.downsample[0](features, self.downsample[1])
        return self.conv3(hidden, self.bn3, add=shortcut, relu=True)


class _Trunk(nn.Module):
    """Named as in the published files."""

    def __init__(self, variant: Variant) -> None:
        super().__init__()
        self.conv1, self.bn1 = Conv(3, 64, 7, stride=2, bias=False), nn.BatchNorm2d(64)

        def layer(index: int) -> nn.Sequential:
            width, outputs = variant.groups * variant.group_width << index, 256 << index
            inputs, stride = (outputs // 2, 2) if index else (64, 1)
            first = _Bottleneck(inputs, width, outputs, stride, variant.groups)
            rest = (
                _Bottleneck(outputs, width, outputs, 1, variant.groups)
                for _ in range(1, variant.blocks[index])
            )
            return nn.Sequential(first, *rest)

        self.layer1, self.layer2, self.layer3, self.layer4 = map(layer, range(4))


class ResNetBackbone(nn.Module):
    channels = (256, 512, 1024, 2048)
    strides = (4, 8, 16, 32)

    def __init__(self, name: str) -> None:
        super().__init__()
        self.repository = VARIANTS[name].repository
        self.trunk = _Trunk(VARIANTS[name])
        for part in (self.trunk.conv1, self.trunk.bn1, self.trunk.layer1):
            part.requires_grad_(False)

    def load_pretrained(self, weights: dict[str, Tensor]) -> None:
        self.trunk.load_state_dict(
            {name: value for name, value in weights.items() if not name.startswith("fc.")}
        )

    def frozen_features(self, images: Tensor) -> Tensor:
        """(B, 3, H, W) -> (B, 256, H / 4, W / 4)"""
        trunk = self.trunk
        with whole_pixels(images):
            edges = trunk.conv1(images, trunk.bn1, relu=True)
        return trunk.layer1(F.max_pool2d(edges, 3, 2, 1))

    def forward(self, images: Tensor, frozen: Tensor) -> list[Tensor]:
        maps = [frozen]
        for layer in (self.trunk.layer2, self.trunk.layer3, self.trunk.layer4):
            maps.append(layer(maps[-1]))
        return maps
