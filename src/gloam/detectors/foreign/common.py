"""What the foreign detectors share."""

from collections.abc import Sequence

import numpy as np

from gloam.detections import Detections
from gloam.detectors.protocol import Fitted
from gloam.support.errors import GloamError

LONGEST_ASPECT = 3  # under --size, a longer picture is seen smaller, which bounds the memory


def detections(
    boxes: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[str],
    picture: Fitted,
    score: float,
) -> Detections:
    """From (N, 4) corners in `picture.pixels`: those above `score`, best first, within the original."""
    height, width = picture.pixels.shape[:2]
    boxes = boxes.astype(np.float32).clip(0, np.array([width, height] * 2, np.float32))
    boxes[:, 2:] = np.maximum(boxes[:, :2], boxes[:, 2:])
    found = Detections(
        boxes, scores.astype(np.float32), labels.astype(np.int64), tuple(classes), width, height
    )
    found = found[found.scores > score]
    return found[np.argsort(-found.scores, kind="stable")].resized(picture.width, picture.height)


def scaled_size(pixels: np.ndarray, limits: tuple[int, int]) -> tuple[int, int]:
    """The largest (width, height) of the picture's shape within `limits`, a (height, width)."""
    height, width = pixels.shape[:2]
    factor = min(limits[0] / height, limits[1] / width)
    return max(round(width * factor), 1), max(round(height * factor), 1)


def limits_for(pixels: np.ndarray, short_side: int) -> tuple[int, int]:
    """The (height, width) that give a picture that short side."""
    long_side = LONGEST_ASPECT * short_side
    return (short_side, long_side) if pixels.shape[0] <= pixels.shape[1] else (long_side, short_side)


def cause(error: Exception) -> str:
    """A library's message, short enough to quote."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:200]


def check_precision(name: str, asked: str, own: str, remedy: str = "Leave out --precision.") -> None:
    if asked not in ("auto", own):
        raise GloamError(f"gloam cannot run {name} in {asked}. {remedy}")
