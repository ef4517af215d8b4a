"""From a view of labelled images to one picture and its labels, at the model's input size."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from gloam.data.dataset import Instance
from gloam.detectors.overlaps import area, clip
from gloam.detectors.tiling import Window
from gloam.media.images import read_image
from gloam.media.orientation import Box
from gloam.model.config import ModelConfig
from gloam.support import rle
from gloam.training.views import COLLAGE_OBJECTS, Collage, View
from gloam.weather.challenges import challenged
from gloam.weather.light import retoned

_LEAST_VISIBLE = 0.3  # of an object that a crop cuts; a smaller piece is neither object nor background
_MOST_ZOOM, _MOST_MOSAIC_ZOOM = 1.25, 1.6  # past the size at which an image just covers its place
_MASK_CELLS = 56  # along each side of an object's box, in a collage


class Mask(NamedTuple):
    bitmap: np.ndarray  # (h, w) zeros and ones
    frame: tuple[float, float, float, float] = (0, 0, 1, 1)  # as in `Targets.mask_frames`


class Example(NamedTuple):
    picture: np.ndarray  # (h, w, 3)
    boxes: np.ndarray  # (G, 4)
    labels: list[int]
    masks: list[Mask | None]
    crowds: np.ndarray  # (K, 4)
    labelled: frozenset[int] | None = None  # the classes that were looked for; None: all
    uncropped: np.ndarray | None = None  # the picture that it was cut from


class _Placed(NamedTuple):
    """A sample's objects, where a window of it fills a cell of the picture."""

    objects: list[tuple[Instance, Box]]  # with their boxes in the sample
    boxes: np.ndarray  # (G, 4) cut to the cell
    whole: np.ndarray  # (G, 4) uncut
    crowds: np.ndarray  # (K, 4)


def load_example(view: View, pixels: np.ndarray, config: ModelConfig, flip: float = 0.0) -> Example:
    """`flip` is the chance that a collage mirrors a partner."""
    example = _collage(view, view.collage, pixels, flip) if view.collage else _plain(view, pixels, config)
    example = _cut(example, view.crop) if view.crop else example
    return example._replace(labelled=view.sample.origin.labelled) if view.sample.origin else example


def _plain(view: View, pixels: np.ndarray, config: ModelConfig) -> Example:
    picture = view.picture(pixels, config)
    height, width = picture.shape[:2]
    placed = _place(view, Window(0, 0, width, height))

    def fitted(mask: rle.Rle) -> Mask:
        bitmap = view.window.crop(rle.decode(mask))
        return Mask(view.turned(cv2.resize(bitmap, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)))

    objects = [instance for instance, _ in placed.objects]
    masks = [fitted(mask) if mask else None for mask in map(view.sample.mask_of, objects)]
    return Example(picture, placed.boxes, [instance.label for instance in objects], masks, placed.crowds)


def _cut(example: Example, crop: Window) -> Example:
    limits, origin = np.array(crop, np.float32), np.array(2 * crop[:2], np.float32)
    boxes, crowds = (clip(one, limits) - origin for one in (example.boxes, example.crowds))
    shares = area(boxes) / area(example.boxes)
    taught = shares >= _LEAST_VISIBLE
    return Example(
        crop.crop(example.picture),
        boxes[taught],
        [*itertools.compress(example.labels, taught)],
        [mask and Mask(crop.crop(mask.bitmap)) for mask in itertools.compress(example.masks, taught)],
        np.concatenate([crowds[area(crowds) > 0], boxes[~taught & (shares > 0)]]),
        uncropped=example.picture,
    )


