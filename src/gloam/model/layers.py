"""Small layers that several parts use."""

from contextlib import AbstractContextManager, nullcontext
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gloam.model.convolution import Conv
from gloam.model.ops import fused
from gloam.model.ops.chance import uniform
from gloam.model.settling import Settling, as_multiplied


class Linear(Settling, nn.Linear):
    def forward(
        self, features: Tensor, activation: fused.Activation = "none", *, add: Tensor | None = None
    ) -> Tensor:
        """The product, then either an activation or a sum."""

        def weight(settled: bool) -> Tensor:
            if not settled:
                return self.weight
            return fused.laid_out(self.weight) if fused.suits(features) else as_multiplied(self.weight)

        return dense(features, self.derived(weight, features), self.bias, activation, add)


def dense(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: fused.Activation,
    add: Tensor | None = None,
) -> Tensor:
    if not torch.is_grad_enabled() and fused.suits(features):
        return fused.linear(features, weight, bias, activation, add)
    result = F.linear(features, weight, bias)
    if add is not None:
        return add + result
    return result.relu_() if activation == "relu" else F.gelu(result) if activation == "gelu" else result


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """(B, T, heads, C) each, and the result."""
    if fused.ATTENDS_FASTER and not torch.is_grad_enabled() and fused.suits(query):
        return fused.attention(query, key, value)
    query, key, value = (one.transpose(1, 2) for one in (query, key, value))
    return F.scaled_dot_product_attention(query, key, value).transpose(1, 2)


def conv(inputs: int, outputs: int, kernel: int, init: Literal["relu", "linear"] | float = "relu") -> Conv:
    """Kaiming before a ReLU, Xavier when linear, or normal with a given std."""
    layer = Conv(inputs, outputs, kernel)
    initialise(layer, init)
    return layer


def linear(inputs: int, outputs: int, init: Literal["relu", "linear"] | float) -> Linear:
    layer = Linear(inputs, outputs)
    initialise(layer, init)
    return layer


def initialise(
    layer: nn.Conv2d | nn.ConvTranspose2d | nn.Linear, init: Literal["relu", "linear"] | float
) -> None:
    if init == "relu":
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    elif init == "linear":
        nn.init.xavier_uniform_(layer.weight)
    else:
        nn.init.normal_(layer.weight, std=init)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)


class FirstConv(nn.Conv2d):
    def forward(self, pixels: Tensor) -> Tensor:
        with whole_pixels(pixels):
            return super().forward(pixels)


def whole_pixels(pixels: Tensor) -> AbstractContextManager[object]:
    """No mixed precision: in 16 bits, a 12-bit camera's darkest levels would merge on their way in."""
    kind = pixels.device.type
    mixed = kind != "meta" and torch.is_autocast_enabled(kind)
    return torch.autocast(kind, enabled=False) if mixed else nullcontext()


class ConvStack(nn.ModuleList):
    """3x3 convolutions, each followed by a ReLU."""

    def __init__(self, inputs: int, channels: int, depth: int) -> None:
        super().__init__(conv(channels if index else inputs, channels, 3) for index in range(depth))

    def forward(self, features: Tensor) -> Tensor:
        for layer in self:
            features = layer(features, relu=True)
        return features


class ChannelDropout(nn.Dropout2d):
    def forward(self, features: Tensor) -> Tensor:
        if not self.training:
            return features
        kept = uniform(features.shape[0], features.shape[1], features.device) >= self.p
        return features * (kept / max(1 - self.p, 1e-6))[..., None, None]


class PixelNorm(nn.LayerNorm):
    """Layer norm over each pixel's channels, so neither padding nor the batch affects it."""

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
