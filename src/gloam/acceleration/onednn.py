"""Products on an x86 CPU that add and rectify in the same pass, through oneDNN.

These are the operators that torch.compile emits, called without the wait for a compiler. They are private, so
nothing here runs unless this PyTorch has them all.
"""

from functools import cache, lru_cache
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from gloam.model.ops.shapes import may_compact

Activation = Literal["none", "relu", "gelu"]

_ops = torch.ops.mkldnn
_OPERATORS = (
    "_linear_pointwise", "_reorder_linear_weight", "_convolution_pointwise", "_convolution_pointwise_",
    "_reorder_convolution_weight", "_get_mkldnn_serialized_md", "_is_mkldnn_bf16_supported",
)  # fmt: skip
USUAL_ROWS = 1024  # tokens or RoIs; the layout for this many serves any number


class Geometry(NamedTuple):
    padding: tuple[int, ...] = (0, 0)
    stride: tuple[int, ...] = (1, 1)
    dilation: tuple[int, ...] = (1, 1)
    groups: int = 1


@cache
def takes(dtype: torch.dtype) -> bool:
    x86 = torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get("avx2", False)
    if not (x86 and all(hasattr(_ops, name) for name in _OPERATORS)):
        return False
    return dtype == torch.float32 or (dtype == torch.bfloat16 and _ops._is_mkldnn_bf16_supported())


def suits(features: Tensor) -> bool:
    """Whether these operators can take `features`, and are the faster way."""
    mixed = torch.is_autocast_enabled("cpu")
    return may_compact(features) and not mixed and features.numel() > 0 and takes(features.dtype)


def linear(
    features: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation, add: Tensor | None
) -> Tensor:
    if add is not None:
        return _ops._linear_pointwise.binary(features, add, weight, bias, "add")
    return _ops._linear_pointwise(features, weight, bias, activation, [], "none" * (activation == "gelu"))


def laid_out(weight: Tensor) -> Tensor:
    """For `linear`, which would otherwise do this on every call."""
    return _ops._reorder_linear_weight(weight, USUAL_ROWS)


class Convolution:
    """Keeps its weights in the layout that oneDNN wants, which can change with the size of the input.

    Left to itself, oneDNN would convert them on every call, by a routine that is slower than the product.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> None:
        self._geometry = geometry
        self._shape, self._dtype = weight.shape, weight.dtype
        self._laid_out: dict[bytes | None, Tensor] = {None: weight}
        self._bias = bias

    def __call__(self, features: Tensor, add: Tensor | None, relu: bool) -> Tensor:
        layer = (self._weight_for(features.shape), self._bias, *self._geometry)
        if add is None:
            return _ops._convolution_pointwise(features, *layer, "relu" if relu else "none", [], "")
        return _ops._convolution_pointwise_.binary(
            add, features, *layer, "add", None, "relu" if relu else None, [], None
        )

    def _weight_for(self, shape: torch.Size) -> Tensor:
        wanted = _layout(self._shape, self._dtype, self._geometry, shape, torch.get_num_threads())
        laid_out = self._laid_out
        if wanted not in laid_out:
            # The last one stays, since a layer may serve several levels, and pictures vary in shape.
            *_, (layout, weight) = laid_out.items()
            laid_out = {layout: weight} if layout else {}
            laid_out[wanted] = _packed(weight.to_dense(), self._geometry, shape)
            self._laid_out = laid_out
        return laid_out[wanted]


def _packed(weight: Tensor, geometry: Geometry, shape: torch.Size) -> Tensor:
    return _ops._reorder_convolution_weight(
        weight.contiguous(memory_format=torch.channels_last), *geometry, shape
    )


@lru_cache(maxsize=4096)
def _layout(
    weight_shape: torch.Size, dtype: torch.dtype, geometry: Geometry, shape: torch.Size, threads: int
) -> bytes:
    """oneDNN tells only by example. Its choice also depends on the number of `threads`."""
    example = torch.empty(weight_shape, dtype=dtype, memory_format=torch.channels_last)
    return _ops._get_mkldnn_serialized_md(_packed(example, geometry, shape)).numpy().tobytes()