def _collage(view: View, collage: Collage, pixels: np.ndarray, flip: float) -> Example:
    random = np.random.default_rng(collage.seed)
    views = [view, *(View(sample, random.random() < flip) for sample in collage.partners)]
    sources = [pixels, *(read_image(sample.path) for sample in collage.partners)]
    picture = np.empty((collage.height, collage.width, 3), np.result_type(*sources))
    boxes, crowds, labels, masks = [], [], [], []
    for part, source, cell in zip(views, sources, _cells(collage, random), strict=True):
        zoom = (_MOST_MOSAIC_ZOOM if collage.partners else _MOST_ZOOM) ** random.random()
        part = part._replace(tile=_crop(part.window, cell, zoom, random))
        target, crop = cell.crop(picture), part.window.crop(source)
        method = cv2.INTER_AREA if len(target) < len(crop) else cv2.INTER_LINEAR
        target[:] = part.turned(cv2.resize(crop, target.shape[1::-1], interpolation=method))
        placed = _place(part, cell)
        boxes.append(placed.boxes)
        crowds.append(placed.crowds)
        labels += [instance.label for instance, _ in placed.objects]
        masks += [
            _boxed_mask(part, *one, whole) for one, whole in zip(placed.objects, placed.whole, strict=True)
        ]
    picture = retoned(picture, random)
    picture = challenged(picture, *view.weather) if view.weather else picture
    every = np.concatenate(boxes)
    kept, surplus = np.split(random.permutation(len(every)), [COLLAGE_OBJECTS])
    return Example(
        picture,
        every[kept],
        [labels[index] for index in kept],
        [masks[index] for index in kept],
        np.concatenate([*crowds, every[surplus]]),
    )


def _cells(collage: Collage, random: np.random.Generator) -> list[Window]:
    """The whole picture, or four parts that meet near its middle."""

    def spans(length: int) -> Sequence[tuple[int, int]]:
        cut = round(length * random.uniform(0.3, 0.7))
        return [(0, cut), (cut, length)] if collage.partners else [(0, length)]

    rows, columns = spans(collage.height), spans(collage.width)
    return [
        Window(left, top, right, bottom) for (top, bottom), (left, right) in itertools.product(rows, columns)
    ]


def _crop(window: Window, cell: Window, zoom: float, random: np.random.Generator) -> Window:
    """A random part of `window` with the cell's shape, `zoom` times smaller than the largest."""
    room, shape = (np.array([one.right - one.left, one.bottom - one.top]) for one in (window, cell))
    size = np.maximum(np.rint(shape * (room / shape).min() / zoom), 1).astype(int)
    corner = np.array(window[:2]) + random.integers(room - size + 1)
    return Window(*corner.tolist(), *(corner + size).tolist())


def _place(view: View, cell: Window) -> _Placed:
    sample, window = view.sample, view.window
    visible = [(instance, box) for instance in sample.instances if (box := sample.visible_box(instance))]
    whole = np.array([box for _, box in visible], np.float32).reshape(-1, 2, 2)  # (G, corner, axis)
    corners = whole.clip(window[:2], window[2:]).astype(np.float32)
    shares = np.diff(corners, axis=1).prod((1, 2)) / np.diff(whole, axis=1).prod((1, 2))
    taught = (shares >= _LEAST_VISIBLE) & ~np.array([instance.ignored for instance, _ in visible], bool)
    width, height = cell.right - cell.left, cell.bottom - cell.top
    zoom = np.array([width / (window.right - window.left), height / (window.bottom - window.top)], np.float32)

    def moved(corners: np.ndarray) -> np.ndarray:
        boxes = ((corners - np.array(window[:2], np.float32)) * zoom).reshape(-1, 4)
        if view.flipped:
            boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
        return boxes + np.array(cell[:2] * 2, np.float32)

    objects = list(itertools.compress(visible, taught))
    return _Placed(
        objects, moved(corners[taught]), moved(whole[taught]), moved(corners[~taught & (shares > 0)])
    )


def _boxed_mask(view: View, instance: Instance, box: Box, placed: np.ndarray) -> Mask | None:
    """Only what lies in the box, since a card outruns bitmaps of the picture's size for every object."""
    if (mask := view.sample.mask_of(instance)) is None:
        return None
    steps = (np.arange(_MASK_CELLS) + 0.5) / _MASK_CELLS
    columns, rows = ((box[axis] + steps * (box[axis + 2] - box[axis])).astype(int) for axis in (0, 1))
    window, bitmap = view.window, rle.at(mask, rows, columns)
    # What the crop cut off would lie over a neighbour in the mosaic.
    bitmap[(rows < window.top) | (rows >= window.bottom)] = 0
    bitmap[:, (columns < window.left) | (columns >= window.right)] = 0
    left, top, right, bottom = placed.tolist()
    return Mask(view.turned(bitmap), (left, top, _MASK_CELLS / (right - left), _MASK_CELLS / (bottom - top)))
