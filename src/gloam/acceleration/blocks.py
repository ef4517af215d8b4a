"""Stand-ins for the backbones' blocks, whose sums and activations happen inside their products."""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gloam.acceleration import int8
from gloam.acceleration.attention import attend
from gloam.acceleration.layers import Conv, Linear, StandIn
from gloam.acceleration.onednn import Activation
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
        attended = attend(*self._projected(tokens).unflatten(2, (3, -1, vit.HEAD_WIDTH)).unbind(2))
        tokens = self._mixed(attended.flatten(2), tokens)
        return self._narrowed(self._widened(tokens), tokens)

    def _projected(self, tokens: Tensor) -> Tensor:
        return self.qkv(self.norm1(tokens))

    def _widened(self, tokens: Tensor) -> Tensor:
        return self.fc1(self.norm2(tokens), "gelu")

    def _mixed(self, attended: Tensor, tokens: Tensor) -> Tensor:
        return self.mix(attended, add=tokens)

    def _narrowed(self, wide: Tensor, tokens: Tensor) -> Tensor:
        return self.fc2(wide, add=tokens)


class Int8Block(Block):
    """Only the two products that follow a norm. The others would gain little on bfloat16."""

    # On first use, since a training that has cached its features scores without the trunk.
    @cached_property
    def _qkv(self) -> _NormedProduct:
        return _NormedProduct(self.norm1, self.qkv, self.dtype, "none")

    @cached_property
    def _fc1(self) -> _NormedProduct:
        return _NormedProduct(self.norm2, self.fc1, self.dtype, "gelu")

    def _projected(self, tokens: Tensor) -> Tensor:
        return self._qkv(tokens)

    def _widened(self, tokens: Tensor) -> Tensor:
        return self._fc1(tokens)


class WholeInt8Block(Int8Block):
    """All four products, for processors on which the others would be in float32."""

    @cached_property
    def _mix(self) -> int8.RowProduct:
        return int8.RowProduct(self.mix.weight.detach(), self.mix.bias)

    @cached_property
    def _fc2(self) -> int8.RowProduct:
        return int8.RowProduct(self.fc2.weight.detach(), self.fc2.bias)

    def _mixed(self, attended: Tensor, tokens: Tensor) -> Tensor:
        return self._mix(attended, tokens)

    def _narrowed(self, wide: Tensor, tokens: Tensor) -> Tensor:
        return self._fc2(wide, tokens)


class _NormedProduct:
    @torch.no_grad()
    def __init__(
        self, norm: nn.LayerNorm, layer: nn.Linear, dtype: torch.dtype, activation: Activation
    ) -> None:
        weight = layer.weight * norm.weight
        # Input and weights each take half of a channel's importance, so that neither loses it in rounding.
        self._gains = torch.linalg.vector_norm(weight, dim=0).sqrt().clamp(min=1e-6)
        self._product = int8.Product(weight.div_(self._gains), layer.bias + layer.weight @ norm.bias, dtype)
        self._eps, self._activation = norm.eps, activation

    def __call__(self, tokens: Tensor) -> Tensor:
        return self._product(
            F.layer_norm(tokens, self._gains.shape, self._gains, eps=self._eps), self._activation
        )
