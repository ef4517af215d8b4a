"""What the box and mask stages see of a RoI."""

from collections.abc import Sequence

from torch import Tensor

from gloam.model.ops.roi_align import PoolerMaker
from gloam.model.semantic import FUSION_LEVEL

_SEMANTIC_BINS = 14


class RoiFeatures:
    """The pyramid level that suits a RoI's size, plus the semantic embedding under it."""

    def __init__(
        self,
        levels: Sequence[Tensor],
        strides: Sequence[int],
        finest_roi: float,
        semantic: Tensor | None,
        pooler: PoolerMaker,
    ) -> None:
        # The coarsest level serves only the proposals and the semantic branch.
        self._pyramid = pooler(levels[:-1], strides[:-1], finest_roi)
        self._semantic = None if semantic is None else pooler([semantic], [strides[FUSION_LEVEL]], finest_roi)

    def __call__(self, boxes: Tensor, image: Tensor, size: int) -> Tensor:
        """(N, 4) boxes of (N,) images -> (N, C, size, size)"""
        pooled = self._pyramid(boxes, image, size)
        if self._semantic is None:
            return pooled
        return pooled.add_(self._semantic(boxes, image, size, subdivide=_SEMANTIC_BINS // size))
