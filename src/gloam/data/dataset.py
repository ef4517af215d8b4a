"""Labelled images, whatever format they came in."""

import hashlib
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from gloam.data.problems import Kind, Problems
from gloam.media.orientation import Box
from gloam.support import rle
from gloam.support.files import sha256

Id = int | str

NO_CLASS = -1  # the label of a category that is left out
UNSPLIT = "unsplit"  # what the images of no split are called, where they need a name

_BOTH = re.compile(r"train(ing)?[-_+ ]?val(id(ation)?)?(?![a-z])", re.IGNORECASE)
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def split_name(word: str) -> str | None:
    """train, val or test, for any usual spelling of them."""
    return _SPLIT_WORDS.get(word.strip().lower())


def words(name: str) -> list[str]:
    return re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)


def split_in(name: str) -> str | None:
    """The last word of a name that stands for a split."""
    named = [split for split in map(split_name, words(_BOTH.sub("_train_", name))) if split]
    return named[-1] if named else None


def joins_train_and_val(name: str) -> bool:
    """Such a file counts as train, for the images that no other split has."""
    return bool(_BOTH.search(name))


def split_of_folder(folder: Path) -> str | None:
    return split_name(re.sub(r"\d{4}$", "", folder.name))  # with or without COCO's year


def splits_by_folder(files: Sequence[Path]) -> list[str | None]:
    """From the folders of relative paths: train/ and its like, or failing those, train_data/."""

    def nearest(rule: Callable[[Path], str | None]) -> list[str | None]:
        return [next(filter(None, map(rule, file.parents)), None) for file in files]

    # One such name alone, as in crash_test/, is no division of the data.
    exact, loose = nearest(split_of_folder), nearest(lambda folder: split_in(folder.name))
    return loose if not any(exact) and len(set(loose) - {None}) > 1 else exact


def most_guarded(splits: Collection[str], file: Path, problems: Problems) -> str | None:
    """Of the splits that list one image, the one that training must keep furthest from."""
    kept = next((split for split in ("test", "val", "train") if split in splits), None)
    if len(splits) > 1:
        message = f"{file} is listed in {' and '.join(sorted(splits))}, and counts as {kept}. List it once."
        problems.add(Kind.SEVERAL_SPLITS, file, message)
    return kept


def image_folder(split: str | None) -> str:
    """Where most converted data keeps a split's images."""
    return f"images/{split or UNSPLIT}"


def frame_name(video: str, frame: int) -> str:
    return f"{video}#{frame}"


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
    difficult: bool = False  # an object that counts neither for nor against a detector

    @property
    def ignored(self) -> bool:
        return self.crowd or self.difficult

    @property
    def xywh(self) -> list[float]:
        x1, y1, x2, y2 = self.box
        return [round(value, 8) for value in (x1, y1, x2 - x1, y2 - y1)]  # as the label file had them

    @property
    def scored_area(self) -> float:
        _, _, width, height = self.xywh
        return width * height if self.area is None else self.area


@dataclass(frozen=True)
class Video:
    path: Path
    scene: str = ""  # shared by videos that show the same one

    @cached_property
    def digest(self) -> bytes:
        """Of the size and the start alone: a video set runs to a hundred gigabytes."""
        with self.path.open("rb") as file:
            return hashlib.sha256(b"%d " % self.path.stat().st_size + file.read(2**20)).digest()

    @cached_property
    def sequence(self) -> str:
        """Never from the file's name, since every camera has its clip.mp4."""
        return self.scene or self.digest.hex()[:16]

    @cached_property
    def fingerprint(self) -> str:
        return _short_hash(self.sequence)

    @cached_property
    def former_fingerprint(self) -> str:
        """What a model file from 0.2.0 or before lists it as."""
        return _short_hash(self.scene or self.path.name)


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


@dataclass(frozen=True)
class Origin:
    """One of several data sets that are trained on together."""

    name: str
    labelled: frozenset[int]  # the classes that its labellers looked for
    weight: float = 1.0  # how often an epoch shows each of its images


