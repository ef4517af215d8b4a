"""From labelled images to the padded batches that the model trains on."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch

from gloam import rle
from gloam.inference.batching import stack
from gloam.model.config import ModelConfig
from gloam.model.htc import HTC
from gloam.model.structures import UNLABELLED, Images, Targets
from gloam.training.views import View

_LEAST_VISIBLE = 0.3  # of an object that a tile cuts; a smaller piece is neither object nor background


class Example(NamedTuple):
    """A view at the model's input size."""

    picture: np.ndarray  # (h, w, 3)
    boxes: np.ndarray  # (G, 4)
    labels: list[int]
    masks: list[np.ndarray | None]  # (h, w) each
    crowds: np.ndarray  # (K, 4)


class Room(NamedTuple):
    """What every part of a batch is padded to, so that each computes what it would in the whole."""

    height: int = 0
    width: int = 0
    objects: int = 0

    @classmethod
    def for_batch(cls, views: Sequence[View], config: ModelConfig) -> Room:
        widths, heights = zip(*(view.size(config) for view in views), strict=True)
        return cls(max(heights), max(widths), max(len(view.sample.instances) for view in views))


class Part(NamedTuple):
    """Consecutive images of a batch."""

    images: Images
    targets: Targets
    first: int
    batch: int  # the size of the whole
    counts: bool = True  # or it only stands in, for a process that a short batch leaves without images


_SNUG = Room()


def load_example(view: View, pixels: np.ndarray, config: ModelConfig) -> Example:
    sample, window, picture = view.sample, view.window, view.picture(pixels, config)
    height, width = picture.shape[:2]
    visible = [(instance, box) for instance in sample.instances if (box := sample.visible_box(instance))]
    whole = np.array([box for _, box in visible], np.float32).reshape(-1, 2, 2)  # (G, corner, axis)
    corners = whole.clip(window[:2], window[2:]).astype(np.float32)
    shares = np.diff(corners, axis=1).prod((1, 2)) / np.diff(whole, axis=1).prod((1, 2))
    taught = (shares >= _LEAST_VISIBLE) & ~np.array([instance.ignored for instance, _ in visible], bool)
    zoom = np.array([width / (window.right - window.left), height / (window.bottom - window.top)], np.float32)
    boxes = ((corners - np.array(window[:2], np.float32)) * zoom).reshape(-1, 4)
    if view.flipped:
        boxes[:, [0, 2]] = width - boxes[:, [2, 0]]

    def fitted(mask: rle.Rle) -> np.ndarray:
        bitmap = window.crop(rle.decode(mask))
        return view.turned(cv2.resize(bitmap, (width, height), interpolation=cv2.INTER_NEAREST_EXACT))

    objects = [instance for (instance, _), kept in zip(visible, taught, strict=True) if kept]
    masks = [fitted(mask) if mask else None for mask in map(sample.mask_of, objects)]
    return Example(
        picture, boxes[taught], [instance.label for instance in objects], masks, boxes[~taught & (shares > 0)]
    )


def collate(examples: Sequence[Example], model: HTC, room: Room = _SNUG) -> tuple[Images, Targets]:
    images = stack([example.picture for example in examples], (room.height, room.width))
    count, _, height, width = images.pixels.shape
    most_objects = max(1, room.objects, *(len(example.boxes) for example in examples))
    most_crowds = max(1, *(len(example.crowds) for example in examples))
    mask_count = sum(mask is not None for example in examples for mask in example.masks)
    stride = model.semantic_stride

    boxes = np.zeros((count, most_objects, 4), np.float32)
    labels = np.zeros((count, most_objects), np.int64)
    valid = np.zeros((count, most_objects), bool)
    crowds = np.zeros((count, most_crowds, 4), np.float32)
    mask_index = np.full((count, most_objects), UNLABELLED, np.int64)
    masks = np.zeros((max(1, mask_count), height, width), np.uint8)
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
                masks[row, : mask.shape[0], : mask.shape[1]] = mask
                mask_index[index, column] = row
                row += 1
        classes = semantic_map(example, stride, background=len(model.classes))
        semantic[index, : classes.shape[0], : classes.shape[1]] = classes
    return images, Targets(
        *map(torch.from_numpy, (boxes, labels, valid, crowds, mask_index, masks, semantic))
    )


def semantic_map(example: Example, stride: int, background: int) -> np.ndarray:
    """The class at every `stride`-th pixel. Inside a box with no mask, it is unknown."""
    classes = np.full(example.picture[::stride, ::stride].shape[:2], background, np.int64)
    masked = [
        (mask[::stride, ::stride] > 0, label)
        for mask, label in zip(example.masks, example.labels, strict=True)
        if mask is not None
    ]
    maskless = [box for box, mask in zip(example.boxes, example.masks, strict=True) if mask is None]
    for box in (*maskless, *example.crowds):
        left, top, right, bottom = np.ceil(np.maximum(box - 0.5, 0) / stride).astype(int)
        classes[top:bottom, left:right] = UNLABELLED
    # Where masks overlap, the smaller object is usually the one in front.
    for mask, label in sorted(masked, key=lambda pair: -pair[0].sum()):
        classes[mask] = label
    return classes
