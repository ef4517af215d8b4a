"""Which of a model's detections a user is given."""

from collections.abc import Sequence

import numpy as np

from gloam.data.classes import match_classes
from gloam.detections import Detections
from gloam.detectors.overlaps import survivors
from gloam.support.console import some_of
from gloam.support.errors import GloamError

type ClassNames = str | Sequence[str] | None  # a list, or names between commas; None: all

_SAME_OBJECT_IOU = 0.8  # a rider's box and their bicycle's overlap far less


def chosen_labels(names: ClassNames, classes: Sequence[str]) -> tuple[int, ...] | None:
    if names is None:
        return None
    wanted = [name.strip() for name in names.split(",")] if isinstance(names, str) else names
    labels = set()
    for name in wanted or [""]:
        if not (pair := match_classes([str(name)], classes)):
            raise GloamError(
                f"--classes names '{name}', which the model lacks. Choose from {some_of(classes, 100)}."
            )
        labels.add(pair[0])
    return tuple(sorted(labels))


def of_labels(found: Detections, labels: Sequence[int] | None) -> Detections:
    return found if labels is None else found[np.isin(found.labels, labels)]


def one_box_each(found: Detections) -> Detections:
    """Each object under its likeliest class alone."""
    return found[is_likeliest(found)]


def is_likeliest(found: Detections) -> np.ndarray:
    """(N,) bool: whether no better box lies on the same object."""
    return survivors(found.boxes, _SAME_OBJECT_IOU)
