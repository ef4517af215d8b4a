"""Reading COCO labels, with or without masks."""

import os
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

from gloam.data.coco import fields
from gloam.data.coco.layout import image_folders, split_of
from gloam.data.dataset import NO_CLASS, Dataset, Id, Instance, Sample, Video, split_in, tails
from gloam.data.problems import Kind, Problems
from gloam.data.sizes import label_frame
from gloam.media.orientation import Header, upright_box, upright_pixels
from gloam.media.video import is_video
from gloam.support import rle
from gloam.support.console import progress, some_of


def read(source: Path, files: Mapping[Path, dict[str, Any]], problems: Problems) -> Dataset:
    """`files` are `annotation_files(source)`."""
    classes: list[str] = []  # by name, since each split's file may number them its own way
    samples = []
    for file, content in files.items():
        samples += _read_file(file, content, _categories(file, content, classes), problems)
    return Dataset(source, tuple(classes), tuple(samples))


def _categories(file: Path, content: dict[str, Any], classes: list[str]) -> dict[Id, int]:
    """The file's category ids -> labels. New names are added to `classes`."""
    names, placeholders = fields.category_names(file, content), _placeholders(content)
    own = dict.fromkeys(name for key, name in names.items() if key not in placeholders)
    labels = {name: label for label, name in enumerate(classes)}
    # Letter case tells classes apart only within a file, as in a set of printed characters.
    respelt = {name.casefold(): label for name, label in labels.items() if name not in own}
    for name in own:
        if name not in labels:
            labels[name] = respelt.pop(name.casefold(), len(classes))
            classes += [name] * (labels[name] == len(classes))
    return {key: NO_CLASS if key in placeholders else labels[name] for key, name in names.items()}


def _placeholders(content: dict[str, Any]) -> set[Id]:
    """Roboflow lists the project itself as a category with no objects, and the classes under it."""
    parents = [category.get("supercategory") for category in content["categories"]]
    roots = {
        fields.identifier(category["id"])
        for category, parent in zip(content["categories"], parents, strict=True)
        if parent == "none" and category["name"] != "none" and category["name"] in parents
    }
    for annotation in content["annotations"] if roots else ():
        with suppress(KeyError, TypeError):  # named when its turn comes
            roots.discard(fields.identifier(annotation["category_id"]))
    return roots


def _read_file(
    file: Path, content: dict[str, Any], categories: Mapping[Id, int], problems: Problems
) -> list[Sample]:
    annotations = defaultdict(list)
    for position, annotation in enumerate(content["annotations"], 1):
        with fields.reading(file, f"annotation number {position}"):
            annotations[fields.identifier(annotation["image_id"])].append((position, annotation))

    folders, file_split = image_folders(file), split_of(file)
    samples: dict[Id, Sample] = {}
    videos: dict[Path, Video] = {}
    for position, image in enumerate(progress(content["images"], f"Reading {file.name}"), 1):
        with fields.reading(file, f"image number {position}"):
            key, name = fields.identifier(image["id"]), image["file_name"].replace("\\", "/")
            if key in samples:
                message = (
                    f"{file}: the id {key} of {name} is also that of {samples[key].name}. Give each its own."
                )
                problems.add(Kind.UNREADABLE_LABELS, file, message)
                continue
            path = _find_image(file, name, image.get("path"), folders)
            stated = tuple(int(fields.number(image.get(side) or 0)) for side in ("width", "height"))
            if path is None:
                problems.add(
                    Kind.MISSING_IMAGE,
                    folders[0] / name,
                    f"{file} lists the image {name}, which is not in {some_of(folders)}. "
                    "Put the images beside the file, or in images/ next to it.",
                )
            video, frame = None, 0
            if path and is_video(path):  # as `gloam masks` and `gloam detect` write a frame
                video = videos.setdefault(path, Video(path, str(image.get("sequence") or path.name)))
                frame = int(image["frame"])
            header = label_frame(file, (stated[0], stated[1]), None if video else path, problems)
            split = split_in(str(image["split"])) if image.get("split") else file_split
            if image.get("split") and split is None:
                raise ValueError(f"its split '{image['split']}' is not train, val or test")
            conditions = {column: str(value) for column, value in (image.get("conditions") or {}).items()}
        instances = []
        for number, annotation in annotations.pop(key, ()):
            with (
                problems.guard(Kind.UNREADABLE_LABELS, file),
                fields.reading(file, f"annotation number {number} (of {name})"),
            ):
                instances.append(_instance(annotation, categories, header))
        size = header.width, header.height
        path = path or folders[0] / name
        samples[key] = Sample(
            path, name, key, *size, tuple(instances), categories, split, conditions, video, frame
        )
    if annotations:
        problems.add(
            Kind.UNREADABLE_LABELS,
            file,
            f"{file} has annotations for image ids that are not among its images: "
            f"{some_of(list(annotations))}. Add the images, or remove those annotations.",
            boxes=sum(map(len, annotations.values())),
        )
    return list(samples.values())


def _find_image(file: Path, name: str, written_path: Any, folders: list[Path]) -> Path | None:
    places = [folder / name for folder in folders]
    if ".." in name.split("/") or PureWindowsPath(name).root:  # perhaps a path on another computer
        places += (folder / tail for tail in tails(name) for folder in folders)
    if isinstance(written_path, str):
        places.insert(0, file.parent / written_path)
    return next((place for place in places if os.path.isfile(place)), None)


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
    difficult = bool(fields.number(annotation.get("difficult") or 0))
    # To CVAT, iscrowd says only that the mask is RLE.
    from_cvat = isinstance(mask, dict) and "occluded" in (annotation.get("attributes") or ())
    instance = Instance(
        box=upright_box((left, top, left + width, top + height), header),
        label=categories[category],
        crowd=bool(fields.number(annotation.get("iscrowd") or 0)) and not (difficult or from_cvat),
        difficult=difficult,
        mask=mask,
        model_labelled=annotation.get("model_labelled_mask") is True or "score" in annotation,
        area=None if annotation.get("area") is None else fields.number(annotation["area"]),
        id=None if annotation.get("id") is None else fields.identifier(annotation["id"]),
    )
    if mask is None or header.orientation == 1:
        return instance
    bitmap = upright_pixels(rle.decode(rle.from_coco(mask, *size)), header.orientation)
    return replace(instance, mask=rle.encode(bitmap > 0, 0, 0, header.width, header.height))
