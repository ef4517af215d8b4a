"""Saved detections, and any detector's classes, in the terms of a data set."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from gloam.data.classes import match_classes
from gloam.data.coco import fields
from gloam.data.dataset import NO_CLASS, Dataset, Id, Sample
from gloam.evaluation.matching import RUNNER_UP, Coverage, Results
from gloam.support import rle
from gloam.support.console import log, some_of
from gloam.support.errors import GloamError
from gloam.support.files import read_json

_SIDES = ("width", "height")
_NAME_THEM = "To match by names, put the list under 'annotations', beside COCO's 'images' and 'categories'."


def shared_classes(
    known: Sequence[str], dataset: Dataset, mapping: Mapping[str, str] | None = None
) -> dict[int, int]:
    """A detector's label -> the data set's: by name, or as the user's `mapping` of names says."""
    pairs = match_classes(known, dataset.classes)
    for ours, theirs in (mapping or {}).items():
        pairs[_label_of(ours, known, "the detector")] = _label_of(theirs, dataset.classes, dataset.source)
    if not pairs:
        raise GloamError(
            f"The detector's classes ({some_of(known)}) match none of {dataset.source} "
            f"({some_of(dataset.classes)}). Pair them with --map, or use another model."
        )
    renamed = [
        f"{known[a]} as {dataset.classes[b]}" for a, b in pairs.items() if known[a] != dataset.classes[b]
    ]
    if renamed:
        log.info("Scoring %s", some_of(renamed, 100))
    if unmatched := [name for label, name in enumerate(known) if label not in pairs]:
        log.info("Not in the labels, so not scored: %s", some_of(unmatched, 100))
    return pairs


def _label_of(name: str, classes: Sequence[str], owner: object) -> int:
    if not (found := match_classes([name], classes)):
        raise GloamError(
            f"--map names '{name}', which is no class of {owner}. Choose from {some_of(classes, 30)}."
        )
    return found[0]


def from_file(
    path: Path, split: Dataset, whole: Dataset, mapping: Mapping[str, str] | None = None
) -> tuple[Results, list[int], list[Coverage]]:
    """Results for each image of `split`, the labels that the detector knows, and each image's coverage.

    A plain list uses the labels' own ids. A data set has its own, and is matched by names.
    """
    content = read_json(path)
    categories: dict[Id, int] | None = None
    if isinstance(content, list):
        entries = content
        if mapping:
            raise GloamError(f"{path} has no class names for --map to act on. Add 'categories' and 'images'.")
        owners, categories = _own_ids(path, entries, split, whole)
    elif fields.is_data_set(content):
        entries = content["annotations"]
        names = fields.category_names(path, content)
        distinct = list(dict.fromkeys(names.values()))
        pairs = {distinct[ours]: theirs for ours, theirs in shared_classes(distinct, whole, mapping).items()}
        categories = {key: pairs.get(name, NO_CLASS) for key, name in names.items()}
        owners = _match_images(path, content["images"], split, whole)
    else:
        raise GloamError(
            f"{path} holds no detections. Give gloam's detections.json or a list of COCO results."
        )

    results: dict[int, list[dict[str, Any]]] = {id(sample): [] for sample in split.samples}
    position = 0
    with fields.reading(path, lambda: f"detection number {position}"):
        for position, entry in enumerate(entries, 1):  # noqa: B007
            image, category = fields.identifier(entry["image_id"]), fields.identifier(entry["category_id"])
            if image not in owners and entries is content:
                raise ValueError(f"its image_id {image} is not in {whole.source}")
            if (sample := owners.get(image)) is None or id(sample) not in results:
                continue
            label = (categories or sample.categories).get(category)
            if label is None:
                raise ValueError(f"its category_id {category} is not among the categories")
            if label != NO_CLASS:
                results[id(sample)].append(_record(entry, sample, label))
    if entries is content and entries and not any(results.values()):
        raise GloamError(f"{path} has detections only in other splits' images. Choose another --split.")
    known = range(len(whole.classes)) if categories is None else set(categories.values()) - {NO_CLASS}
    if entries is content:
        coverage = [Coverage.SEARCHED if records else Coverage.SILENT for records in results.values()]
    else:
        listed = set(map(id, owners.values()))
        coverage = [Coverage.SEARCHED if key in listed else Coverage.ABSENT for key in results]
    return list(results.values()), sorted(known), coverage


