"""Writing YOLO labels."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml

from gloam.data.dataset import UNSPLIT, Dataset, Instance, Sample, image_folder
from gloam.data.geometry import fills, is_oriented_box
from gloam.media.orientation import Box
from gloam.support.files import write_lines


def write(dataset: Dataset, folder: Path) -> Iterator[tuple[int, str]]:
    objects = [(sample, instance) for sample in dataset.samples for instance in sample.instances]
    # Trainers take a set to be all boxes or all polygons.
    polygons = all(_outline(instance) for _, instance in objects)
    for sample in dataset.samples:
        rows = (_instance_row(instance, sample, polygons) for instance in sample.instances)
        write_lines(folder / "labels" / (sample.split or UNSPLIT) / f"{sample.path.stem}.txt", rows)
    splits = {split: image_folder(split) for split in dataset.splits} or {"train": image_folder(None)}
    if "train" in splits and "val" not in splits:
        count = sum(image_folder(sample.split) == splits["train"] for sample in dataset.samples)
        yield count, "train images are also named as val, for want of any: other tools will score on them"
        splits["val"] = splits["train"]  # trainers insist on both keys
    content = {**splits, "names": dict(enumerate(dataset.classes))}
    (folder / "data.yaml").write_text(yaml.safe_dump(content, allow_unicode=True, sort_keys=False), "utf-8")

    masks = 0 if polygons else sum(instance.mask is not None for _, instance in objects)
    yield masks, "masks are left out, since not every object is one polygon that fills its box"
    yield (
        sum(instance.ignored for _, instance in objects),
        "crowd or 'difficult' objects become ordinary ones",
    )
    clipped = sum(sample.overhang(instance) > 0.01 for sample, instance in objects)
    yield clipped, "boxes are clipped to their image"


def box_row(label: int, box: Box, width: int, height: int) -> str:
    x1, y1, x2, y2 = _fractions(box, width, height)
    return _row(label, [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1])


def _instance_row(instance: Instance, sample: Sample, polygon: bool) -> str:
    if polygon:
        points = _fractions(_outline(instance), sample.width, sample.height)
        # Closing the outline keeps it from being taken for an oriented box, or for a box and a track id.
        doubtful = is_oriented_box(points) or (len(points) == 6 and not {0, 1}.isdisjoint(points[-2:]))
        return _row(instance.label, points + points[:2] * doubtful)
    return box_row(instance.label, instance.box, sample.width, sample.height)


def _outline(instance: Instance) -> list[float]:
    """The mask as one polygon whose bounds give back the box, or else empty."""
    if not isinstance(instance.mask, list) or len(instance.mask) != 1:
        return []
    return instance.mask[0] if fills(instance.mask[0], instance.box) else []


def _fractions(points: Sequence[float], width: int, height: int) -> list[float]:
    return [min(max(value / (height if index % 2 else width), 0), 1) for index, value in enumerate(points)]


def _row(label: int, values: Sequence[float]) -> str:
    return " ".join([str(label), *(f"{value:.7f}" for value in values)])
