"""COCO's average precision."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from gloam import rle
from gloam.data.dataset import Dataset, Sample
from gloam.errors import GloamError

# For each image, COCO results whose `category_id` is the data set's label plus 1.
Results = Sequence[list[dict[str, Any]]]
Pair = tuple[Sample, list[dict[str, Any]]]

_IOUS = [f"{0.5 + 0.05 * step:.2f}" for step in range(10)]


class Scores(TypedDict):
    """Fractions of 1 over IoU 0.50:0.95, unless the name gives an IoU. None: nothing there to find."""

    images: int
    ap: float
    ap50: float
    ap75: float
    ap_small: float | None
    ap_medium: float | None
    ap_large: float | None
    by_iou: dict[str, float]
    by_class: dict[str, float]
    by_class_ap50: dict[str, float]


class Metrics(Scores):
    """The content of metrics.json. The scores at its top level are for boxes."""

    split: str
    unscored_classes: list[str]  # in the labels, but unknown to the detector
    by_condition: dict[str, dict[str, Scores]]  # such as light -> Twilight -> scores
    mask: NotRequired[Scores]


def measure(dataset: Dataset, split: str, results: Results, known_labels: Sequence[int]) -> Metrics:
    """Scores the classes in `known_labels`: boxes, and masks where both sides have them."""
    # Equal scores are ranked by image id, as in COCO's own tools.
    pairs = sorted(
        zip(dataset.samples, results, strict=True), key=lambda pair: (isinstance(pair[0].id, str), pair[0].id)
    )
    classes = {label: dataset.classes[label] for label in sorted(known_labels)}
    boxes = _average_precision(pairs, classes, "bbox")
    if boxes is None:
        raise GloamError(
            f"The {split} split of {dataset.source} has no objects of the detector's classes. "
            "Choose another --split, or labels with matching class names."
        )
    present = {instance.label for sample in dataset.samples for instance in sample.instances}
    unscored = [dataset.classes[label] for label in sorted(present - classes.keys())]
    metrics: Metrics = {
        "split": split,
        **boxes,
        "unscored_classes": unscored,
        "by_condition": _by_condition(pairs, classes),
    }

    masks_found = [record.get("segmentation") for found in results for record in found]
    if all(masks_found) and any(map(rle.area, filter(None, masks_found))):
        masked = [pair for pair in pairs if has_true_masks(pair[0])]
        if masks := _average_precision(masked, classes, "segm"):
            metrics["mask"] = masks
    return metrics


def has_true_masks(sample: Sample) -> bool:
    """Whether every object has a mask that no model made. Elsewhere a right mask could count as wrong."""
    return all(
        instance.crowd or (not instance.model_labelled and sample.mask_of(instance))
        for instance in sample.instances
    )


def _by_condition(pairs: Sequence[Pair], classes: Mapping[int, str]) -> dict[str, dict[str, Scores]]:
    groups = defaultdict(list)
    for pair in pairs:
        for condition in pair[0].conditions.items():
            groups[condition].append(pair)
    tables: dict[str, dict[str, Scores]] = {}
    for column, value in sorted(groups):
        if scores := _average_precision(groups[column, value], classes, "bbox"):
            tables.setdefault(column, {})[value] = scores
    return tables


def _average_precision(
    pairs: Sequence[Pair],
    classes: Mapping[int, str],
    kind: Literal["bbox", "segm"],
) -> Scores | None:
    truth, found = [], []
    for image_id, (sample, records) in enumerate(pairs, 1):
        for instance in sample.instances:
            entry = {"bbox": instance.xywh, "area": instance.scored_area, "iscrowd": int(instance.crowd)}
            if kind == "segm":
                entry["segmentation"] = sample.mask_of(instance) or rle.empty(sample.width, sample.height)
            truth.append(entry | {"image_id": image_id, "category_id": instance.label + 1})
        for record in records:
            area = (
                rle.area(record["segmentation"]) if kind == "segm" else record["bbox"][2] * record["bbox"][3]
            )
            found.append(record | {"image_id": image_id, "area": area, "iscrowd": 0})
    if not truth:
        return None

    samples = [sample for sample, _ in pairs]
    evaluation = COCOeval_faster(
        _index(samples, classes, truth), _index(samples, classes, found), kind, print_function=_silent
    )
    evaluation.params.maxDets = [100]
    evaluation.evaluate()
    evaluation.accumulate()
    precision = evaluation.eval["precision"][
        ..., -1
    ]  # (IoU, recall, class, size); -1 where nothing is to find
    scored = precision[0, 0, :, 0] >= 0
    if not scored.any():
        return None
    table = precision[:, :, scored, 0].mean(1)  # (IoU, class)
    names = [name for name, has_truth in zip(classes.values(), scored, strict=True) if has_truth]
    small, medium, large = (_mean(precision[..., size]) for size in (1, 2, 3))
    return {
        "images": len(pairs),
        "ap": float(table.mean()),
        "ap50": float(table[0].mean()),
        "ap75": float(table[5].mean()),
        "ap_small": small,
        "ap_medium": medium,
        "ap_large": large,
        "by_iou": dict(zip(_IOUS, table.mean(1).tolist(), strict=True)),
        "by_class": dict(zip(names, table.mean(0).tolist(), strict=True)),
        "by_class_ap50": dict(zip(names, table[0].tolist(), strict=True)),
    }


def _index(samples: Sequence[Sample], classes: Mapping[int, str], entries: list[dict[str, Any]]) -> COCO:
    images = [{"id": number, "width": s.width, "height": s.height} for number, s in enumerate(samples, 1)]
    categories = [{"id": label + 1, "name": name} for label, name in classes.items()]
    annotations = [entry | {"id": number} for number, entry in enumerate(entries, 1)]
    return COCO(
        {"images": images, "categories": categories, "annotations": annotations}, print_function=_silent
    )


def _mean(precision: np.ndarray) -> float | None:
    return float(precision[precision >= 0].mean()) if (precision >= 0).any() else None


def _silent(*message: object) -> None:
    pass