@dataclass(frozen=True)
class Sample:
    """One image, or one frame of a video, with its labels."""

    path: Path
    name: str  # what the label file calls it
    id: Id
    width: int  # upright
    height: int
    instances: tuple[Instance, ...]
    categories: Mapping[Id, int]  # its label file's category ids -> labels
    split: str | None = None
    conditions: Mapping[str, str] = field(default_factory=dict)
    video: Video | None = None
    frame: int = 0  # of the video, from 1
    origin: Origin | None = None

    @property
    def digest(self) -> str:
        if self.video:
            return hashlib.sha256(b"%d " % self.frame + self.video.digest).hexdigest()[:32]
        return self._file_digest

    @cached_property
    def _file_digest(self) -> str:
        return sha256(self.path)[:32]

    @property
    def fingerprint(self) -> str:
        """Short enough for a model file to list all its training images. A sequence's frames share one."""
        return self.video.fingerprint if self.video else self.digest[:16]

    @property
    def labels(self) -> set[int]:
        """Of the objects that training can learn from."""
        return {one.label for one in self.instances if not one.ignored and self.visible_box(one)}

    def overhang(self, instance: Instance) -> float:
        """How far the box reaches past the image, in pixels."""
        x1, y1, x2, y2 = instance.box
        return max(0, -x1, -y1, x2 - self.width, y2 - self.height)

    def visible_box(self, instance: Instance) -> Box | None:
        """The part of the box inside the image, or None where that is under a pixel wide or high."""
        x1, y1, x2, y2 = instance.box
        x1, y1, x2, y2 = max(x1, 0), max(y1, 0), min(x2, self.width), min(y2, self.height)
        return (x1, y1, x2, y2) if min(x2 - x1, y2 - y1) >= 1 else None

    def is_object(self, instance: Instance) -> bool:
        """Whether the box holds any of the image. Tools write [0, 0, 0, 0] for a slip, or for "nothing"."""
        x1, y1, x2, y2 = instance.box
        if self.width and self.height:  # unknown where detections are scored without the images
            x1, y1, x2, y2 = max(x1, 0), max(y1, 0), min(x2, self.width), min(y2, self.height)
        return x2 > x1 and y2 > y1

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
    format: str = "COCO"
    has_ids: bool = True  # of images and classes, which a plain list of detections could use
    stand_in: bool = False  # written by gloam, so perhaps from other labels in the same folder

    @property
    def may_resplit(self) -> bool:
        """Whether it is published as one test list, as RTTS is, which training has to divide."""
        return self.format == "VOC" and all(sample.split == "test" for sample in self.samples)

    @property
    def splits(self) -> list[str]:
        return sorted({sample.split for sample in self.samples if sample.split})

    def signature(self) -> str:
        """Changes with any image or label, but not when the data is moved. Stored runs hold it."""
        digest = hashlib.sha256()
        for sample in self.samples:
            labels = [(one.box, one.label, one.ignored, one.mask) for one in sample.instances]
            digest.update(repr((sample.digest, labels)).encode())
        return f"{len(self.samples)} images ({digest.hexdigest()[:12]})"

    def having(self, samples: Iterable[Sample]) -> Dataset:
        return replace(self, samples=tuple(samples))

    def with_classes(self, classes: Sequence[str], pairs: Mapping[int, int] | None = None) -> Dataset:
        """`pairs` gives each label's place among `classes`, by default by name. Other objects are dropped."""
        pairs = pairs or {label: classes.index(name) for label, name in enumerate(self.classes)}
        return replace(self, classes=tuple(classes)).having(
            replace(
                sample,
                instances=tuple(
                    replace(one, label=pairs[one.label]) for one in sample.instances if one.label in pairs
                ),
                categories={key: pairs.get(label, NO_CLASS) for key, label in sample.categories.items()},
            )
            for sample in self.samples
        )

    def split(self, name: str | None) -> Dataset:
        return self.having(sample for sample in self.samples if sample.split == name)
