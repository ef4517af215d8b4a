"""What is wrong with a data set: an error to most commands, a line of the list to `gloam check`."""

from collections.abc import Iterator, Set
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from gloam.support.console import some_of
from gloam.support.errors import GloamError


class Kind(StrEnum):
    MISSING_IMAGE = "missing image"
    UNREADABLE_IMAGE = "unreadable image"
    UNREADABLE_LABELS = "unreadable labels"
    UNREAD_LABELS = "labels not read"
    UNREAD_SHAPES = "shapes not read"
    WRONG_SIZE = "wrong size"
    ORPHAN_LABELS = "orphan labels"
    UNLABELLED_IMAGE = "unlabelled image"
    NO_LABEL_FILE = "no label file"
    SEVERAL_SPLITS = "several splits"
    IMPOSSIBLE_BOX = "impossible box"
    OVERHANGING_BOX = "overhanging box"
    IDENTICAL = "identical images"
    NEAR_IDENTICAL = "near-identical images"
    FIXED_CAMERA = "fixed camera"


# What a reader can work around, and how it says so.
_WARNINGS = {
    Kind.UNREAD_LABELS: "",  # each is told in full
    Kind.UNREAD_SHAPES: "",
    Kind.ORPHAN_LABELS: "Leaving out labels that have no image, in %d files: %s",
    Kind.UNLABELLED_IMAGE: "Leaving out %d images that lack their labels or a row in the split list: %s",
    Kind.NO_LABEL_FILE: "Taking %d images with no label file to have no objects: %s",
    Kind.SEVERAL_SPLITS: "Keeping %d images that are listed in several splits out of training: %s",
}


class Problem(NamedTuple):
    kind: Kind
    file: Path
    message: str  # names the file, and says what to do


class Problems:
    def __init__(self, tolerated: Set[Kind] = frozenset(), need_images: bool = True) -> None:
        self.need_images = need_images  # or else a stated size stands in for an absent image
        self.tolerated = {*tolerated, *_WARNINGS, *(() if need_images else [Kind.MISSING_IMAGE])}
        self.found: list[Problem] = []
        self.unplaced_boxes = 0  # read, but in no sample

    def add(self, kind: Kind, file: Path, message: str, boxes: int = 0) -> None:
        if kind not in self.tolerated:
            raise GloamError(message)
        self.found.append(Problem(kind, file, message))
        self.unplaced_boxes += boxes

    def orphan(self, file: Path, boxes: int) -> None:
        message = f"{file} has no image of a kind that gloam reads. Add the image, or remove the file."
        self.add(Kind.ORPHAN_LABELS, file, message, boxes)

    def unlabelled(self, image: Path, lack: str = "no label file", boxes: int = 0) -> None:
        self.add(Kind.UNLABELLED_IMAGE, image, f"{image} has {lack}, so it is left out. Add one.", boxes)

    def suspect(self, file: Path, error: GloamError) -> None:
        """A fault in what may not be the data's labels. It counts only if no other format is found."""
        self.found.append(Problem(Kind.UNREADABLE_LABELS, file, str(error)))

    def fresh(self) -> Problems:
        return Problems(self.tolerated, self.need_images)

    @contextmanager
    def guard(self, kind: Kind, file: Path) -> Iterator[None]:
        """Where `kind` is tolerated, an error only cuts the block short."""
        try:
            yield
        except GloamError as error:
            if kind not in self.tolerated:
                raise
            self.add(kind, file, str(error))

    def warnings(self) -> Iterator[str]:
        for kind, warning in _WARNINGS.items():
            found = [problem for problem in self.found if problem.kind == kind]
            if not warning:
                yield from (problem.message for problem in found)
            elif files := list(dict.fromkeys(problem.file for problem in found)):
                yield warning % (len(files), some_of(files))
