"""`batching.resize` and `batching.stack` again, in operators that every ONNX runtime has."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gloam.model.config import SIZE_DIVISOR, ModelConfig

_WEIGHT_STEPS = 2048


class Resizing(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(H, W, 3) -> padded (1, 3, h, w) pixels, their (1, 2) unpadded size, and the (2,) original one."""
        original = torch.stack([torch.full((), image.shape[axis]) for axis in (1, 0)])
        # In whole numbers, since float32 would round some sides to another size than Python does.
        longer, shorter = original.max(), original.min()
        by_long_side = self.config.long_side * shorter < self.config.short_side * longer
        goal = torch.where(by_long_side, self.config.long_side, self.config.short_side)
        side = torch.where(by_long_side, longer, shorter)
        size = (2 * original * goal + side).div(2 * side, rounding_mode="trunc").clamp(min=1)

        averaging = (size[0] < original[0]) & self.config.antialias
        # Bytes stay bytes. In the dark, even the way that OpenCV rounds them moves a score.
        in_bytes = (image - image.round()).abs().max() == 0
        fixed_point = in_bytes & ~averaging
        across = _terms(image, 1, size[0], original[0], averaging, fixed_point).sum(2)
        across = torch.where(fixed_point, (128 * across).floor() / 128, across)
        terms = _terms(across, 0, size[1], original[1], averaging, fixed_point)
        pixels = torch.where(fixed_point, (4 * terms).floor() / 4, terms).sum(1)
        halves_up = in_bytes & (fixed_point | ((2 * size - original).abs().max() == 0))
        pixels = torch.where(halves_up, (pixels + 0.5).floor(), torch.where(in_bytes, pixels.round(), pixels))
        right, bottom = ((SIZE_DIVISOR - size % SIZE_DIVISOR) % SIZE_DIVISOR).tolist()
        torch._check(right >= 0)
        torch._check(bottom >= 0)
        return (
            F.pad(pixels.permute(2, 0, 1), (0, right, 0, bottom))[None],
            size[None].float(),
            original.float(),
        )


def _terms(
    image: Tensor, axis: int, new: Tensor, old: Tensor, averaging: Tensor, fixed_point: Tensor
) -> Tensor:
    """`axis` becomes (new, taps), to be summed: OpenCV's INTER_AREA where `averaging`, else INTER_LINEAR."""
    # Linear interpolation is the average over a window one line wide.
    reach = torch.where(averaging, old, new)
    window = reach.float() / new.float()
    count, taps = torch.stack([new, window.ceil().long() + 1]).tolist()
    torch._check(count >= 1)
    torch._check(taps >= 2)
    start = ((2 * torch.arange(count)[:, None] + 1) * old - reach).clamp(min=0).float() / (2 * new).float()
    read = start.floor() + torch.arange(taps)  # (count, taps)
    weights = ((start - read + window).clamp(0, 1) - (start - read).clamp(0, 1)) / window
    weights = torch.where(fixed_point, (weights * _WEIGHT_STEPS).round() / _WEIGHT_STEPS, weights)
    lines = image.index_select(axis, read.long().minimum(old - 1).flatten())
    return lines.unflatten(axis, (count, taps)) * weights.view(count, taps, *[1] * (2 - axis))
