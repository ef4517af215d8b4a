"""From labelled images to the padded batches that the model trains on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gloam.detectors.batching import stack
from gloam.model.config import ModelConfig
from gloam.model.htc import HTC
from gloam.model.structures import UNLABELLED, Images, Targets
from gloam.training.examples import Example, Mask
from gloam.training.views import View


class PaddedSize(NamedTuple):
    """What every part of a batch is padded to, so that each computes what it would in the whole."""

    height: int = 0
    width: int = 0
    objects: int = 0

    @classmethod
    def for_batch(cls, views: Sequence[View], config: ModelConfig) -> PaddedSize:
        widths, heights = zip(*(view.size(config) for view in views), strict=True)
        return cls(max(heights), max(widths), max(view.most_objects for view in views))


class Part(NamedTuple):
    """Consecutive images of a batch."""

    images: Images
    targets: Targets
    first: int
    batch: int  # the size of the whole
    counts: bool = True  # or it only stands in, for a process that a short batch leaves without images
    uncropped: Sequence[np.ndarray | None] = ()  # for each image, the picture that it was cut from
    teacher_frozen: Tensor | None = None  # the teacher's `Images.frozen`, if it was cached


_SNUG = PaddedSize()


def collate(examples: Sequence[Example], model: HTC, padded_to: PaddedSize = _SNUG) -> tuple[Images, Targets]:
    images = stack([example.picture for example in examples], (padded_to.height, padded_to.width))
    count, _, height, width = images.pixels.shape
    most_objects = max(1, padded_to.objects, *(len(example.boxes) for example in examples))
    most_crowds = max(1, *(len(example.crowds) for example in examples))
    shapes = [mask.bitmap.shape for example in examples for mask in example.masks if mask]
    stride = model.semantic_stride

    boxes = np.zeros((count, most_objects, 4), np.float32)
    labels = np.zeros((count, most_objects), np.int64)
    valid = np.zeros((count, most_objects), bool)
    crowds = np.zeros((count, most_crowds, 4), np.float32)
    mask_index = np.full((count, most_objects), UNLABELLED, np.int64)
    # With a margin, or RoIAlign would repeat the largest bitmap's edge, and only that one's.
    masks = np.zeros((max(1, len(shapes)), *(np.max([(0, 0), *shapes], 0) + 2)), np.uint8)
    frames = np.ones((len(masks), 4), np.float32)
    semantic = np.full((count, height // stride, width // stride), UNLABELLED, np.int64)
    row = 0
    for index, example in enumerate(examples):
        objects = slice(len(example.boxes))
        boxes[index, objects], labels[index, objects], valid[index, objects] = (
            example.boxes,
            example.labels,
            True,
        )
        crowds[index, : len(example.crowds)] = example.crowds
        for column, mask in enumerate(example.masks):
            if mask is not None:
                masks[row, : mask.bitmap.shape[0], : mask.bitmap.shape[1]] = mask.bitmap
                mask_index[index, column], frames[row] = row, mask.frame
                row += 1
        classes = semantic_map(example, stride, background=len(model.classes))
        semantic[index, : classes.shape[0], : classes.shape[1]] = classes
    arrays = [boxes, labels, valid, crowds, mask_index, masks, frames, semantic]
    if any(example.labelled for example in examples):
        every = range(len(model.classes))
        arrays.append(np.array([np.isin(every, [*(example.labelled or every)]) for example in examples]))
    return images, Targets(*map(torch.from_numpy, arrays))


def semantic_map(example: Example, stride: int, background: int) -> np.ndarray:
    """The class at every `stride`-th pixel. Inside a box with no mask, it is unknown."""
    classes = np.full(example.picture[::stride, ::stride].shape[:2], background, np.int64)

    objects = list(zip(example.boxes, example.masks, example.labels, strict=True))
    for box in (*(box for box, mask, _ in objects if mask is None), *example.crowds):
        left, top, right, bottom = np.ceil(np.maximum(box - 0.5, 0) / stride).astype(int)
        classes[top:bottom, left:right] = UNLABELLED
    masked = [(_sampled(mask, classes.shape, stride), label) for _, mask, label in objects if mask]
    # Where masks overlap, the smaller object is usually the one in front.
    for covered, label in sorted(masked, key=lambda pair: -pair[0].sum()):
        classes[covered] = label
    return classes


def _sampled(mask: Mask, shape: tuple[int, ...], stride: int) -> np.ndarray:
    """`shape` bool: the mask at every `stride`-th pixel of its picture."""
    left, top, across, down = mask.frame
    rows, columns = (
        np.floor((np.arange(count) * stride + 0.5 - start) * zoom).astype(int)
        for count, start, zoom in ((shape[0], top, down), (shape[1], left, across))
    )
    inside = [(at >= 0) & (at < side) for at, side in zip((rows, columns), mask.bitmap.shape, strict=True)]
    values = mask.bitmap.take(rows, 0, mode="clip").take(columns, 1, mode="clip")
    return (values > 0) & inside[0][:, None] & inside[1]
