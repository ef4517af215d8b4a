"""Following objects from frame to frame."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from gloam.detections import Detections
from gloam.detectors.overlaps import iou, survivors

PATIENCE = 90  # pictures for which an unseen object may still come back
WEAKEST = 0.1  # a box below the user's threshold starts no track, but it can carry one on
# On a scale where the user's threshold is the first. In a crowd, a weak box is most often part of another.
_STRONG, _STARTS, _STARTS_IN_CROWD, _SURE = 0.3, 0.4, 0.6, 0.7
_EVIDENCE = 1.4  # the sum of its boxes' strengths over _STARTS, from which a track is reported
_MATCH, _WEAK_MATCH, _LOOKALIKE_MATCH = 0.7, 0.5, 0.9  # 1 - the least IoU
_LOOKALIKE = 0.2  # the greatest cosine distance between two boxes' colours
_TWIN = 0.4  # the IoU from which a weaker box of the same class would start a second track on one object
_MARGIN = 0.2  # of a box's size, added on each side so that quick objects still overlap
_LEVELS = 6  # of each colour channel


@dataclass
class _Track:
    origin: np.ndarray  # (4,) its first box
    votes: dict[int, float] = field(default_factory=lambda: defaultdict(float))  # by label
    evidence: float = 0.0
    last_seen: int = 0
    number: int = 0  # 0 until it is reported


class Tracker:
    """BoT-SORT's matching, for one source. A track's class is the vote of its boxes so far."""

    def __init__(self, thresholds: np.ndarray) -> None:
        """`thresholds` are the scores that the user asks of each class."""
        from trackforge import BOTSORT

        self._matcher = BOTSORT(_STRONG, PATIENCE, _MATCH, _STARTS, _WEAK_MATCH, _LOOKALIKE_MATCH, _LOOKALIKE)
        self._thresholds = np.clip(thresholds, 1e-6, 1 - 1e-6)
        self._tracks: dict[int, _Track] = {}
        self._pictures = self._reported = 0

    def follow(self, found: Detections, pixels: np.ndarray) -> Detections:
        """Of the next picture's boxes down to `WEAKEST`, those that belong to a track."""
        self._pictures += 1
        found = found[survivors(found.boxes, _TWIN, found.labels)]
        sizes = np.maximum(found.boxes[:, 2:] - found.boxes[:, :2], 1)
        widened = np.c_[found.boxes[:, :2] - _MARGIN * sizes, (1 + 2 * _MARGIN) * sizes].tolist()
        strengths = np.array(
            [
                np.interp(score, [0, self._thresholds[label], 1], [0, _STRONG, 1])
                for score, label in zip(found.scores, found.labels, strict=True)
            ]
        )
        numbers, labels = np.zeros(len(found), np.int64), found.labels.copy()
        origins = found.boxes.copy()
        boxes = [(*pair, 0) for pair in zip(widened, _offered(found.boxes, strengths), strict=True)]
        matched = self._matcher.update(boxes, [_colours(pixels, box) for box in found.boxes])
        for row, key in sorted((row, key) for key, *_, row in matched if row is not None):
            track = self._tracks.setdefault(key, _Track(found.boxes[row]))
            track.votes[int(labels[row])] += float(found.scores[row])
            track.evidence = max(0, track.evidence + strengths[row] - _STARTS)
            track.last_seen = self._pictures
            # What is there from the start is no flicker, and a short clip must not come out empty.
            settled = track.evidence >= _EVIDENCE or (self._pictures == 1 and strengths[row] >= _SURE)
            if settled and not track.number:
                track.number = self._reported = self._reported + 1
            numbers[row], labels[row] = track.number, max(track.votes, key=track.votes.__getitem__)
            origins[row] = track.origin
        self._tracks = {
            key: track for key, track in self._tracks.items() if self._pictures - track.last_seen <= PATIENCE
        }
        return replace(found, labels=labels, track_ids=numbers, track_origins=origins)[numbers > 0]


def _offered(boxes: np.ndarray, strengths: np.ndarray) -> list[float]:
    """As the matcher is to see them. It has one bar for starting a track, and a crowd needs a higher one."""
    overshadowed = ((iou(boxes[:, None], boxes) > 0) & (strengths[:, None] < strengths)).any(1)
    doubtful = overshadowed & (strengths < _STARTS_IN_CROWD)
    return np.where(doubtful, strengths.clip(max=_STARTS - 0.01), strengths).tolist()


def _colours(pixels: np.ndarray, box: np.ndarray) -> list[float]:
    """A unit vector from the colours in the upper and the lower half of the box's middle."""
    inset = (box[2:] - box[:2]) * (0.2, 0.1)
    last = np.array(pixels.shape[1::-1]) - 1
    (left, top), (right, bottom) = np.clip([box[:2] + inset, box[2:] - inset], 0, last).astype(int)
    patch = cv2.resize(pixels[top : bottom + 1, left : right + 1], (12, 24), interpolation=cv2.INTER_AREA)
    levels = (np.sqrt(patch / 256) * _LEVELS).astype(int)  # roots, to tell dark colours apart
    bins = levels @ _LEVELS ** np.arange(3) + np.arange(24)[:, None] // 12 * _LEVELS**3
    return np.sqrt(np.bincount(bins.ravel(), minlength=2 * _LEVELS**3) / bins.size).tolist()
