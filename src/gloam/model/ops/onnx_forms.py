"""NMS and RoIAlign as ONNX's own operators.

PyTorch's exporter sees each as one opaque step with a fixed output shape. `TRANSLATIONS` then writes the
ONNX nodes, inside which shapes may depend on values.
"""

from collections.abc import Sequence
from typing import Any

import torch
from onnxscript import opset18 as op
from torch import Tensor

OPSET = 18
_FLOAT, _BOOL = 1, 9  # ONNX's type codes


@torch.library.custom_op("gloam::survivors", mutates_args=())
def survivors(boxes: Tensor, valid: Tensor, threshold: float) -> Tensor:
    """As `nms.survivors`, without groups."""
    raise NotImplementedError


@torch.library.custom_op("gloam::pool", mutates_args=())
def pool(maps: Sequence[Tensor], strides: Sequence[int], boxes: Tensor, level: Tensor, size: int) -> Tensor:
    """(N, 4) boxes of one image, each from the map of its `level` -> (N, C, size, size)"""
    raise NotImplementedError


survivors.register_fake(lambda boxes, valid, threshold: torch.empty_like(valid))
pool.register_fake(
    lambda maps, strides, boxes, level, size: boxes.new_empty(boxes.shape[0], maps[0].shape[1], size, size)
)


def _survivors(boxes: Any, valid: Any, threshold: float) -> Any:
    count = op.Shape(valid, start=1)
    ranks = op.Cast(op.Range(op.Squeeze(count), 0, -1), to=_FLOAT)
    merit = op.Unsqueeze(op.Mul(op.Cast(valid, to=_FLOAT), ranks), [1])  # (sets, one class, N)
    kept = op.NonMaxSuppression(boxes, merit, count, _floats(threshold), _floats(0.5))  # set, class, box
    ones = op.Expand(_floats(1), op.Shape(kept, end=1))
    return op.Cast(op.Squeeze(op.ScatterND(op.Mul(merit, _floats(0)), kept, ones), [1]), to=_BOOL)


def _pool(maps: Sequence[Any], strides: Sequence[int], boxes: Any, level: Any, size: int) -> Any:
    parts, members = [], []
    for index, (features, stride) in enumerate(zip(maps, strides, strict=True)):
        members.append(op.Squeeze(op.NonZero(op.Equal(level, op.Constant(value_int=index))), [0]))
        parts.append(
            op.RoiAlign(
                features,
                op.Gather(boxes, members[-1]),
                op.Mul(members[-1], op.Constant(value_int=0)),
                coordinate_transformation_mode="half_pixel",
                mode="avg",
                output_height=size,
                output_width=size,
                sampling_ratio=0,  # OpenVINO would read its absence as 1
                spatial_scale=1 / stride,
            )
        )
    if len(parts) == 1:
        return parts[0]
    order = op.Concat(*members, axis=0)
    places = op.ScatterElements(order, order, op.Range(0, op.Size(order), 1))
    return op.Gather(op.Concat(*parts, axis=0), places)


def _floats(*values: float) -> Any:
    return op.Constant(value_floats=[float(value) for value in values])


TRANSLATIONS: dict[Any, Any] = {
    torch.ops.gloam.survivors.default: _survivors,
    torch.ops.gloam.pool.default: _pool,
}
