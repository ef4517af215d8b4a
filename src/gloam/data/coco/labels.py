"""Reading COCO labels, with or without masks."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from gloam import rle
from gloam.console import progress, some_of
from gloam.data.coco import fields
from gloam.data.coco.layout import annotation_files, image_folders, split_in, split_of
from gloam.data.dataset import Dataset, Id, Instance, Sample
from gloam.errors import GloamError
from gloam.media.images import read_header
from gloam.media.orientation import Header, upright_box, upright_pixels


def read(path: Path, need_images: bool) -> Dataset | None:
    """None if `path` is a folder without COCO files."""
    files = annotation_files(path)
    if not files:
        return None
    classes: dict[str, int] = {}  # by name, since each split's file may number them its own way
    samples = []
    for file, content in files.items():
        names = fields.category_names(file, content)
        categories = {key: classes.setdefault(name, len(classes)) for key, name in names.items()}
        samples += _read_file(file, content, categories, need_images)
    return Dataset(path, tuple(classes), tuple(samples))


def _read_file(
    file: Path, content: dict[str, Any], categories: Mapping[Id, int], need_images: bool
) -> list[Sample]:
    annotations = defaultdict(list)
    for position, annotation in enumerate(content["annotations"], 1):
        with fields.reading(file, f"annotation number {position}"):
            annotations[fields.identifier(annotation["image_id"])].append((position, annotation))

    folders, file_split = image_folders(file), split_of(file)
    samples: dict[Id, Sample] = {}
    for position, image in enumerate(progress(content["images"], f"Reading {file.name}"), 1):
        with fields.reading(file, f"image number {position}"):
            key, name = fields.identifier(image["id"]), image["file_name"].replace("\\", "/")
            if key in samples:
                raise ValueError(f"its id {key} is also that of {samples[key].name}")
            path = _find_image(file, name, image.get("path"), folders)
            if path is None and need_images:
                raise GloamError(
                    f"{file} lists the image {name}, which is not in {some_of(folders)}. "
                    "Put the images beside the file, or in images/ next to it."
                )
            header = _label_frame(file, image, path)
            split = split_in(str(image["split"])) if image.get("split") else file_split
            if image.get("split") and split is None:
                raise ValueError(f"its split '{image['split']}' is not train, val or test")
            conditions = {column: str(value) for column, value in (image.get("conditions") or {}).items()}
        instances = []
        for number, annotation in annotations.pop(key, ()):
            with fields.reading(file, f"annotation number {number} (of {name})"):
                instances.append(_instance(annotation, categories, header))
        size = header.width, header.height
        path = path or folders[0] / name
        samples[key] = Sample(path, name, key, *size, tuple(instances), categories, split, conditions)
    if annotations:
        raise GloamError(
            f"{file} has annotations for image ids that are not among its images: "
            f"{some_of(list(annotations))}. Add the images, or remove those annotations."
        )
    return list(samples.values())


def _find_image(file: Path, name: str, written_path: Any, folders: list[Path]) -> Path | None:
    places = [folder / name for folder in folders]
    if isinstance(written_path, str):
        places.insert(0, file.parent / written_path)
    return next((place for place in places if place.is_file()), None)


def _label_frame(file: Path, image: dict[str, Any], path: Path | None) -> Header:
    """The upright size, and the EXIF turn that the labels still need.

    Labels are taken to be upright, unless the stated size fits only the stored pixels.
    """
    if path is None:
        return Header(int(fields.number(image["width"])), int(fields.number(image["height"])), 1)
    header = read_header(path)
    stated = tuple(int(fields.number(image.get(side) or 0)) for side in ("width", "height"))
    if not all(stated) or stated == (header.width, header.height):
        return header._replace(orientation=1)
    if header.orientation >= 5 and stated == (header.height, header.width):
        return header
    raise GloamError(
        f"{file} says that {path} is {stated[0]}x{stated[1]}, but it is {header.width}x{header.height}, so "
        "its boxes would not fit. Use the image that was labelled, or correct the size and the boxes."
    )


def _instance(annotation: dict[str, Any], categories: Mapping[Id, int], header: Header) -> Instance:
    category = fields.identifier(annotation["category_id"])
    if category not in categories:
        raise ValueError(f"its category_id {category} is not among the categories")
    size = (header.height, header.width) if header.orientation >= 5 else (header.width, header.height)
    mask = fields.segmentation(annotation.get("segmentation"), *size)
    if mask and not annotation.get("bbox"):
        left, top, width, height = rle.bounds(rle.from_coco(mask, *size))
    else:
        left, top, width, height = fields.bbox(annotation["bbox"])
    instance = Instance(
        box=upright_box((left, top, left + width, top + height), header),
        label=categories[category],
        crowd=bool(fields.number(annotation.get("iscrowd") or 0)),
        mask=mask,
        model_labelled=annotation.get("model_labelled_mask") is True or "score" in annotation,
        area=None if annotation.get("area") is None else fields.number(annotation["area"]),
        id=None if annotation.get("id") is None else fields.identifier(annotation["id"]),
    )
    if mask is None or header.orientation == 1:
        return instance
    bitmap = upright_pixels(rle.decode(rle.from_coco(mask, *size)), header.orientation)
    return replace(instance, mask=rle.encode(bitmap > 0, 0, 0, header.width, header.height))
