"""Small layers that several parts use."""

from typing import Literal

from torch import Tensor, nn


def conv(
    inputs: int, outputs: int, kernel: int, init: Literal["relu", "linear"] | float = "relu"
) -> nn.Conv2d:
    """A size-keeping convolution: Kaiming before a ReLU, Xavier when linear, or normal with a given std."""
    layer = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
    initialise(layer, init)
    return layer


def linear(inputs: int, outputs: int, init: Literal["relu", "linear"] | float) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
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


class ConvStack(nn.ModuleList):
    """3x3 convolutions, each followed by a ReLU."""

    def __init__(self, inputs: int, channels: int, depth: int) -> None:
        super().__init__(conv(channels if index else inputs, channels, 3) for index in range(depth))

    def forward(self, features: Tensor) -> Tensor:
        for layer in self:
            features = layer(features).relu_()
        return features


class PixelNorm(nn.LayerNorm):
    """Layer norm over each pixel's channels, so neither padding nor the batch affects it."""

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
