"""A detector that does not look at the same picture twice."""

import hashlib
from collections import OrderedDict
from collections.abc import Sequence
from functools import cache

from gloam.detections import Detections
from gloam.detectors.protocol import Finder, Fitted

_OVERHEAD = 1000  # bytes of Python's objects round one answer's arrays


class RememberingFinder:
    """Answers for its latest pictures without running them again, at any score from `least_score` up."""

    def __init__(self, finder: Finder, least_score: float, most_bytes: int) -> None:
        self._finder, self._least_score, self._most_bytes = finder, least_score, most_bytes
        self.traits, self.fit, self.digest = finder.traits, finder.fit, cache(finder.digest)
        self._answers: OrderedDict[object, Detections] = OrderedDict()  # least recently used first
        self._bytes = 0

    def find(self, pictures: Sequence[Fitted], score: float, masks: bool) -> list[Detections]:
        least = min(score, self._least_score)
        keys = [
            (least, masks, width, height, pixels.shape, hashlib.sha256(pixels.tobytes()).digest())
            for pixels, width, height in pictures
        ]
        if new := {key: one for key, one in zip(keys, pictures, strict=True) if key not in self._answers}:
            answers = self._finder.find([*new.values()], least, masks)
            self._answers.update(zip(new, answers, strict=True))
            self._bytes += sum(map(_bytes_of, answers))
        answers = [self._answers[key] for key in keys]
        for key in keys:
            self._answers.move_to_end(key)
        while self._bytes > self._most_bytes:
            self._bytes -= _bytes_of(self._answers.popitem(last=False)[1])
        return [found[found.scores > score] for found in answers]

    def at_size(self, size: int) -> RememberingFinder:
        return RememberingFinder(self._finder.at_size(size), self._least_score, self._most_bytes)


def _bytes_of(found: Detections) -> int:
    return _OVERHEAD + sum(array.nbytes for array in found.arrays().values())
