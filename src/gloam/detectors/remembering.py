"""A detector that does not look at the same picture twice."""

import hashlib
from collections.abc import Sequence

from gloam.detections import Detections
from gloam.detectors.protocol import Finder, Fitted


class RememberingFinder:
    """Answers for its last `size` pictures without running them again, at any score from `least_score` up."""

    def __init__(self, finder: Finder, least_score: float, size: int) -> None:
        self._finder, self._least_score, self._size = finder, least_score, size
        self.traits, self.fit, self.digest = finder.traits, finder.fit, finder.digest
        self._answers: dict[object, Detections] = {}  # least recently used first

    def find(self, pictures: Sequence[Fitted], score: float, masks: bool) -> list[Detections]:
        least, results = min(score, self._least_score), []
        for picture in pictures:
            pixels = picture.pixels
            key = (least, masks, *picture[1:], pixels.shape, hashlib.sha256(pixels.tobytes()).digest())
            if (found := self._answers.pop(key, None)) is None:
                (found,) = self._finder.find([picture], least, masks)
            self._answers[key] = found
            if len(self._answers) > self._size:
                del self._answers[next(iter(self._answers))]
            results.append(found[found.scores > score])
        return results

    def at_size(self, size: int) -> RememberingFinder:
        return RememberingFinder(self._finder.at_size(size), self._least_score, self._size)
