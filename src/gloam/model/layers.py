"""Small layers that several parts use."""

from contextlib import nullcontext
from typing import Literal

import torch
from torch import Tensor, nn

from gloam.model.ops.chance import uniform

Init = Literal["relu", "linear"] | float  # Kaiming before a ReLU, Xavier when linear, or normal with this std


def conv(inputs: int, outputs: int, kernel: int, init: Init = "relu") -> nn.Conv2d:
    """One that keeps the size."""
    return initialised(nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2), init)


def linear(inputs: int, outputs: int, init: Init) -> nn.Linear:
    return initialised(nn.Linear(inputs, outputs), init)


def initialised[Layer: (nn.Conv2d, nn.ConvTranspose2d, nn.Linear)](layer: Layer, init: Init) -> Layer:
    if init == "relu":
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    elif init == "linear":
        nn.init.xavier_uniform_(layer.weight)
    else:
        nn.init.normal_(layer.weight, std=init)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer


class FirstConv(nn.Conv2d):
    """No mixed precision: in 16 bits, a 12-bit camera's darkest levels would merge on their way in."""

    def forward(self, pixels: Tensor) -> Tensor:
        kind = pixels.device.type
        mixed = kind != "meta" and torch.is_autocast_enabled(kind)
        with torch.autocast(kind, enabled=False) if mixed else nullcontext():
            return super().forward(pixels)


class ConvStack(nn.ModuleList):
    """3x3 convolutions, each followed by a ReLU."""

    def __init__(self, inputs: int, channels: int, depth: int) -> None:
        super().__init__(conv(channels if index else inputs, channels, 3) for index in range(depth))

    def forward(self, features: Tensor) -> Tensor:
        for layer in self:
            features = layer(features).relu_()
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
