"""Products of 8-bit numbers on an x86 CPU, through oneDNN.

Each input is scaled by its own range as it comes, so nothing is calibrated or compiled.
"""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from gloam.acceleration import onednn

_ops = torch.ops.onednn
_TOP = 255
# Floats of this size lie one apart, so adding it rounds a number, and leaves the result in the lowest byte.
_ROUNDER = 1.5 * 2**23
_ROW_TAIL = 8  # bytes after a row's codes: its step and its least value, in float32


def is_available() -> bool:
    operators = (
        (_ops, "qlinear_prepack"),
        (_ops, "qlinear_pointwise"),
        (torch.ops.quantized, "embedding_bag_byte_prepack"),
    )
    return onednn.takes(torch.float32) and all(hasattr(*one) for one in operators)


@cache
def sums_exactly() -> bool:
    """Without VNNI, pairs of products are summed in 16 bits, which saturate. Only a trial tells for sure."""
    ones = torch.ones(64, 64)
    return bool((Product(ones, ones[0] * 0, torch.float32, trial=True)(ones.clone(), "none") > 63).all())


class _Weights:
    """(outputs, inputs) weights as they are now, with a scale for each output."""

    def __init__(self, weight: Tensor, trial: bool = False) -> None:
        peaks = weight.abs().amax(1)
        if not (trial or sums_exactly()):
            # Neighbours are summed in pairs, so it is their sum that must fit 8 bits.
            pairs = F.pad(weight, (0, weight.shape[1] % 2)).unflatten(1, (-1, 2))
            peaks = peaks.maximum((pairs[..., 0] + pairs[..., 1]).abs_().amax(1))
        self._scales = peaks.clamp(min=1e-12) / 127
        codes = (weight / self._scales[:, None]).round_()
        self.sums = codes.sum(1) * self._scales
        self._codes = _ops.qlinear_prepack(codes.to(torch.int8), [onednn.USUAL_ROWS, weight.shape[1]])
        self._zeros = torch.zeros(len(weight), dtype=torch.long)

    def times(
        self,
        codes: Tensor,
        step: float = 1.0,
        zero: int = 0,
        bias: Tensor | None = None,
        activation: onednn.Activation = "none",
        dtype: torch.dtype = torch.float32,
    ) -> Tensor:
        return _ops.qlinear_pointwise.default(
            *(codes, step, zero),
            *(self._codes, self._scales, self._zeros, bias),
            *(1.0, 0, dtype),
            *(activation, [], "none" * (activation == "gelu")),
        )


class Product:
    """With one scale for the whole input, so that an activation can happen inside. Gives `dtype`."""

    def __init__(self, weight: Tensor, bias: Tensor, dtype: torch.dtype, trial: bool = False) -> None:
        self._weights, self._bias, self._dtype = _Weights(weight, trial), bias, dtype

    def __call__(self, features: Tensor, activation: onednn.Activation) -> Tensor:
        """(..., inputs) in float32, which are overwritten -> (..., outputs)"""
        low, high = map(float, features.aminmax())
        low, high = min(low, 0), max(high, 0)
        if not high - low < torch.inf:
            return features.new_full((*features.shape[:-1], len(self._bias)), torch.nan, dtype=self._dtype)
        step = max(high - low, 1e-12) / (_TOP - 2)  # a level to spare at each end, for the rounding of `zero`
        zero = 1 + round(-low / step)
        rounded = torch.add(torch.tensor(_ROUNDER + zero), features, alpha=1 / step, out=features)
        codes = rounded.view(torch.int32).to(torch.uint8)
        return self._weights.times(codes, step, zero, self._bias, activation, self._dtype)


class RowProduct:
    """With a scale for each row of the input, where a few are far larger than the rest. In float32."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self._spare = -weight.shape[1] % 4  # inputs, so that the tails can be read where they lie
        # Weights of zero pass over each row's tail, which saves copying the codes out.
        self._weights, self._bias = _Weights(F.pad(weight, (0, self._spare + _ROW_TAIL))), bias

    def __call__(self, features: Tensor, add: Tensor | None = None) -> Tensor:
        """(..., inputs) -> (..., outputs), plus `add`"""
        features = F.pad(features, (0, self._spare)) if self._spare else features
        # Meant for embedding tables. It finds a row's range and rounds the row while that is in the cache.
        codes = torch.ops.quantized.embedding_bag_byte_prepack(features)
        floats = codes.view(torch.float32)
        steps, lows = floats[..., -2:-1], floats[..., -1:]
        result = self._weights.times(codes)
        result = result.mul_(steps) if add is None else torch.addcmul(add, result, steps, out=result)
        return result.addcmul_(lows, self._weights.sums).add_(self._bias)
