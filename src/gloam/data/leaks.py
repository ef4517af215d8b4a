"""Keeping track of the images that a model has met, and of those that two splits share."""

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence, Set
from pathlib import Path
from typing import Any, NamedTuple

from gloam.data.dataset import Dataset, Sample
from gloam.data.likeness import Likeness, Pair
from gloam.data.problems import Problems
from gloam.support.console import log, some_of

_MOST_LOOKALIKES = 0.25  # of the train images
_LEAST_SCENE, _LEAST_FIXED_VIEW = 6, 20  # pictures


class SeenImages(NamedTuple):
    """What a model has met, as fingerprints of image files. Its model file keeps them."""

    trained_on: frozenset[str] = frozenset()
    held_out: frozenset[str] = frozenset()  # the val split made for it, if the data had none
    seed: int | None = None  # which drew that split

    @classmethod
    def from_notes(cls, notes: Mapping[str, Any]) -> SeenImages:
        trained_on, held_out = (frozenset(notes.get(name, ())) for name in ("trained_on", "held_out"))
        return cls(trained_on, held_out, notes.get("split_seed"))

    def to_notes(self) -> dict[str, Any]:
        return {
            "trained_on": sorted(self.trained_on),
            "held_out": sorted(self.held_out),
            "split_seed": self.seed,
        }


NONE_SEEN = SeenImages()


def partition(dataset: Dataset, fingerprints: Set[str]) -> tuple[Dataset, Dataset]:
    """The images with those fingerprints, and the others."""
    if not fingerprints:
        return dataset.having(()), dataset

    def listed(sample: Sample) -> bool:
        video = sample.video
        return sample.fingerprint in fingerprints or bool(video and video.former_fingerprint in fingerprints)

    among = dataset.having(filter(listed, dataset.samples))
    return among, dataset.having(itertools.filterfalse(listed, dataset.samples))


def copies(part: Dataset, others: Dataset) -> list[tuple[Sample, Sample]]:
    """Each image of `part` that `others` has too, with its twin. Only files of equal size are read."""

    def sized(dataset: Dataset) -> list[tuple[Sample, int]]:
        present = (sample for sample in dataset.samples if sample.video or os.path.exists(sample.path))
        return [(sample, 0 if sample.video else sample.path.stat().st_size) for sample in present]

    ours, theirs = sized(part), sized(others)
    sizes = {size for _, size in ours} & {size for _, size in theirs}
    known = {sample.fingerprint: sample for sample, size in theirs if size in sizes}
    return [
        (sample, known[sample.fingerprint])
        for sample, size in ours
        if size in sizes and sample.fingerprint in known
    ]


def copied(part: Dataset, others: Dataset) -> Dataset:
    return part.having(sample for sample, _ in copies(part, others))


def fixed_views(matches: Iterable[Pair], images: int) -> set[Path]:
    """Of a data set's `images`, those that show one scene too often to be copies of one picture."""
    scene_of: dict[Path, list[Path]] = {}
    for pair in matches:
        fewer, more = sorted((scene_of.setdefault(one.path, [one.path]) for one in pair), key=len)
        if fewer is not more:
            more += fewer
            scene_of |= dict.fromkeys(fewer, more)
    crowded = {path for path, scene in scene_of.items() if len(scene) >= _LEAST_SCENE}
    if len(crowded) > max(_MOST_LOOKALIKES * images, _LEAST_SCENE):
        # Where such scenes make up the set, a lone pair is one more of its views.
        return set(scene_of) if 2 * len(crowded) > images else crowded
    return {path for path in crowded if len(scene_of[path]) >= _LEAST_FIXED_VIEW}


def without_lookalikes(train: Dataset, scored: Sequence[Sample], drawn: Set[str] = frozenset()) -> Dataset:
    """A resized or recompressed copy of a scored image would flatter the score as much as the file itself.

    No class loses its last train images for looking like those that were `drawn` for val.
    """
    pairs = Likeness([*train.samples, *scored], Problems()).pairs(train.samples, scored)
    _, rest = partition(train, {sample.fingerprint for sample, _ in pairs})
    taught = set[int]().union(*(sample.labels for sample in rest.samples))
    twins = train.having(
        sample for sample, twin in pairs if sample.labels <= taught or twin.fingerprint not in drawn
    )
    if len(pairs) > _MOST_LOOKALIKES * len(train.samples):
        log.warning(
            "%d train images look like val or test images, as from a fixed camera. They are too many to be "
            "copies, so they stay, but the scores will say little of other scenes",
            len(pairs),
        )
        return train
    if spared := len(pairs) - len(twins.samples):
        log.warning("%d train images look like val ones, but stay: they are the last of their class", spared)
    if twins.samples:
        log.warning(
            "Not training on %d images that look the same as val or test ones: %s",
            len(twins.samples),
            names_of(twins),
        )
    return partition(train, {sample.fingerprint for sample in twins.samples})[1]


def names_of(dataset: Dataset) -> str:
    return some_of([sample.name for sample in dataset.samples])
