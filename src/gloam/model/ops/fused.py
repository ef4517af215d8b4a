"""Products on an x86 CPU that add and rectify in the same pass, through oneDNN.

These are the operators that torch.compile emits, called without the wait for a compiler.
"""

import itertools
from functools import lru_cache
from typing import Literal

import torch
from torch import Tensor

from gloam.model.ops.shapes import may_compact

Activation = Literal["none", "relu", "gelu"]
_Geometry = tuple[tuple[int, int], tuple[int, int], tuple[int, int], int]

_ops = torch.ops.mkldnn
_USUAL_ROWS = 1024  # tokens or RoIs; the layout for this many serves any number
_SCORES_AT_ONCE = 2**21  # 8 MB, which stays in the processor's cache
_X86 = torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()
# PyTorch's attention multiplies through MKL, which on AMD keeps to 256-bit vectors. That costs nothing on
# Zen 4, and half the speed on Zen 5, the first of AMD's (SSE4a) to have AVX-VNNI.
ATTENDS_FASTER = all(map(torch.cpu.get_capabilities().get, ("sse4a", "avx512_f", "avx_vnni")))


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


def laid_out(weight: Tensor) -> Tensor:
    """For `linear`, which would otherwise do this on every call."""
    return _ops._reorder_linear_weight(weight, _USUAL_ROWS)


def attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """(B, T, heads, C) each, and the result."""
    batch, tokens, heads, channels = query.shape
    result = query.new_empty(query.shape)
    rows = max(1, _SCORES_AT_ONCE // tokens)
    for image, head in itertools.product(range(batch), range(heads)):
        keys, values = key[image, :, head] * channels**-0.5, value[image, :, head].contiguous().T
        for first in range(0, tokens, rows):
            part = image, slice(first, first + rows), head
            scores = linear(query[part], keys, None, "none", None)
            result[part] = linear(torch.softmax(scores, 1, out=scores), values, None, "none", None)
    return result


class Convolution:
    """Keeps its weights in the layout that oneDNN wants, which can change with the size of the input.

    Left to itself, oneDNN would convert them on every call, by a routine that is slower than the product.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, stride: int, padding: int, groups: int) -> None:
        self._geometry = ((padding, padding), (stride, stride), (1, 1), groups)
        self._laid_out: tuple[bytes | None, Tensor] = None, weight
        self._bias = bias

    def __call__(self, features: Tensor, add: Tensor | None, relu: bool) -> Tensor:
        layer = (self._weight_for(features.shape), self._bias, *self._geometry)
        if add is None:
            return _ops._convolution_pointwise(features, *layer, "relu" if relu else "none", [], "")
        return _ops._convolution_pointwise_.binary(
            add, features, *layer, "add", None, "relu" if relu else None, [], None
        )

    def _weight_for(self, shape: torch.Size) -> Tensor:
        layout, weight = self._laid_out
        if layout != (wanted := _layout(weight.shape, self._geometry, shape, torch.get_num_threads())):
            weight = _packed(weight.to_dense(), self._geometry, shape)
            self._laid_out = wanted, weight
        return weight


def _packed(weight: Tensor, geometry: _Geometry, shape: torch.Size) -> Tensor:
    return _ops._reorder_convolution_weight(
        weight.contiguous(memory_format=torch.channels_last), *geometry, shape
    )


@lru_cache(maxsize=4096)
def _layout(weight_shape: torch.Size, geometry: _Geometry, shape: torch.Size, threads: int) -> bytes:
    """oneDNN tells only by example. Its choice also depends on the number of `threads`."""
    example = torch.empty(weight_shape, dtype=torch.float32, memory_format=torch.channels_last)
    return _ops._get_mkldnn_serialized_md(_packed(example, geometry, shape)).numpy().tobytes()
