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
_GELU_DIP, _GELU_ZERO = 0.17, 16  # how far GELU goes under zero, and the levels kept for that


def is_available() -> bool:
    return onednn.takes(torch.float32) and all(
        hasattr(_ops, f"qlinear_{name}") for name in ("prepack", "pointwise")
    )


@cache
def sums_exactly() -> bool:
    """Without VNNI, pairs of products are summed in 16 bits, which saturate. Only a trial tells for sure."""
    ones = torch.ones(64, 64)
    return bool((Product(ones, ones[0] * 0, torch.float32, trial=True)(ones.clone(), "none") > 63).all())


class Product:
    """By (outputs, inputs) weights as they are now, with a scale for each output. Gives `dtype`."""

    def __init__(self, weight: Tensor, bias: Tensor, dtype: torch.dtype, trial: bool = False) -> None:
        peaks = weight.abs().amax(1)
        if not (trial or sums_exactly()):
            # Neighbours are summed in pairs, so it is their sum that must fit 8 bits.
            pairs = F.pad(weight, (0, weight.shape[1] % 2)).unflatten(1, (-1, 2))
            peaks = peaks.maximum((pairs[..., 0] + pairs[..., 1]).abs_().amax(1))
        self._scales = peaks.clamp(min=1e-12) / 127
        codes = (weight / self._scales[:, None]).round_().to(torch.int8)
        self._weight = _ops.qlinear_prepack(codes, [onednn.USUAL_ROWS, weight.shape[1]])
        self._zeros, self._bias, self._dtype = torch.zeros(len(weight), dtype=torch.long), bias, dtype

    def __call__(self, features: Tensor, activation: onednn.Activation) -> Tensor:
        """(..., inputs) in float32, which are overwritten -> (..., outputs)"""
        low, high = map(float, features.aminmax())
        low, high = min(low, 0), max(high, 0)
        if not high - low < torch.inf:
            return features.new_full((*features.shape[:-1], len(self._bias)), torch.nan, dtype=self._dtype)
        step = max(high - low, 1e-12) / (_TOP - 2)  # a level to spare at each end, for the rounding of `zero`
        zero = 1 + round(-low / step)
        rounded = torch.add(torch.tensor(_ROUNDER + zero), features, alpha=1 / step, out=features)
        return self._of_codes(rounded, step, zero, self._bias, activation)

    def by_rows(self, features: Tensor, add: Tensor, after_gelu: bool) -> Tensor:
        """`add` plus the product, with a scale for each row, where a few are far larger than the rest."""
        if after_gelu:
            zero, peaks = _GELU_ZERO, features.amax(-1, keepdim=True)
            steps = (peaks / (_TOP - 1 - zero)).clamp_(min=_GELU_DIP / zero)
        else:
            zero, peaks = _TOP // 2, features.abs().amax(-1, keepdim=True)
            steps = (peaks / zero).clamp_(min=1e-12)
        rounded = torch.addcdiv(torch.tensor(_ROUNDER + zero), features, steps, out=features)
        products = self._of_codes(rounded, 1.0, zero, None, "none")
        return torch.addcmul(add, products, steps, out=products).add_(self._bias)

    def _of_codes(
        self, rounded: Tensor, step: float, zero: int, bias: Tensor | None, activation: onednn.Activation
    ) -> Tensor:
        return _ops.qlinear_pointwise(
            *(rounded.view(torch.int32).to(torch.uint8), step, zero),
            *(self._weight, self._scales, self._zeros, bias),
            *(1.0, 0, self._dtype),
            *(activation, [], "none" * (activation == "gelu")),
        )
