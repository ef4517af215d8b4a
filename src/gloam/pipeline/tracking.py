"""Following objects from frame to frame."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from gloam.detections import Detections

PATIENCE = 45  # pictures for which an unseen object may still come back
WEAKEST = 0.1  # a box below the user's threshold starts no track, but it can carry one on
_STRONG, _STARTS, _SURE = 0.3, 0.5, 0.7  # on a scale where the user's threshold is the first
_SIGHTINGS = 3  # after which a track is reported
_MATCH = 0.8  # 1 - the least IoU
_MARGIN = 0.15  # of a box's size, added on each side so that quick objects still overlap


@dataclass
class _Track:
    votes: dict[int, float] = field(default_factory=lambda: defaultdict(float))  # by label
    sightings: int = 0
    last_seen: int = 0
    number: int = 0  # 0 until it is reported


class Tracker:
    """ByteTrack's matching, for one source. A track's class is the vote of its boxes so far."""

    def __init__(self, thresholds: np.ndarray) -> None:
        """`thresholds` are the scores that the user asks of each class."""
        from trackforge import BYTETRACK

        self._matcher = BYTETRACK(_STRONG, PATIENCE, _MATCH, _STARTS)
        self._thresholds = np.clip(thresholds, 1e-6, 1 - 1e-6)
        self._tracks: dict[int, _Track] = {}
        self._pictures = self._reported = 0

    def follow(self, found: Detections) -> Detections:
        """Of the next picture's boxes down to `WEAKEST`, those that belong to a track."""
        self._pictures += 1
        sizes = np.maximum(found.boxes[:, 2:] - found.boxes[:, :2], 1)
        widened = np.c_[found.boxes[:, :2] - _MARGIN * sizes, (1 + 2 * _MARGIN) * sizes].tolist()
        strengths = [
            float(np.interp(score, [0, self._thresholds[label], 1], [0, _STRONG, 1]))
            for score, label in zip(found.scores, found.labels, strict=True)
        ]
        numbers, labels = np.zeros(len(found), np.int64), found.labels.copy()
        matched = self._matcher.update([(*pair, 0) for pair in zip(widened, strengths, strict=True)])
        for row, key in sorted((row, key) for key, *_, row in matched if row is not None):
            track = self._tracks.setdefault(key, _Track())
            track.votes[int(labels[row])] += float(found.scores[row])
            track.sightings, track.last_seen = track.sightings + 1, self._pictures
            # What is there from the start is no flicker, and a short clip must not come out empty.
            settled = track.sightings >= _SIGHTINGS or (self._pictures == 1 and strengths[row] >= _SURE)
            if settled and not track.number:
                track.number = self._reported = self._reported + 1
            numbers[row], labels[row] = track.number, max(track.votes, key=track.votes.__getitem__)
        self._tracks = {
            key: track for key, track in self._tracks.items() if self._pictures - track.last_seen <= PATIENCE
        }
        return replace(found, labels=labels, track_ids=numbers)[numbers > 0]
