"""From labelled images to the padded batches that the model trains on."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch

from gloam import rle
from gloam.data.dataset import Sample
from gloam.inference.batching import resize, stack
from gloam.media.images import read_image
from gloam.model.htc import HTC
from gloam.model.structures import UNLABELLED, Images, Targets
from gloam.training.recipe import Recipe


class View(NamedTuple):
    """One image as one epoch shows it."""

    sample: Sample
    flipped: bool


class Example(NamedTuple):
    """A view at the model's input size."""

    picture: np.ndarray  # (h, w, 3)
    boxes: np.ndarray  # (G, 4)
    labels: list[int]
    masks: list[np.ndarray | None]  # (h, w) each
    crowds: np.ndarray  # (K, 4)


def epoch_plan(samples: Sequence[Sample], recipe: Recipe, seed: int, epoch: int) -> list[list[View]]:
    """An epoch's batches. They depend on nothing but the arguments, so a run can resume at any step."""
    random = np.random.default_rng([seed, epoch])
    order = np.concatenate([random.permutation(len(samples)) for _ in range(recipe.repeats(len(samples)))])
    views = [View(samples[index], random.random() < recipe.flip) for index in order]
    # Images of like shape share a batch, which spares padding. The sort is stable, so the shuffle survives.
    views.sort(key=lambda view: round(4 * np.log2(view.sample.width / view.sample.height)))
    batches = [views[start : start + recipe.batch_size] for start in range(0, len(views), recipe.batch_size)]
    return [batches[index] for index in random.permutation(len(batches))]


def mirrored(picture: np.ndarray) -> np.ndarray:
    return cv2.flip(picture, 1)


def load_example(view: View, model: HTC) -> Example:
    sample = view.sample
    picture = resize(read_image(sample.path), model.config)
    height, width = picture.shape[:2]
    visible = [(instance, box) for instance in sample.instances if (box := sample.visible_box(instance))]
    boxes = np.array([box for _, box in visible], np.float32).reshape(-1, 4)
    boxes *= np.array([width / sample.width, height / sample.height] * 2, np.float32)
    crowd = np.array([instance.crowd for instance, _ in visible], bool)
    objects = [instance for instance, _ in visible if not instance.crowd]
    masks = [
        cv2.resize(rle.decode(mask), (width, height), interpolation=cv2.INTER_NEAREST_EXACT) if mask else None
        for mask in map(sample.mask_of, objects)
    ]
    if view.flipped:
        picture = mirrored(picture)
        masks = [None if mask is None else mirrored(mask) for mask in masks]
        boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
    return Example(picture, boxes[~crowd], [instance.label for instance in objects], masks, boxes[crowd])


def collate(examples: Sequence[Example], model: HTC) -> tuple[Images, Targets]:
    images = stack([example.picture for example in examples])
    count, _, height, width = images.pixels.shape
    most_objects = max(1, *(len(example.boxes) for example in examples))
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
