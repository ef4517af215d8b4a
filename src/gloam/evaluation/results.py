"""Detections to score, from a model or from a file, in the data set's own classes."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from gloam import rle
from gloam.console import log, progress, some_of
from gloam.data.classes import match_classes
from gloam.data.coco import fields
from gloam.data.dataset import Dataset, Id, Sample
from gloam.errors import GloamError
from gloam.evaluation.scores import Results, has_true_masks
from gloam.files import read_json
from gloam.inference.detector import Detector


def shared_classes(known: Sequence[str], dataset: Dataset) -> dict[int, int]:
    """A detector's label -> the data set's, by name."""
    pairs = match_classes(known, dataset.classes)
    if not pairs:
        raise GloamError(
            f"The detector's classes ({some_of(known)}) match none of {dataset.source} "
            f"({some_of(dataset.classes)}). Rename the labels' classes, or use another model."
        )
    renamed = [
        f"{known[a]} as {dataset.classes[b]}" for a, b in pairs.items() if known[a] != dataset.classes[b]
    ]
    if renamed:
        log.info("Scoring %s", some_of(renamed, 20))
    if unmatched := [name for label, name in enumerate(known) if label not in pairs]:
        log.info("Not in the labels, so not scored: %s", some_of(unmatched, 20))
    return pairs


def from_model(detector: Detector, dataset: Dataset, pairs: dict[int, int]) -> Results:
    config = detector.model.config
    masks = config.mask_heads and any(
        has_true_masks(sample) and any(instance.mask for instance in sample.instances)
        for sample in dataset.samples
    )
    paths = [sample.path for sample in dataset.samples]
    stream = detector.stream(paths, score=config.least_score, masks=masks)
    return [
        [
            record | {"category_id": pairs[label] + 1}
            for record, label in zip(found.to_coco(), found.labels.tolist(), strict=True)
            if label in pairs
        ]
        for found in progress(stream, "Scoring", total=len(paths))
    ]


def from_file(path: Path, split: Dataset, whole: Dataset) -> tuple[Results, list[int]]:
    """Results for each image of `split`, and the labels that the detector knows.

    A plain list uses the labels' own ids. A data set has its own, and is matched by names.
    """
    content = read_json(path)
    categories: dict[Id, int] | None = None
    if isinstance(content, list):
        entries = content
        owners = {sample.id: sample for sample in (*whole.samples, *split.samples)}
    elif fields.is_data_set(content):
        entries = content["annotations"]
        names = fields.category_names(path, content)
        distinct = list(dict.fromkeys(names.values()))
        pairs = {distinct[ours]: theirs for ours, theirs in shared_classes(distinct, whole).items()}
        categories = {key: pairs.get(name, -1) for key, name in names.items()}
        owners = _match_images(path, content["images"], split)
    else:
        raise GloamError(
            f"{path} holds no detections. Give gloam's detections.json or a list of COCO results."
        )

    results: dict[int, list[dict[str, Any]]] = {id(sample): [] for sample in split.samples}
    for position, entry in enumerate(entries, 1):
        with fields.reading(path, f"detection number {position}"):
            image, category = fields.identifier(entry["image_id"]), fields.identifier(entry["category_id"])
            if image not in owners and categories is None:
                raise ValueError(f"its image_id {image} is not in {whole.source}")
            if (sample := owners.get(image)) is None or id(sample) not in results:
                continue
            label = (categories or sample.categories).get(category)
            if label is None:
                raise ValueError(f"its category_id {category} is not among the categories")
            if label >= 0:
                results[id(sample)].append(_record(entry, sample) | {"category_id": label + 1})
    known = range(len(whole.classes)) if categories is None else set(categories.values()) - {-1}
    return list(results.values()), sorted(known)


def _record(entry: dict[str, Any], sample: Sample) -> dict[str, Any]:
    record: dict[str, Any] = {"score": fields.number(entry["score"])}
    if mask := fields.segmentation(entry.get("segmentation"), sample.width, sample.height):
        record["segmentation"] = rle.from_coco(mask, sample.width, sample.height)
    box_from_mask = mask and not entry.get("bbox")
    return record | {
        "bbox": rle.bounds(record["segmentation"]) if box_from_mask else fields.bbox(entry["bbox"])
    }


def _match_images(path: Path, images: list[Any], split: Dataset) -> dict[Id, Sample]:
    """The file's image id -> sample. Among equal file names, the longest shared tail of folders decides."""
    by_name = defaultdict(list)
    for position, image in enumerate(images, 1):
        with fields.reading(path, f"image number {position}"):
            given = PurePosixPath(image["file_name"].replace("\\", "/"))
            routes = [given.parts, PurePosixPath(image.get("path") or given).parts]
            by_name[given.name].append((fields.identifier(image["id"]), routes, image))

    owners: dict[Id, Sample] = {}
    absent = []
    for sample in split.samples:
        name = PurePosixPath(sample.name).name
        if not (rivals := by_name.get(name) or by_name.get(sample.path.name)):
            absent.append(sample.name)
            continue
        own_routes = (sample.path.absolute().parts, sample.path.resolve().parts)
        tails = [max(_shared_tail(a, b) for a in routes for b in own_routes) for _, routes, _ in rivals]
        key, _, image = rivals[tails.index(max(tails))]
        if tails.count(max(tails)) > 1 or key in owners:
            raise GloamError(
                f"{path} does not tell apart the images named {name}. Put their folders in 'file_name'."
            )
        with fields.reading(path, f"the image {name}"):
            size = [fields.number(image.get(side) or getattr(sample, side)) for side in ("width", "height")]
        if size != [sample.width, sample.height]:
            raise GloamError(
                f"{path} has {name} at {size[0]:g}x{size[1]:g}, but the labelled image is "
                f"{sample.width}x{sample.height}. Detect in the labelled images."
            )
        owners[key] = sample
    if not owners:
        raise GloamError(
            f"{path} has none of this split's images, such as {absent[0]}. Choose another --split."
        )
    if absent:
        log.warning(
            "%s lacks %d images, whose objects count as missed: %s", path, len(absent), some_of(absent)
        )
    return owners


def _shared_tail(first: Sequence[str], second: Sequence[str]) -> int:
    equal = [a == b for a, b in zip(reversed(first), reversed(second), strict=False)]
    return [*equal, False].index(False)
