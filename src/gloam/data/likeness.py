"""Telling that two image files show the same picture, resized, recompressed or brightened."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np

from gloam.console import progress
from gloam.data.dataset import Sample
from gloam.data.problems import Kind, Problems
from gloam.media.images import read_image
from gloam.threads import prefetch

_SIDE = 16
_LEAST_LIKENESS = 0.95
_ROWS_AT_ONCE = 512


class Likeness:
    """Decodes each still image of a data set once, which also finds the damaged files."""

    def __init__(self, samples: Iterable[Sample], problems: Problems) -> None:
        def read(path: Path) -> np.ndarray | None:
            with problems.guard(Kind.UNREADABLE_IMAGE, path):
                return _signature(path)
            return None

        paths = list(dict.fromkeys(sample.path for sample in samples if not sample.video))
        signatures = progress(prefetch(read, paths, os.cpu_count()), "Reading images", total=len(paths))
        self._signatures = {path: one for path, one in zip(paths, signatures, strict=True) if one is not None}

    def pairs(self, part: Iterable[Sample], others: Iterable[Sample]) -> Iterator[tuple[Sample, Sample]]:
        """Each image of `part` that looks like one of `others`, with the closest."""
        ours, theirs = ([one for one in group if one.path in self._signatures] for group in (part, others))
        if not theirs:
            return
        columns = np.stack([self._signatures[sample.path] for sample in theirs], 1)
        for start in range(0, len(ours), _ROWS_AT_ONCE):
            rows = ours[start : start + _ROWS_AT_ONCE]
            likeness = np.stack([self._signatures[sample.path] for sample in rows]) @ columns
            for row in np.flatnonzero(likeness.max(1) >= _LEAST_LIKENESS):
                yield rows[row], theirs[likeness[row].argmax()]


def _signature(path: Path) -> np.ndarray:
    """The edges of a thumbnail, as a unit vector; zeros for a blank picture. Reads the file to its end."""
    grey = cv2.cvtColor(read_image(path, least_side=4 * _SIDE), cv2.COLOR_RGB2GRAY).astype(np.float32)
    # Roots and edges, or any two night scenes with a lamp in the same place would be alike.
    small = np.sqrt(cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA))
    edges = np.concatenate([np.diff(small, axis=axis).ravel() for axis in (0, 1)])
    length = np.linalg.norm(edges)
    return edges / length if length > 0.05 else np.zeros_like(edges)
