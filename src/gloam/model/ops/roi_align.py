"""RoIAlign over a pyramid: average pooling, half-pixel aligned, ceil(bin size) samples an axis."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gloam.model.ops.boxes import area


def roi_align(features: Tensor, rois: Tensor, size: int, stride: int) -> Tensor:
    """torchvision's, for (N, 5) rows of an image's index and a box."""
    from torchvision import ops  # takes seconds to import, and accelerated detection does without it

    return ops.roi_align(features, rois, size, 1 / stride, 0, aligned=True)


class RoiPooler:
    """One batch's (B, C, H, W) feature maps, laid out once for all the stages that pool from them."""

    def __init__(self, maps: Sequence[Tensor], strides: Sequence[int], finest_roi: float) -> None:
        self._strides, self._finest_roi = strides, finest_roi
        self._maps = self._laid_out(maps)

    def __call__(self, boxes: Tensor, image: Tensor, size: int, subdivide: int = 1) -> Tensor:
        """(N, 4) boxes of (N,) images -> (N, C, size, size), channels last.

        Each bin is the mean of `subdivide` x `subdivide` finer bins.
        """
        level = (area(boxes).sqrt() / self._finest_roi + 1e-6).log2().floor().clamp(0, len(self._maps) - 1)
        return self._pooled(boxes, image, level.long(), size, subdivide)

    def _laid_out(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return [level.float().contiguous() for level in maps]

    def _pooled(self, boxes: Tensor, image: Tensor, level: Tensor, size: int, subdivide: int) -> Tensor:
        pool = self._onnx if torch.compiler.is_exporting() else self._torchvision
        pooled = pool(boxes, image, level, size * subdivide)
        pooled = F.avg_pool2d(pooled, subdivide) if subdivide > 1 else pooled
        return pooled.contiguous(memory_format=torch.channels_last)

    def _torchvision(self, boxes: Tensor, image: Tensor, level: Tensor, size: int) -> Tensor:
        # Every level sees every RoI, but those of other levels are emptied: no samples, zero output.
        pooled: Any = 0
        for index, (features, stride) in enumerate(zip(self._maps, self._strides, strict=True)):
            rois = torch.cat([image[:, None].to(boxes.dtype), boxes * (level == index)[:, None]], 1)
            pooled = pooled + roi_align(features, rois, size, stride)
        return pooled

    def _onnx(self, boxes: Tensor, image: Tensor, level: Tensor, size: int) -> Tensor:
        from gloam.model.ops import onnx_forms

        return onnx_forms.pool(self._maps, self._strides, boxes, level, size)


type PoolerMaker = Callable[[Sequence[Tensor], Sequence[int], float], RoiPooler]
