"""Writing labels and detections as COCO data sets."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from gloam.data.coco.layout import GENERATOR
from gloam.data.dataset import UNSPLIT, Dataset, Id, Instance, Sample
from gloam.support import rle
from gloam.support.files import replacing

Record = dict[str, Any]


def write(dataset: Dataset, folder: Path) -> Iterator[tuple[int, str]]:
    """COCO's own layout, with whole numbers for ids and masks only where there are some."""
    categories, image_ids = _category_ids(dataset), _unique_ids(dataset)
    if not all(isinstance(key, int) for key in categories):
        categories = range(1, len(categories) + 1)
    if not all(isinstance(key, int) for key in image_ids):
        image_ids = range(1, len(image_ids) + 1)
    for split in dict.fromkeys(sample.split for sample in dataset.samples):
        file = folder / "annotations" / f"instances_{split or UNSPLIT}.json"
        with _writing(file, zip(categories, dataset.classes, strict=True)) as add:
            for sample, image_id in zip(dataset.samples, image_ids, strict=True):
                if sample.split == split:
                    entry = {
                        "id": image_id,
                        "file_name": sample.name,
                        "width": sample.width,
                        "height": sample.height,
                    }
                    add(
                        entry | _extras(sample),
                        [_annotation(one, sample, categories) for one in sample.instances],
                    )
    difficult = sum(instance.difficult for sample in dataset.samples for instance in sample.instances)
    yield (
        difficult,
        "'difficult' objects are marked iscrowd, for other tools to ignore; gloam reads them as before",
    )


def write_labels(dataset: Dataset, path: Path) -> None:
    """One file, with the source's ids where they are unique, and an RLE mask, if empty, for every object."""
    categories = _category_ids(dataset)
    annotation_ids = iter(
        _unique([instance.id for sample in dataset.samples for instance in sample.instances])
    )
    with _writing(path, zip(categories, dataset.classes, strict=True)) as add:
        for sample, image_id in zip(dataset.samples, _unique_ids(dataset), strict=True):
            empty = rle.empty(sample.width, sample.height)
            annotations = [
                _annotation(instance, sample, categories)
                | {"id": next(annotation_ids), "segmentation": sample.mask_of(instance) or empty}
                | {"model_labelled_mask": instance.model_labelled}
                for instance in sample.instances
            ]
            add(sample_entry(sample, path) | {"id": image_id} | _extras(sample), annotations)


@contextmanager
def writing_detections(
    path: Path, categories: Iterable[tuple[int, str]], info: Record | None = None
) -> Iterator[Callable[[Record, list[Record]], None]]:
    """Yields a function that takes an image's entry, with its `id`, and its `Detections.to_coco()`."""
    with _writing(path, categories, info) as add:
        yield lambda image, records: add(
            image,
            [
                record | {"area": round(record["bbox"][2] * record["bbox"][3], 3), "iscrowd": 0}
                for record in records
            ],
        )


def write_detections(
    path: Path, dataset: Dataset, labels: Iterable[int], results: Sequence[list[Record]]
) -> None:
    with writing_detections(path, [(label + 1, dataset.classes[label]) for label in sorted(labels)]) as add:
        for sample, image_id, records in zip(dataset.samples, _unique_ids(dataset), results, strict=True):
            add(sample_entry(sample, path) | {"id": image_id}, records)


def image_entry(image: Path, name: str, width: int, height: int, file: Path) -> Record:
    """`path` leads from `file` to the image, wherever the two are."""
    try:
        route = os.path.relpath(image.resolve(), file.parent.resolve())
    except ValueError:  # another drive
        route = str(image.resolve())
    return {"file_name": name, "width": width, "height": height, "path": Path(route).as_posix()}


def sample_entry(sample: Sample, file: Path) -> Record:
    entry = {"id": sample.id} | image_entry(sample.path, sample.name, sample.width, sample.height, file)
    return entry | {"frame": sample.frame, "sequence": sample.video.sequence} if sample.video else entry


def _extras(sample: Sample) -> Record:
    return {
        key: value
        for key, value in (("split", sample.split), ("conditions", dict(sample.conditions)))
        if value
    }


def _annotation(instance: Instance, sample: Sample, categories: Sequence[Id | None]) -> Record:
    extras = {"difficult": int(instance.difficult), "model_labelled_mask": instance.model_labelled}
    return {
        "category_id": categories[instance.label],
        "bbox": instance.xywh,
        "area": instance.scored_area,
        "iscrowd": int(instance.ignored),
        "segmentation": instance.mask if isinstance(instance.mask, list) else sample.mask_of(instance) or [],
        **{key: value for key, value in extras.items() if value},
    }


def _category_ids(dataset: Dataset) -> Sequence[Id | None]:
    tables = {id(sample.categories): sample.categories for sample in dataset.samples}
    source_ids = {label: key for table in tables.values() for key, label in table.items()}
    return _unique([source_ids.get(label) for label in range(len(dataset.classes))])


def _unique_ids(dataset: Dataset) -> Sequence[Id | None]:
    return _unique([sample.id for sample in dataset.samples])


def _unique(ids: Sequence[Id | None]) -> Sequence[Id | None]:
    return ids if None not in ids and len(set(ids)) == len(ids) else range(1, len(ids) + 1)


@contextmanager
def _writing(
    path: Path, categories: Iterable[tuple[Id | None, str]], info: Record | None = None
) -> Iterator[Callable[[Record, list[Record]], None]]:
    """Yields a function that adds an image and its annotations. Nothing is held in memory."""
    head = {
        "info": {"generator": GENERATOR} | (info or {}),
        "categories": [{"id": key, "name": name} for key, name in categories],
    }
    image_numbers, annotation_numbers = count(1), count(1)
    with (
        replacing(path) as scratch,
        scratch.open("w") as file,
        tempfile.TemporaryFile("w+", dir=path.parent) as annotations,
    ):

        def add(image: Record, records: list[Record]) -> None:
            file.write(", " * (next(image_numbers) > 1) + json.dumps(image, allow_nan=False))
            for record, number in zip(records, annotation_numbers, strict=False):
                entry = {"id": number, "image_id": image["id"], **record}
                annotations.write(", " * (number > 1) + json.dumps(entry, allow_nan=False))

        file.write(json.dumps(head)[:-1] + ', "images": [')
        yield add
        file.write('], "annotations": [')
        annotations.seek(0)
        shutil.copyfileobj(annotations, file)
        file.write("]}\n")
