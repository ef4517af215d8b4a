"""What every form of saved detections is read into."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gloam.data.dataset import Id, Sample
from gloam.detectors.overlaps import iou

_SAME_OBJECT_IOU = 0.5


class Entry(NamedTuple):
    sample: Sample
    category: Id  # in the detector's numbering
    record: dict[str, Any]  # a COCO result without its ids


@dataclass
class Listing:
    source: object  # for messages
    entries: list[Entry] = field(default_factory=list)  # in the scored images alone
    first_uses: dict[Id, str] = field(default_factory=dict)  # where each category first stands
    names: Mapping[Id, str] | None = None  # of the categories, where the source gives them
    searched: set[int] = field(default_factory=set)  # id() of each sample that the source mentions
    lists_images: bool = False  # so that one which it does not mention was not searched
    is_text: bool = False  # YOLO's files, whose classes count from 0
    notes: list[str] = field(default_factory=list)  # what a reader of the scores must know


def found_objects(entries: Sequence[Entry]) -> Iterator[tuple[Id, int]]:
    """For each labelled object that a detection covers: the best such one's category, and the true label."""
    by_image = defaultdict(list)
    for entry in entries:
        by_image[id(entry.sample)].append(entry)
    for own in by_image.values():
        own.sort(key=lambda entry: -entry.record["score"])
        boxes = np.array([entry.record["bbox"] for entry in own], float)
        boxes[:, 2:] += boxes[:, :2]
        for instance in own[0].sample.instances:
            if (covering := iou(boxes, np.array(instance.box)) >= _SAME_OBJECT_IOU).any():
                yield own[covering.argmax()].category, instance.label
