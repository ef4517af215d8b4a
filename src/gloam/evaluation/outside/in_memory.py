"""Detections that a program passes: COCO's dicts, or a `Detections` for each image."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from gloam.data.dataset import Dataset, Id, Sample
from gloam.detections import Detections
from gloam.evaluation.outside.coco_results import read_coco
from gloam.evaluation.outside.images import Mention, match_images
from gloam.evaluation.outside.listing import Entry, Listing, found_objects
from gloam.support.errors import GloamError

type Given = Iterable[Mapping[str, Any] | Detections] | Mapping[Any, Any]

SOURCE = "detections="
_BY_NAME = "Pass a dict from each image's path to its Detections."


def read_given(given: Given, split: Dataset, whole: Dataset) -> Listing:
    if isinstance(given, Detections):
        given = [given]
    if not isinstance(given, Iterable):
        raise GloamError(f"{SOURCE} takes a path, or a list of COCO results or of Detections. {_BY_NAME}")
    items: list[Any] = list(given.values() if isinstance(given, Mapping) else given)
    if not items or not all(isinstance(item, Detections) for item in items):
        return read_coco(Path(SOURCE), _plain(given if isinstance(given, Mapping) else items), split, whole)
    if not isinstance(given, Mapping):
        return _in_order(items, split)
    if not all(isinstance(key, str | os.PathLike) for key in given):
        raise GloamError(f"{SOURCE} has keys that are no paths. {_BY_NAME}")
    mentions = (
        Mention(place, [Path(key), Path(key).resolve()], (found.width, found.height))
        for place, (key, found) in enumerate(given.items())
    )
    owners = match_images(SOURCE, mentions, split, whole)
    return _listing([(sample, items[int(place)]) for place, sample in owners.items()])


def _plain(content: object) -> Any:
    """As a file would hold it: arrays and tensors become lists, and pycocotools' bytes become text."""
    try:
        text = json.dumps(content, default=lambda one: one.decode() if type(one) is bytes else one.tolist())
    except (AttributeError, TypeError, ValueError) as error:
        raise GloamError(
            f"{SOURCE} holds something that is no COCO result ({error}). Pass COCO's dicts alone, or "
            "Detections alone."
        ) from error
    return json.loads(text)


def _in_order(items: Sequence[Detections], split: Dataset) -> Listing:
    """The images stand in their label file's order, or in that of their paths. Sizes and boxes tell which."""
    if len(items) != len(split.samples):
        raise GloamError(
            f"{SOURCE} has {len(items)} Detections, but the split has {len(split.samples)} images. {_BY_NAME}"
        )
    by_path = sorted(split.samples, key=lambda sample: (sample.path, sample.frame))
    by_name = sorted(by_path, key=lambda sample: sample.path.name)
    orders = {tuple(map(id, order)): order for order in (split.samples, by_path, by_name)}
    sizes = [(found.width, found.height) for found in items]
    listings = [
        _listing(list(zip(order, items, strict=True)))
        for order in orders.values()
        if [(sample.width, sample.height) for sample in order] == sizes
    ]
    if not listings:
        raise GloamError(f"The sizes in {SOURCE} are not those of the split's images, in order. {_BY_NAME}")
    return max(listings, key=lambda listing: sum(1 for _ in found_objects(listing.entries)))


def _listing(pairs: Sequence[tuple[Sample, Detections]]) -> Listing:
    entries = [
        Entry(sample, name, record)
        for sample, found in pairs
        for name, record in zip(found.names, found.to_coco(), strict=True)
    ]
    names: dict[Id, str] = {name: name for _, found in pairs for name in found.classes}
    return Listing(SOURCE, entries, names=names, searched={id(one) for one, _ in pairs}, lists_images=True)