def _own_ids(
    path: Path, entries: list[Any], split: Dataset, whole: Dataset
) -> tuple[dict[Id, Sample], dict[Id, int] | None]:
    """The image that each id of a plain list stands for and, unless each sample says, the label."""
    if whole.format == "VOC":
        raise GloamError(f"{path} is a plain list, and VOC labels have no ids for it to use. {_NAME_THEM}")
    is_yolo = whole.format == "YOLO"  # whose tools take the stem of an image's name for its id

    def by_id(samples: Sequence[Sample]) -> dict[Id, Sample]:
        return {fields.identifier(sample.path.stem) if is_yolo else sample.id: sample for sample in samples}

    if len(scored := by_id(split.samples)) < len(split.samples):
        raise GloamError(
            f"Images of {whole.source} share ids, so {path} is ambiguous. Score one --split. {_NAME_THEM}"
        )
    return by_id(whole.samples) | scored, _yolo_categories(path, entries, whole) if is_yolo else None


def _yolo_categories(path: Path, entries: list[Any], dataset: Dataset) -> dict[Id, int]:
    """Some tools write YOLO's class numbers, and others one more."""
    with fields.reading(path, "a detection"):
        used = {fields.identifier(entry["category_id"]) for entry in entries}
    own = dataset.samples[0].categories
    from_one: dict[Id, int] = {int(key) + 1: label for key, label in own.items()}
    if used and used <= own.keys() & from_one.keys():
        raise GloamError(f"{path} does not show whether its category ids count from 0 or 1. {_NAME_THEM}")
    return from_one if used <= from_one.keys() else dict(own)


def _record(entry: dict[str, Any], sample: Sample, label: int) -> dict[str, Any]:
    record: dict[str, Any] = {"score": fields.number(entry["score"]), "category_id": label + 1}
    mask = None
    if "segmentation" in entry:
        size = sample.width, sample.height
        mask = fields.segmentation(entry["segmentation"], *size)
        record["segmentation"] = rle.from_coco(mask, *size) if mask else rle.empty(*size)
    box_from_mask = mask and not entry.get("bbox")
    record["bbox"] = rle.bounds(record["segmentation"]) if box_from_mask else fields.bbox(entry["bbox"])
    return record | {RUNNER_UP: True} if entry.get(RUNNER_UP) else record


def _match_images(path: Path, images: list[Any], split: Dataset, whole: Dataset) -> dict[Id, Sample]:
    """The file's image id -> sample. Among equal file names, the longest shared tail of folders decides."""
    by_name = defaultdict(list)
    for sample in whole.samples:
        by_name[PurePosixPath(sample.name).name].append(sample)
    wanted = {id(sample) for sample in split.samples}

    claims = defaultdict(list)  # id(sample) -> (shared tail, image id, stated size)
    for position, image in enumerate(images, 1):
        with fields.reading(path, f"image number {position}"):
            given = PurePosixPath(image["file_name"].replace("\\", "/"))
            routes = [
                given.parts,
                (path.absolute().parent / image["path"]).resolve().parts if image.get("path") else (),
            ]
            key, size = (
                fields.identifier(image["id"]),
                [fields.number(image.get(side) or 0) for side in _SIDES],
            )
        rivals = by_name[given.name]
        tails = [_likeness(routes, sample) for sample in rivals]
        closest = [
            one for one, tail in zip(rivals, tails, strict=True) if tail == max(tails) and id(one) in wanted
        ]
        if len(closest) > 1:
            raise _ambiguous(path, given.name)
        if closest:
            claims[id(closest[0])].append((max(tails), key, size))

    owners: dict[Id, Sample] = {}
    for sample in split.samples:
        if ranked := sorted(claims[id(sample)], key=lambda claim: -claim[0]):
            tail, key, size = ranked[0]
            if key in owners or any(other == tail for other, _, _ in ranked[1:]):
                raise _ambiguous(path, sample.name)
            if all(size) and size != [sample.width, sample.height]:
                raise GloamError(
                    f"{path} has {sample.name} at {size[0]:g}x{size[1]:g}, but the labelled image is "
                    f"{sample.width}x{sample.height}. Detect in the labelled images."
                )
            owners[key] = sample
    absent = [sample.name for sample in split.samples if not claims[id(sample)]]
    if not owners:
        raise GloamError(
            f"{path} has none of this split's images, such as {absent[0]}. Choose another --split."
        )
    if absent:
        log.warning(
            "%s lacks %d images, whose objects count as missed: %s", path, len(absent), some_of(absent)
        )
    return owners


def _ambiguous(path: Path, name: str) -> GloamError:
    return GloamError(
        f"{path} does not tell apart the images named {name}. Put their folders in 'file_name'."
    )


def _likeness(routes: Sequence[Sequence[str]], sample: Sample) -> int:
    own_routes = (sample.path.absolute().parts, sample.path.resolve().parts)
    return max(_shared_tail(route, own) for route in routes for own in own_routes)


def _shared_tail(first: Sequence[str], second: Sequence[str]) -> int:
    equal = [a == b for a, b in zip(reversed(first), reversed(second), strict=False)]
    return [*equal, False].index(False)
