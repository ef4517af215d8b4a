"""Shapes as VOC, LabelMe and CVAT hold them: with a class's name, on the pixels that the tool showed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gloam.data.dataset import Dataset, Id, Instance, Sample
from gloam.data.entries import reading
from gloam.data.geometry import Outline, bounds, check_outline, fills
from gloam.data.problems import Kind, Problems
from gloam.data.sizes import stored_size, upright
from gloam.detections import MaskPatch
from gloam.media.orientation import Box, Header
from gloam.support import rle
from gloam.support.console import some_of


class Shape(NamedTuple):
    name: str
    box: Box | None  # None for a bitmap
    outline: Outline | None = None
    bitmap: Callable[[], MaskPatch] | None = None  # decoded late, since a data set's would fill the memory
    group: Id | None = None  # shared by the parts of one object
    difficult: bool = False
    crowd: bool = False


class Annotation(NamedTuple):
    """What a label file says of one image."""

    image_name: str
    size: tuple[int, int]  # zeros where not stated
    shapes: list[Shape]
    unread: Sequence[str] = ()  # the kind of each shape that marks no object


class Classes:
    """The `listed` names in their order, then the others by the alphabet, joined if only case differs."""

    def __init__(self, listed: Iterable[str], annotations: Iterable[Annotation]) -> None:
        names = list(dict.fromkeys(listed))
        self._labels = {name: label for label, name in enumerate(names)}
        folded = {name.casefold(): label for name, label in reversed(self._labels.items())}
        used = {shape.name for annotation in annotations for shape in annotation.shapes}
        for name in sorted(used - {*names}, key=lambda name: (name.casefold(), name.swapcase())):
            self._labels[name] = folded.setdefault(name.casefold(), len(names))
            names += [name] * (self._labels[name] == len(names))
        self.names = tuple(names)
        self.categories: dict[Id, int] = {label + 1: label for label in range(len(names))}

    def instances(
        self, file: Path, annotation: Annotation, header: Header, problems: Problems
    ) -> tuple[Instance, ...]:
        instances = []
        for parts in _objects(annotation.shapes):
            with (
                problems.guard(Kind.UNREADABLE_LABELS, file),
                reading(file, f"a '{parts[0].name}' of {annotation.image_name}"),
            ):
                instance = _instance(parts, self._labels[parts[0].name], *stored_size(header))
                instances.append(upright(instance, header))
        return tuple(instances)


def name_unread(annotations: Iterable[tuple[Path, Annotation]], problems: Problems) -> None:
    """One finding for the data set, however many files have such shapes."""
    unread = [(file, kind) for file, annotation in annotations for kind in annotation.unread]
    if unread:
        kinds = [f"{count} {kind}" for kind, count in Counter(kind for _, kind in unread).items()]
        files = list(dict.fromkeys(file for file, _ in unread))
        message = (
            f"Leaving out shapes that outline no object ({some_of(kinds)}), in {some_of(files)}. "
            "If they are objects, draw boxes round them."
        )
        problems.add(Kind.UNREAD_SHAPES, files[0], message)


def shapes_of(sample: Sample, classes: Sequence[str]) -> Iterator[Shape]:
    """What `Classes.instances` reads back as the sample's objects."""
    for number, instance in enumerate(sample.instances, 1):
        whole = Shape(
            classes[instance.label], instance.box, difficult=instance.difficult, crowd=instance.crowd
        )
        parts, corners = [], []
        if isinstance(instance.mask, list):
            parts = [whole._replace(box=bounds(outline), outline=outline) for outline in instance.mask]
            corners = [value for outline in instance.mask for value in outline]
        elif mask := sample.mask_of(instance):
            left, top, width, height = map(int, rle.bounds(mask))
            pixels = rle.at(mask, np.arange(top, top + height), np.arange(left, left + width))
            parts = [whole._replace(box=None, bitmap=partial(MaskPatch, pixels > 0, left, top))]
            corners = [left, top, left + width, top + height]
        if not (parts and fills(corners, instance.box, slack=0.01)):
            parts.insert(0, whole)
        yield from (part._replace(group=number if len(parts) > 1 else None) for part in parts)


def losses(dataset: Dataset) -> Iterator[tuple[int, str]]:
    """What `shapes_of` cannot hold."""
    made = (one.model_labelled and bool(one.mask) for sample in dataset.samples for one in sample.instances)
    yield sum(made), "model-labelled masks lose that mark, and would be scored as true ones"


def _objects(shapes: Sequence[Shape]) -> Iterator[list[Shape]]:
    """A group's shapes of one class are one object, unless several are boxes."""
    groups = defaultdict(list)
    for number, shape in enumerate(shapes):
        groups[number if shape.group is None else (shape.name, shape.group)].append(shape)
    for parts in groups.values():
        yield from [parts] if sum(map(_is_box, parts)) < 2 else ([part] for part in parts)


def _is_box(shape: Shape) -> bool:
    return not (shape.outline or shape.bitmap)


def _instance(parts: Sequence[Shape], label: int, width: int, height: int) -> Instance:
    outlines = [part.outline for part in parts if part.outline]
    for outline in outlines:
        check_outline(outline, width, height)
    mask: rle.Segmentation | None = outlines or None
    boxes = [part.box for part in parts if part.box]
    if bitmaps := [_encoded(part.bitmap(), width, height) for part in parts if part.bitmap]:
        boxes += [(x, y, x + across, y + down) for x, y, across, down in map(rle.bounds, bitmaps) if across]
        bitmaps += [rle.from_coco(outlines, width, height)] if outlines else []
        mask = bitmaps[0] if len(bitmaps) == 1 else _united(bitmaps, width, height)
    # A box that is grouped with a mask is the object's own.
    boxes = [part.box for part in parts if part.box and _is_box(part)] or boxes or [(0, 0, 0, 0)]
    return Instance(
        boxes[0] if len(boxes) == 1 else bounds([edge for box in boxes for edge in box]),
        label,
        crowd=any(part.crowd for part in parts),
        mask=mask,
        difficult=any(part.difficult for part in parts),
    )


def _encoded(patch: MaskPatch, width: int, height: int) -> rle.Rle:
    """The part of the patch that lies in the image."""
    left, top = min(max(patch.left, 0), width), min(max(patch.top, 0), height)
    pixels = patch.pixels[max(-patch.top, 0) :, max(-patch.left, 0) :][: height - top, : width - left]
    return rle.encode(pixels, left, top, width, height) if pixels.any() else rle.empty(width, height)


def _united(masks: Sequence[rle.Rle], width: int, height: int) -> rle.Rle:
    return rle.encode(reduce(np.bitwise_or, map(rle.decode, masks)) > 0, 0, 0, width, height)
