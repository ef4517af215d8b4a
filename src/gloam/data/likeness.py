"""Telling that two image files show one picture: resized, recompressed, brightened, cropped or mirrored."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from gloam.data.alignment import agreement, faint_likeness, laid_over, transforms
from gloam.data.dataset import Sample
from gloam.data.keypoints import SIDE, Keypoints, find_keypoints, shrunk
from gloam.data.problems import Kind, Problems
from gloam.data.shortlist import Shortlist
from gloam.media.images import read_image
from gloam.support.console import progress
from gloam.support.threads import prefetch

_OUTLINE_SIDE = 16
_THUMBNAIL_SIDE = 96
_LEAST_LIKENESS = 0.95  # of outlines
_LEAST_FAINT_LIKENESS = 0.7
_LEAST_AGREEMENT = 0.68
_ROWS_AT_ONCE = 512
_MOST_OUTLINES = 3  # checked for one picture, since a fixed camera makes them all alike

type Pair = tuple[Sample, Sample]
type _Match = tuple[int, int, float]  # the numbers of two pictures, and their agreement


class _Picture(NamedTuple):
    outline: np.ndarray  # (480,) float32
    thumbnail: np.ndarray  # (H, W) uint8
    keypoints: Keypoints


class Likeness:
    """Decodes each still image of a data set once, which also finds the damaged files."""

    def __init__(self, samples: Iterable[Sample], problems: Problems) -> None:
        def read(path: Path) -> _Picture | None:
            with problems.guard(Kind.UNREADABLE_IMAGE, path):
                return _read(path)
            return None

        paths = list(dict.fromkeys(sample.path for sample in samples if not sample.video))
        pictures = progress(prefetch(read, paths, os.cpu_count()), "Reading images", total=len(paths))
        self._pictures = {path: one for path, one in zip(paths, pictures, strict=True) if one is not None}

    def pairs(self, part: Iterable[Sample], others: Iterable[Sample]) -> list[Pair]:
        """Each image of `part` that looks like one of `others`, with the closest."""
        return closest(self.matches(part, others))

    def matches(
        self, part: Iterable[Sample], others: Iterable[Sample], both_ways: bool = False
    ) -> list[Pair]:
        """A few likenesses for each image of `part`, the closest last. `both_ways`: and of `others`."""
        ours, theirs = ([one for one in group if one.path in self._pictures] for group in (part, others))
        if not ours or not theirs:
            return []
        rows, columns = ([self._pictures[one.path] for one in group] for group in (ours, theirs))
        found = [*_by_outline(rows, columns), *_swapped(_by_outline(columns, rows) if both_ways else ())]
        # The smaller side is indexed. That takes less memory, and finds the same pairs either way round.
        found += (
            _by_keypoints(rows, columns)
            if len(columns) <= len(rows)
            else _swapped(_by_keypoints(columns, rows))
        )
        found.sort(key=lambda match: (match[0], match[2]))
        return [(ours[row], theirs[column]) for row, column, _ in found]


def closest(matches: Iterable[Pair]) -> list[Pair]:
    return list({id(ours): (ours, theirs) for ours, theirs in matches}.values())


def _swapped(matches: Iterable[_Match]) -> Iterator[_Match]:
    return ((row, column, share) for column, row, share in matches)


def _by_outline(rows: Sequence[_Picture], columns: Sequence[_Picture]) -> Iterator[_Match]:
    """Whole copies, even those that are too small, plain or stretched for keypoints."""
    outlines = np.stack([one.outline for one in columns], 1)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        block = np.stack([one.outline for one in rows[start : start + _ROWS_AT_ONCE]]) @ outlines
        for row, likeness in enumerate(block, start):
            alike = np.flatnonzero(likeness >= _LEAST_LIKENESS)
            for column in alike[np.argsort(-likeness[alike], kind="stable")][:_MOST_OUTLINES].tolist():
                ours, theirs = rows[row], columns[column]
                # A bright caption is most of a dark picture's outline, so the rest must agree too:
                # in its detail or, where compression has ruined that, in its faint edges.
                share = agreement(cv2.resize(ours.thumbnail, theirs.thumbnail.shape[::-1]), theirs.thumbnail)
                faint = faint_likeness(ours.outline, theirs.outline)
                if share is None or share >= _LEAST_AGREEMENT or faint >= _LEAST_FAINT_LIKENESS:
                    yield row, column, share or 0


def _by_keypoints(rows: Sequence[_Picture], columns: Sequence[_Picture]) -> Iterator[_Match]:
    shortlist = Shortlist([one.keypoints for one in columns])
    for row, ours in enumerate(progress(rows, "Comparing images")):
        for column, mirrored in shortlist.candidates(ours.keypoints):
            keypoints = ours.keypoints.mirrored() if mirrored else ours.keypoints
            thumbnail = cv2.flip(ours.thumbnail, 1) if mirrored else ours.thumbnail
            for transform in transforms(keypoints, columns[column].keypoints):
                if (share := laid_over(thumbnail, columns[column].thumbnail, transform)) >= _LEAST_AGREEMENT:
                    yield row, column, share
                    break


def _read(path: Path) -> _Picture:
    """Reads the file to its end."""
    grey = cv2.cvtColor(read_image(path, least_side=SIDE // 2), cv2.COLOR_RGB2GRAY)
    levels = shrunk(grey, SIDE).astype(np.float32)
    thumbnail = _roots(shrunk(levels, _THUMBNAIL_SIDE)).round().astype(np.uint8)
    return _Picture(_outline(levels), thumbnail, find_keypoints(_roots(levels)))


def _roots(grey: np.ndarray) -> np.ndarray:
    """Brings out what lies in the dark. From 0 to 255, as `grey` is."""
    return np.sqrt(255 * grey)


def _outline(grey: np.ndarray) -> np.ndarray:
    """The edges of a tiny thumbnail, as a unit vector; zeros for a blank picture."""
    # Roots and edges, or any two night scenes with a lamp in the same place would be alike.
    small = np.sqrt(cv2.resize(grey, (_OUTLINE_SIDE, _OUTLINE_SIDE), interpolation=cv2.INTER_AREA))
    edges = np.concatenate([np.diff(small, axis=axis).ravel() for axis in (0, 1)])
    length = np.linalg.norm(edges)
    return edges / length if length > 0.05 else np.zeros_like(edges)
