"""Stand-ins for the backbones' blocks, whose sums and activations happen inside their products."""

import torch
from torch import Tensor

from gloam.acceleration.attention import attend
from gloam.acceleration.layers import Conv, Linear, StandIn
from gloam.model.backbones import resnet, vit


class Bottleneck(StandIn, resnet.Bottleneck):
    conv1: Conv
    conv2: Conv
    conv3: Conv

    def prepare(self, dtype: torch.dtype, fixed: bool) -> None:
        # A group reads a sliver of each pixel. Where pixels lie a power of two apart, the slivers all fall
        # in the same few cache sets, and the convolution is up to three times as slow. With shorter pixels
        # or wider slivers, one more cache line of channels costs more than it saves.
        width = self.conv2.in_channels
        spare = 16 if width >= 512 and width // self.conv2.groups <= 16 else 0
        self.conv1.absorb(self.bn1, (0, spare))
        self.conv2.absorb(self.bn2, (spare, spare))
        self.conv3.absorb(self.bn3, (spare, 0))
        if self.downsample is not None:
            projection, norm = self.downsample
            assert isinstance(projection, Conv)
            assert isinstance(norm, resnet.StoredNorm)
            projection.absorb(norm)

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.conv2(self.conv1(features, relu=True), relu=True)
        shortcut = features if self.downsample is None else self.downsample[0](features)
        return self.conv3(hidden, add=shortcut, relu=True)


class Block(StandIn, vit.Block):
    qkv: Linear
    mix: Linear
    fc1: Linear
    fc2: Linear

    def forward(self, tokens: Tensor) -> Tensor:
        attended = attend(*self.qkv(self.norm1(tokens)).unflatten(2, (3, -1, vit.HEAD_WIDTH)).unbind(2))
        tokens = self.mix(attended.flatten(2), add=tokens)
        return self.fc2(self.fc1(self.norm2(tokens), "gelu"), add=tokens)
