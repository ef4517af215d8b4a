"""Box geometry, and the coding of one box relative to another."""

import math

import torch
from torch import Tensor

Stds = tuple[float, float, float, float]

_LARGEST_LOG_RATIO = math.log(1000 / 16)
_TINY = 1e-6


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection(first: Tensor, second: Tensor) -> Tensor:
    """(..., M, 4) and (..., N, 4) -> (..., M, N)"""
    ax1, ay1, ax2, ay2 = first[..., None, :].unbind(-1)
    bx1, by1, bx2, by2 = (edge.contiguous() for edge in second[..., None, :, :].unbind(-1))
    width = torch.minimum(ax2, bx2).sub_(torch.maximum(ax1, bx1)).clamp_(min=0)
    height = torch.minimum(ay2, by2).sub_(torch.maximum(ay1, by1)).clamp_(min=0)
    return width.mul_(height)


def iou(first: Tensor, second: Tensor) -> Tensor:
    """(..., M, 4) and (..., N, 4) -> (..., M, N)"""
    shared = intersection(first, second)
    union = (area(first)[..., :, None] + area(second)[..., None, :]).sub_(shared)
    return shared.div_(union.clamp_(min=_TINY))


def paired_overlaps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """(..., 4) each -> the IoU and the generalised IoU of each pair, (...) each. Both have gradients."""
    least, most = torch.minimum(first, second), torch.maximum(first, second)
    inner, outer = (least[..., 2:] - most[..., :2]).clamp(min=0), most[..., 2:] - least[..., :2]
    shared, hull = inner[..., 0] * inner[..., 1], (outer[..., 0] * outer[..., 1]).clamp(min=_TINY)
    union = (area(first) + area(second) - shared).clamp(min=_TINY)
    return shared / union, shared / union + union / hull - 1


def encode(boxes: Tensor, goals: Tensor, stds: Stds) -> Tensor:
    """The deltas (..., 4) that move `boxes` onto `goals`. Finite for empty boxes, such as padding."""
    centre, size = _centre_and_size(boxes)
    goal_centre, goal_size = _centre_and_size(goals)
    size = size.clamp(min=_TINY)
    deltas = torch.cat([(goal_centre - centre) / size, (goal_size.clamp(min=_TINY) / size).log()], -1)
    return _scaled(deltas, [1 / std for std in stds])


def move(boxes: Tensor, deltas: Tensor, stds: Stds) -> Tensor:
    """The inverse of `encode`."""
    centre, size = _centre_and_size(boxes)
    shift, log_ratio = _scaled(deltas, list(stds)).split(2, -1)
    centre = centre + size * shift
    half = size * log_ratio.clamp(-_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO).exp() / 2
    return torch.cat([centre - half, centre + half], -1)


def decode(boxes: Tensor, deltas: Tensor, stds: Stds, image_sizes: Tensor) -> Tensor:
    """(B, R, 4) boxes moved by their deltas, then clipped to each image's (B, 2) width and height."""
    # A diverged model must still hand RoIAlign finite boxes; its loss is what reports the fault.
    return move(boxes, deltas, stds).nan_to_num().clamp(min=0).minimum(image_sizes.repeat(1, 2)[:, None])


def _centre_and_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    low, high = boxes.split(2, -1)
    return (low + high) / 2, high - low


def _scaled(deltas: Tensor, factors: list[float]) -> Tensor:
    # Python numbers, since making a tensor of them would copy from the host on every call.
    return torch.stack([delta * factor for delta, factor in zip(deltas.unbind(-1), factors, strict=True)], -1)
