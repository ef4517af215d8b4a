"""Reading what a user's function returns: any usual form, with strict shapes and ranges."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gloam.data.classes import match_classes
from gloam.detections import Detections
from gloam.support.console import some_of

_KEYS = ("boxes", "scores", "labels")
_ROUNDING = 1e-3  # of a score in half precision
_REACH = 2  # in the picture's long sides: how far past its corner a box may lie
_FORMS = "Return (boxes, scores, labels), a dict with those keys, or Detections"


class Answer(NamedTuple):
    boxes: np.ndarray  # (N, 4) x1, y1, x2, y2
    scores: np.ndarray  # (N,)
    labels: np.ndarray  # (N,) index into the classes


def read_answer(given: Any, classes: Sequence[str], width: int, height: int) -> Answer:
    """Raises a ValueError whose text follows "returned" and ends with the remedy."""
    parts = _parts(given, width, height)
    boxes, scores = _numbers(parts[0], "boxes"), _numbers(parts[1], "scores")
    labels = _array(parts[2], "labels")
    if not (boxes.size or scores.size or labels.size):
        return Answer(np.zeros((0, 4)), np.zeros(0), np.zeros(0, int))
    if boxes.ndim != 2 or boxes.shape[1] != 4 or not scores.shape == labels.shape == boxes.shape[:1]:
        raise ValueError(
            f"boxes of shape {boxes.shape}, scores {scores.shape} and labels {labels.shape}. Return (N, 4), "
            "(N,) and (N,), for one picture"
        )
    if (wrong := scores[(scores < 0) | (scores > 1 + _ROUNDING)]).size:
        raise ValueError(f"the score {wrong[0]:g}. Return scores from 0 to 1, not logits or percentages")
    _check_boxes(boxes, width, height)
    return Answer(boxes, scores.clip(0, 1), _indices(labels, classes))


def _parts(given: Any, width: int, height: int) -> Sequence[Any]:
    match given:
        case Detections():
            return given.resized(width, height).boxes, given.scores, list(given.names)
        case object(xyxy=boxes, confidence=scores, class_id=labels, data=data):  # supervision's
            labels = data.get("class_name", labels)
            if len(boxes) and (scores is None or labels is None):
                raise ValueError("supervision.Detections without confidence or class_id. Fill in both")
            return (boxes, scores, labels) if len(boxes) else ([], [], [])
        case Mapping():
            if missing := [key for key in _KEYS if key not in given]:
                raise ValueError(f"a dict without {some_of(missing)}. {_FORMS}")
            return [given[key] for key in _KEYS]
        case []:
            return [], [], []
        case [Mapping() | Detections() as one]:  # a batch of one, as from torchvision and transformers
            return _parts(one, width, height)
        case [_, _, _]:
            return given
        case object(shape=(_, 6)):
            rows = _numbers(given, "rows").reshape(-1, 6)
            return rows[:, :4], rows[:, 4], rows[:, 5]
    raise ValueError(f"{'None' if given is None else f'a {type(given).__name__}'}. {_FORMS}")


def _array(values: Any, title: str) -> np.ndarray:
    try:
        # A tensor on any device, of any type and with gradients or not, turns into a list.
        if isinstance(values, list | tuple):
            return np.array([one.tolist() if hasattr(one, "tolist") else one for one in values])
        return np.array(values.tolist() if hasattr(values, "tolist") else values)
    except ValueError as error:
        raise ValueError(f"{title} of uneven lengths. Return one array of them") from error


def _numbers(values: Any, title: str) -> np.ndarray:
    array = _array(values, title)
    if array.dtype.kind not in "uif" or not np.isfinite(array).all():
        raise ValueError(f"{title} that are not all finite numbers. {_FORMS}, without NaN")
    return array.astype(np.float64)


def _check_boxes(boxes: np.ndarray, width: int, height: int) -> None:
    remedy = f"Return x1, y1, x2, y2 in the pixels of the picture that it is given, here {width}x{height}"
    reach = _REACH * max(width, height)
    faults = {
        "which ends before it starts": (boxes[:, 2:] < boxes[:, :2]).any(1),
        "far outside the picture": (np.abs(boxes) > reach).any(1),
        "in fractions": boxes.any(1) & (np.abs(boxes).max() < 1.5 < min(width, height) / 8),
    }
    for fault, wrong in faults.items():
        if wrong.any():
            raise ValueError(f"the box {boxes[wrong][0].round(2).tolist()}, {fault}. {remedy}")


def _indices(labels: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    if labels.dtype.kind == "U":
        names, places = np.unique(labels, return_inverse=True)
        pairs = [match_classes([name], classes) for name in names.tolist()]
        if not all(pairs):
            raise ValueError(
                f"the label '{names[pairs.index({})]}', which is not among its classes ({some_of(classes)}). "
                "List every one in classes=[...]"
            )
        return np.array([pair[0] for pair in pairs])[places]
    numbers = _numbers(labels, "labels")
    if (wrong := numbers[~np.isin(numbers, np.arange(len(classes)))]).size:
        raise ValueError(
            f"the label {wrong[0]:g}. Return names, or places in classes=[...], from 0 to {len(classes) - 1}"
        )
    return numbers.astype(int)
