"""Writing labels and detections as COCO data sets."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gloam import rle
from gloam.data.coco.layout import GENERATOR
from gloam.data.dataset import Dataset, Id, Sample
from gloam.files import write_json

Record = dict[str, Any]


def write_labels(dataset: Dataset, path: Path) -> None:
    """Keeps the source's ids where they are unique. An object with no mask gets an empty one."""
    samples = dataset.samples
    source_ids = {label: key for sample in samples for key, label in sample.categories.items()}
    category_ids = _unique([source_ids.get(label) for label in range(len(dataset.classes))])
    annotation_ids = iter(_unique([instance.id for sample in samples for instance in sample.instances]))
    images: list[Record] = []
    annotations: list[Record] = []
    for sample, image_id in zip(samples, _unique([sample.id for sample in samples]), strict=True):
        extras = {"split": sample.split, "conditions": dict(sample.conditions)}
        images.append(sample_entry(sample, path) | {"id": image_id} | {k: v for k, v in extras.items() if v})
        annotations += (
            {
                "id": next(annotation_ids),
                "image_id": image_id,
                "category_id": category_ids[instance.label],
                "bbox": instance.xywh,
                "area": instance.scored_area,
                "iscrowd": int(instance.crowd),
                "segmentation": sample.mask_of(instance) or rle.empty(sample.width, sample.height),
                "model_labelled_mask": instance.model_labelled,
            }
            for instance in sample.instances
        )
    _write(path, images, annotations, zip(category_ids, dataset.classes, strict=True))


def write_detections(
    path: Path, categories: Mapping[int, str], found: Sequence[tuple[Record, list[Record]]]
) -> None:
    """`found` pairs each image's entry with its `Detections.to_coco()`."""
    images: list[Record] = []
    annotations: list[Record] = []
    for (image, records), image_id in zip(
        found, _unique([image.get("id") for image, _ in found]), strict=True
    ):
        images.append(image | {"id": image_id})
        for record in records:
            area = round(record["bbox"][2] * record["bbox"][3], 3)
            annotations.append(
                {"id": len(annotations) + 1, "image_id": image_id, **record, "area": area, "iscrowd": 0}
            )
    _write(path, images, annotations, categories.items())


def image_entry(image: Path, name: str, width: int, height: int, file: Path) -> Record:
    """`path` leads from `file` to the image, wherever the two are."""
    try:
        route = os.path.relpath(image.resolve(), file.parent.resolve())
    except ValueError:  # another drive
        route = str(image.resolve())
    return {"file_name": name, "width": width, "height": height, "path": Path(route).as_posix()}


def sample_entry(sample: Sample, file: Path) -> Record:
    return {"id": sample.id} | image_entry(sample.path, sample.name, sample.width, sample.height, file)


def _unique(ids: Sequence[Id | None]) -> Sequence[Id | None]:
    return ids if None not in ids and len(set(ids)) == len(ids) else range(1, len(ids) + 1)


def _write(
    path: Path, images: list[Record], annotations: list[Record], categories: Iterable[tuple[Id | None, str]]
) -> None:
    content = {
        "info": {"generator": GENERATOR},
        "images": images,
        "categories": [{"id": key, "name": name} for key, name in categories],
        "annotations": annotations,
    }
    write_json(path, content)
