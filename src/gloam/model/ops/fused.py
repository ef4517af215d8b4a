"""Products on an x86 CPU that add and rectify in the same pass, through oneDNN.

These are the operators that torch.compile emits, called without the wait for a compiler.
"""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from gloam.model.ops.shapes import may_compact

Activation = Literal["none", "relu", "gelu"]

_ops = torch.ops.mkldnn
_X86 = torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()


def suits(features: Tensor) -> bool:
    """Whether these operators and Winograd's convolution can take `features`, and are the faster way."""
    exact = features.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return _X86 and may_compact(features) and exact and features.numel() > 0


def linear(
    features: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation, add: Tensor | None
) -> Tensor:
    if add is not None:
        return _ops._linear_pointwise.binary(features, add, weight, bias, "add")
    return _ops._linear_pointwise(features, weight, bias, activation, [], "none" * (activation == "gelu"))


class Convolution:
    """Its weights are laid out once, for inputs of about this `shape`, whose channels give the groups."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, stride: int, padding: int, shape: Sequence[int]
    ) -> None:
        self._geometry = ([padding] * 2, [stride] * 2, [1, 1], shape[1] // weight.shape[1])
        weight = weight.contiguous(memory_format=torch.channels_last)
        self._weight = _ops._reorder_convolution_weight(weight, *self._geometry, shape)
        self._bias = bias

    def __call__(self, features: Tensor, add: Tensor | None, relu: bool) -> Tensor:
        layer = (self._weight, self._bias, *self._geometry)
        if add is None:
            return _ops._convolution_pointwise(features, *layer, "relu" if relu else "none", [], "")
        return _ops._convolution_pointwise.binary(
            features, add, *layer, "add", None, "relu" if relu else None, [], None
        )
