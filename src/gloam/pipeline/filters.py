"""Which of a model's detections a user is given."""

from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path

import numpy as np

from gloam.data.classes import match_classes
from gloam.detections import Detections
from gloam.detectors.overlaps import survivors
from gloam.support.console import some_of
from gloam.support.defaults import METRICS_NAME
from gloam.support.errors import GloamError
from gloam.support.files import PathLike, read_json
from gloam.support.wording import threshold

type Thresholds = PathLike | Mapping[str, float] | None  # an eval's metrics.json or folder, or scores by name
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


def thresholds_by_label(source: Thresholds, classes: Sequence[str]) -> dict[int, float]:
    """For the classes that it names. As everywhere, a detection must score above its threshold."""
    if source is None:
        return {}
    by_name = source if isinstance(source, Mapping) else _best_scores(Path(source))
    if not all(isinstance(score, Real) and 0 <= float(score) <= 1 for score in by_name.values()):
        raise GloamError(f"--thresholds {source} holds a score that is not from 0 to 1. Correct it.")
    scores, pairs = [*by_name.values()], match_classes(classes, [*by_name])
    if not pairs or (isinstance(source, Mapping) and len(pairs) < len(source)):
        raise GloamError(
            f"--thresholds names {some_of([*by_name], 20)}, but the model has {some_of(classes, 100)}. "
            "Use those of this model."
        )
    return {label: float(scores[index]) for label, index in pairs.items()}


def _best_scores(path: Path) -> dict[str, float]:
    file = path / METRICS_NAME if path.is_dir() else path
    try:
        best = read_json(file)["best_f1_by_class"].items()
        # A class that was never found has no best score. The others' own detection must pass.
        return {name: float(threshold(one["score"])) for name, one in best if one["f1"]}
    except (KeyError, TypeError, AttributeError, ArithmeticError) as error:
        raise GloamError(
            f"{file} has no best_f1_by_class. Give the {METRICS_NAME} of a new 'gloam eval'."
        ) from error


def of_labels(found: Detections, labels: Sequence[int] | None) -> Detections:
    return found if labels is None else found[np.isin(found.labels, labels)]


def one_box_each(found: Detections) -> Detections:
    """Each object under its likeliest class alone."""
    return found[is_likeliest(found)]


def is_likeliest(found: Detections) -> np.ndarray:
    """(N,) bool: whether no better box lies on the same object."""
    return survivors(found.boxes, _SAME_OBJECT_IOU)
