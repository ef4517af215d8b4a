"""Stand-ins for PyTorch's layers. Each picks its kernel, and in inference keeps its weights in that form."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gloam.acceleration import int8, onednn, winograd
from gloam.acceleration.onednn import Activation

# Under this many, Winograd's transforms cost more than they save.
_LEAST_CHANNELS = 64


class StandIn(nn.Module):
    """A copy of a plain module that has been given this class, and shares the original's weights."""

    def prepare(self, dtype: torch.dtype, fixed: bool) -> None:
        """Instead of `__init__`. Weights that are `fixed` will not change, and need no gradient."""
        self.dtype, self._fixed = dtype, fixed
        self._kernels: dict[object, Any] = {}

    def _run(self, features: Tensor, *arguments: Any) -> Tensor:
        kind = features.device.type
        if kind != "meta" and torch.is_autocast_enabled(kind):
            dtype = torch.get_autocast_dtype(kind)
        else:
            dtype, features = self.dtype, features.to(self.dtype)
        mode = dtype, onednn.suits(features)
        if not self._fixed:
            return self._kernel(*mode)(features, *arguments)
        # One for each mode, since a recorded CUDA graph goes on reading its own.
        if mode not in self._kernels:
            with torch.no_grad():
                self._kernels[mode] = self._kernel(*mode)
        return self._kernels[mode](features, *arguments)

    def _kernel(self, dtype: torch.dtype, by_onednn: bool) -> Callable[..., Tensor]:
        raise NotImplementedError


class Linear(StandIn, nn.Linear):
    def forward(self, features: Tensor, activation: Activation = "none", add: Tensor | None = None) -> Tensor:
        """The product, then either an activation or a sum."""
        return self._run(features, activation, add)

    def _kernel(self, dtype: torch.dtype, by_onednn: bool) -> Callable[..., Tensor]:
        return _dense(self.weight, self.bias, dtype, by_onednn)


class Int8Linear(Linear):
    """Only the product: no activation and no sum."""

    def _kernel(self, dtype: torch.dtype, by_onednn: bool) -> Callable[..., Tensor]:
        if not by_onednn:
            return super()._kernel(dtype, by_onednn)
        product = int8.RowProduct(self.weight, self.bias)
        return lambda features, *_: product(features.float()).to(dtype)


class Upsampling(StandIn, nn.ConvTranspose2d):
    """With no overlap, a transposed convolution is one product that gives each cell its four quarters."""

    def forward(self, features: Tensor, output_size: list[int] | None = None) -> Tensor:
        batch, _, height, width = features.shape
        quarters = self._run(features.permute(0, 2, 3, 1), "none", None)
        cells = quarters.view(batch, height, width, 2, 2, self.out_channels).transpose(2, 3)
        return cells.reshape(batch, 2 * height, 2 * width, self.out_channels).permute(0, 3, 1, 2)

    def _kernel(self, dtype: torch.dtype, by_onednn: bool) -> Callable[..., Tensor]:
        assert self.bias is not None
        return _dense(self.weight.permute(2, 3, 1, 0).flatten(0, 2), self.bias.repeat(4), dtype, by_onednn)


def _dense(weight: Tensor, bias: Tensor | None, dtype: torch.dtype, by_onednn: bool) -> Callable[..., Tensor]:
    weight, bias = weight.to(dtype), None if bias is None else bias.to(dtype)
    weight = onednn.laid_out(weight) if by_onednn else weight

    def kernel(features: Tensor, activation: Activation, add: Tensor | None) -> Tensor:
        if by_onednn and (add is None or add.dtype == dtype):
            return onednn.linear(features, weight, bias, activation, add)
        if by_onednn and add is not None:
            return onednn.linear(features, weight, bias, "none", None).float().add_(add)
        result = F.linear(features, weight, bias)
        if add is not None:
            return add + result
        return result.relu_() if activation == "relu" else F.gelu(result) if activation == "gelu" else result

    return kernel


class Conv(StandIn, nn.Conv2d):
    _norm: tuple[nn.BatchNorm2d, ...] = ()  # in a tuple, or it would become a child
    _spare = (0, 0)

    def absorb(self, norm: nn.BatchNorm2d, spare: tuple[int, int] = (0, 0)) -> None:
        """Takes over the norm after it. `spare` asks oneDNN for more input and output channels, all zero."""
        self._norm, self._spare = (norm,), spare

    def forward(self, features: Tensor, add: Tensor | None = None, relu: bool = False) -> Tensor:
        """The sum may overwrite `add`, which saves a new map and a pass over it."""
        return self._run(features, add, relu)

    def _kernel(self, dtype: torch.dtype, by_onednn: bool) -> Callable[..., Tensor]:
        weight, bias = self._folded()
        assert not isinstance(self.padding, str)
        geometry = onednn.Geometry(self.padding, self.stride, self.dilation, self.groups)
        usual = self.kernel_size == (3, 3) and geometry == onednn.Geometry(padding=(1, 1))
        if by_onednn and usual and dtype == torch.float32 and min(weight.shape[:2]) >= _LEAST_CHANNELS:
            if self._fixed:
                return winograd.Convolution(weight, bias)
            return partial(_then, lambda features: winograd.convolve(features, weight, bias))
        weight, bias = weight.to(dtype), None if bias is None else bias.to(dtype)
        if by_onednn and self._fixed:
            inputs, outputs = self._spare
            if self.groups == 1:
                weight = F.pad(weight, (0, 0, 0, 0, 0, inputs, 0, outputs))
            else:
                weight = F.pad(weight, (0, 0, 0, 0, 0, 0, 0, outputs))
                geometry = geometry._replace(groups=self.groups + inputs // weight.shape[1])
            return onednn.Convolution(weight, None if bias is None else F.pad(bias, (0, outputs)), geometry)
        return partial(_then, partial(F.conv2d, weight=weight, bias=bias, **geometry._asdict()))

    def _folded(self) -> tuple[Tensor, Tensor | None]:
        """Scaling the weights instead of the output saves a pass, and in training a stored map."""
        if not self._norm:
            return self.weight, self.bias
        (norm,) = self._norm
        assert norm.running_mean is not None
        assert norm.running_var is not None
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        mean = norm.running_mean if self.bias is None else norm.running_mean - self.bias
        return self.weight * scale[:, None, None, None], norm.bias - mean * scale


def _then(convolve: Callable[[Tensor], Tensor], features: Tensor, add: Tensor | None, relu: bool) -> Tensor:
    result = convolve(features)
    result = result if add is None else result.add_(add)
    return result.relu_() if relu else result
