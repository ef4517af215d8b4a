"""Reading COCO labels, with or without masks."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from gloam.data.coco import fields
from gloam.data.coco.layout import annotation_files, written_by_gloam
from gloam.data.dataset import NO_CLASS, Dataset, Id, Instance, Sample, Video, split_in
from gloam.data.entries import rotation
from gloam.data.geometry import turned_box
from gloam.data.locating import Finder, image_folders, split_of
from gloam.data.problems import Kind, Problems
from gloam.data.sizes import label_frame, stored_size, upright
from gloam.data.source import Source
from gloam.media.kinds import is_moving
from gloam.media.orientation import Header
from gloam.media.video import is_video
from gloam.support import rle
from gloam.support.console import progress, some_of
from gloam.support.errors import GloamError


def read(source: Source, problems: Problems) -> Dataset | None:
    if not (files := annotation_files(source, problems)):
        return None
    classes: list[str] = []  # by name, since each split's file may number them its own way
    samples = []
    stand_in = all(map(written_by_gloam, files.values()))
    try:
        for file, content in files.items():
            samples += _read_file(file, content, _categories(file, content, classes), problems)
    except GloamError as error:
        if not stand_in:
            raise
        problems.suspect(source.path, error)
        return None
    return Dataset(source.path, tuple(classes), tuple(samples), stand_in=stand_in)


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

    folders, file_split, finder = image_folders(file), split_of(file), Finder()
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
            route = [file.parent / image["path"]] if isinstance(image.get("path"), str) else []
            path = finder.image(file, name, folders, problems, route)
            stated = tuple(int(fields.number(image.get(side) or 0)) for side in ("width", "height"))
            video, frame = None, 0
            if path and (is_video(path) or ("frame" in image and is_moving(path))):  # as gloam writes a frame
                sequence = str(image.get("sequence") or "")  # 0.2.0 wrote the file's name for none
                video = videos.setdefault(path, Video(path, "" if sequence == path.name else sequence))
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


def _instance(annotation: dict[str, Any], categories: Mapping[Id, int], header: Header) -> Instance:
    category = fields.identifier(annotation["category_id"])
    if category not in categories:
        raise ValueError(f"its category_id {category} is not among the categories")
    size = stored_size(header)
    mask = fields.segmentation(annotation.get("segmentation"), *size)
    if mask and not annotation.get("bbox"):
        left, top, width, height = rle.bounds(rle.from_coco(mask, *size))
    else:
        left, top, width, height = fields.bbox(annotation["bbox"])
    difficult = bool(fields.number(annotation.get("difficult") or 0))
    attributes = annotation["attributes"] if isinstance(annotation.get("attributes"), dict) else {}
    # To CVAT, iscrowd says only that the mask is RLE.
    from_cvat = isinstance(mask, dict) and "occluded" in attributes
    # Where there is a mask, the box is already the bounds of the turned shape.
    degrees = 0 if mask else rotation(attributes.get("rotation"))
    instance = Instance(
        box=turned_box((left, top, left + width, top + height), degrees),
        label=categories[category],
        crowd=bool(fields.number(annotation.get("iscrowd") or 0)) and not (difficult or from_cvat),
        difficult=difficult,
        mask=mask,
        model_labelled=annotation.get("model_labelled_mask") is True or "score" in annotation,
        area=None if annotation.get("area") is None else fields.number(annotation["area"]),
        id=None if annotation.get("id") is None else fields.identifier(annotation["id"]),
    )
    return upright(instance, header)
