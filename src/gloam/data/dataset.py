"""Labelled images, whatever format they came in."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from gloam import rle
from gloam.files import sha256
from gloam.media.orientation import Box

Id = int | str

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def split_name(word: str) -> str | None:
    """train, val or test, for any usual spelling of them."""
    return _SPLIT_WORDS.get(word.strip().lower())


@dataclass(frozen=True, slots=True)
class Instance:
    """One labelled object."""

    box: Box  # x1, y1, x2, y2 in the upright image, as labelled: it may be empty or leave the image
    label: int  # index into Dataset.classes
    crowd: bool = False  # a region that is neither an object to find nor background
    mask: rle.Segmentation | None = None
    model_labelled: bool = False  # the mask is a model's guess, so never the truth in a score
    area: float | None = None  # as the file states it; decides small, medium or large
    id: Id | None = None

    @property
    def xywh(self) -> list[float]:
        x1, y1, x2, y2 = self.box
        return [round(value, 8) for value in (x1, y1, x2 - x1, y2 - y1)]  # as the label file had them

    @property
    def scored_area(self) -> float:
        _, _, width, height = self.xywh
        return width * height if self.area is None else self.area


@dataclass(frozen=True)
class Sample:
    """One image with its labels."""

    path: Path
    name: str  # what the label file calls it
    id: Id
    width: int  # upright
    height: int
    instances: tuple[Instance, ...]
    categories: Mapping[Id, int]  # its label file's category ids -> labels
    split: str | None = None
    conditions: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def digest(self) -> str:
        return sha256(self.path)[:32]

    @property
    def fingerprint(self) -> str:
        """Short enough for a model file to list all its training images."""
        return self.digest[:16]

    def visible_box(self, instance: Instance) -> Box | None:
        """The part of the box inside the image, or None where that is under a pixel wide or high."""
        x1, y1, x2, y2 = instance.box
        x1, y1, x2, y2 = max(x1, 0), max(y1, 0), min(x2, self.width), min(y2, self.height)
        return (x1, y1, x2, y2) if min(x2 - x1, y2 - y1) >= 1 else None

    def mask_of(self, instance: Instance) -> rle.Rle | None:
        """The instance's mask, unless it has none or an empty one."""
        if instance.mask is None:
            return None
        mask = rle.from_coco(instance.mask, self.width, self.height)
        return mask if rle.area(mask) else None


@dataclass(frozen=True)
class Dataset:
    source: Path
    classes: tuple[str, ...]
    samples: tuple[Sample, ...]

    @property
    def splits(self) -> list[str]:
        return sorted({sample.split for sample in self.samples if sample.split})

    def having(self, samples: Iterable[Sample]) -> "Dataset":
        return replace(self, samples=tuple(samples))

    def split(self, name: str | None) -> "Dataset":
        return self.having(sample for sample in self.samples if sample.split == name)
