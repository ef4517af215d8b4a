"""The convolution that every part uses, and the choice of its kernel."""

from collections.abc import Callable
from functools import partial

import torch.nn.functional as F
from torch import Tensor, nn

from gloam.model.ops import fused, winograd
from gloam.model.settling import Settling, as_multiplied

Kernel = Callable[[Tensor, Tensor | None, bool], Tensor]  # features, what to add, whether to rectify

_LEAST_WINOGRAD_CHANNELS = 64  # under this, the transforms cost more than they save


class Conv(Settling, nn.Conv2d):
    """A size-keeping convolution, then optionally a batch norm's stored statistics, a sum and a ReLU.

    The sum may overwrite `add`, which saves a new map and a pass over it.
    `spare` asks for that many more input and output channels, all zero, where `fused` runs it.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int,
        *,
        stride: int = 1,
        groups: int = 1,
        bias: bool = True,
        spare: tuple[int, int] = (0, 0),
    ) -> None:
        super().__init__(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=bias)
        self._stride, self._padding, self._spare = stride, kernel // 2, spare
        wide = min(inputs, outputs) >= _LEAST_WINOGRAD_CHANNELS
        self._suits_winograd = wide and (kernel, stride, groups) == (3, 1, 1)

    def forward(
        self,
        features: Tensor,
        norm: nn.BatchNorm2d | None = None,
        *,
        add: Tensor | None = None,
        relu: bool = False,
    ) -> Tensor:
        kernel = self.derived(partial(self._kernel, features, norm), features, *([norm] if norm else []))
        return kernel(features, add, relu)

    def _kernel(self, features: Tensor, norm: nn.BatchNorm2d | None, settled: bool) -> Kernel:
        weight, bias = self._folded(norm)
        by_winograd = self._suits_winograd and fused.suits(features)
        if settled and by_winograd:
            return winograd.Convolution(weight, bias)
        if settled and fused.suits(features):
            inputs, outputs = self._spare
            weight = F.pad(weight, (0, 0, 0, 0, 0, inputs * (self.groups == 1), 0, outputs))
            bias = None if bias is None else F.pad(bias, (0, outputs))
            groups = features.shape[1] // weight.shape[1]
            return fused.Convolution(weight, bias, self._stride, self._padding, groups)
        weight = as_multiplied(weight) if settled else weight
        # Not read through `self`: see `derived`.
        stride, padding, groups = self._stride, self._padding, self.groups

        def kernel(features: Tensor, add: Tensor | None, relu: bool) -> Tensor:
            if by_winograd:
                result = winograd.convolve(features, weight, bias)
            else:
                result = F.conv2d(features, weight, bias, stride, padding, groups=groups)
            result = result if add is None else result.add_(add)
            return result.relu_() if relu else result

        return kernel

    def _folded(self, norm: nn.BatchNorm2d | None) -> tuple[Tensor, Tensor | None]:
        """Scaling the weights instead of the output saves a pass, and in training a stored map."""
        if norm is None:
            return self.weight, self.bias
        assert self.bias is None
        assert norm.running_mean is not None
        assert norm.running_var is not None
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        return self.weight * scale[:, None, None, None], norm.bias - norm.running_mean * scale
