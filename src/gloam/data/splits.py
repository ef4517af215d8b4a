"""Which images are trained on and which are scored."""

import hashlib
from collections.abc import Mapping, Set
from typing import Any, NamedTuple

from gloam.console import log, some_of
from gloam.data.dataset import Dataset, Sample, split_name
from gloam.errors import GloamError

WHOLE = "all"
_VAL_SHARE = 0.1
_LEAST_TO_CHOOSE = 20


class Exposure(NamedTuple):
    """What a model has met, as fingerprints of image files. Its model file keeps them."""

    trained_on: frozenset[str] = frozenset()
    held_out: frozenset[str] = frozenset()  # the val split made for it, if the data had none

    @classmethod
    def from_notes(cls, notes: Mapping[str, Any]) -> "Exposure":
        return cls(*(frozenset(notes.get(name, ())) for name in cls._fields))

    def to_notes(self) -> dict[str, list[str]]:
        return {name: sorted(fingerprints) for name, fingerprints in self._asdict().items()}


NO_EXPOSURE = Exposure()


class TrainingSplits(NamedTuple):
    train: Dataset
    val: Dataset
    exposure: Exposure  # of a model trained on them

    @property
    def val_can_choose(self) -> bool:
        """On a handful of held-out images, the top score goes to a lucky epoch and not to the best one."""
        return not self.exposure.held_out or len(self.val.samples) >= _LEAST_TO_CHOOSE


def for_training(dataset: Dataset, seed: int, earlier: Exposure = NO_EXPOSURE) -> TrainingSplits:
    """Test images are in neither part, and no file is in both. `earlier` is the --init model's."""
    train, val = _given_splits(dataset)
    held_out: frozenset[str] = frozenset()
    if not val.samples:
        held_out = _hold_out(train, seed, earlier.trained_on)
        val, train = _partition(train, held_out)
        log.warning(
            "The data has no val split: holding out %d train images (seed %d)", len(val.samples), seed
        )
    seen, unseen = _partition(val, earlier.trained_on)
    if seen.samples:
        outcome = "are left out" if unseen.samples else "will flatter its scores"
        log.warning("%d val images trained the --init model, and %s", len(seen.samples), outcome)
        val = unseen if unseen.samples else val
    for name, part in (("train", train), ("val", val)):
        if not any(map(_has_objects, part.samples)):
            raise GloamError(
                f"The {name} split of {dataset.source} has no usable boxes. Label some objects in it."
            )
    trained_on = earlier.trained_on | {sample.fingerprint for sample in train.samples}
    return TrainingSplits(train, val, Exposure(trained_on, held_out))


def select(dataset: Dataset, name: str | None, held_out: frozenset[str] = frozenset()) -> tuple[str, Dataset]:
    """The named split; by default val, else test, else everything.

    Where the data has no val split, the images that a model's training `held_out` can be named as one.
    """
    splits = dataset.splits
    if name is None:
        name = next((split for split in ("val", "test", "train") if split in splits), WHOLE)
    name = split_name(name) or name.lower()
    if name == WHOLE:
        return name, dataset
    if name in splits:
        return name, dataset.split(name)
    if held_out and name in ("train", "val"):
        val, rest = _partition(dataset, held_out)
        if val.samples:
            return name, val if name == "val" else rest
    raise GloamError(f"{dataset.source} has no split '{name}'. Choose from {', '.join([*splits, WHOLE])}.")


def for_scoring(dataset: Dataset, name: str | None, exposure: Exposure = NO_EXPOSURE) -> tuple[str, Dataset]:
    """As `select`, but a val or test split loses the images that the model was trained on."""
    name, part = select(dataset, name, exposure.held_out)
    seen, unseen = _partition(part, exposure.trained_on)
    if name not in ("val", "test"):
        if seen.samples:
            log.warning(
                "The model was trained on %d of these %d images", len(seen.samples), len(part.samples)
            )
        return name, part
    if not unseen.samples:
        raise GloamError(
            f"The model was trained on every {name} image of {dataset.source}. Score other images, or use "
            f"--split {WHOLE}."
        )
    if seen.samples:
        log.warning(
            "Leaving out %d images that the model was trained on: %s", len(seen.samples), _names(seen)
        )
    if not exposure.trained_on and (copies := _copies(part, dataset.split("train"))).samples:
        log.warning("%d %s images are also in the train split: %s", len(copies.samples), name, _names(copies))
    return name, unseen


def _given_splits(dataset: Dataset) -> tuple[Dataset, Dataset]:
    train, unsplit = dataset.split("train"), dataset.split(None)
    if train.samples and unsplit.samples:
        log.warning(
            "Not training on %d images that are in no split: %s", len(unsplit.samples), _names(unsplit)
        )
    train = train if train.samples else unsplit
    if not train.samples:
        if dataset.source.is_file() and len(dataset.splits) == 1:
            log.warning(
                "Training on %s as asked, though it is marked as %s", dataset.source, dataset.splits[0]
            )
            return dataset, dataset.having(())
        raise GloamError(
            f"{dataset.source} has only {' and '.join(dataset.splits)} images. Add a train split, or give "
            "the annotation file itself to train on it regardless."
        )
    scored = dataset.having(sample for sample in dataset.samples if sample.split in ("val", "test"))
    if (copies := _copies(train, scored)).samples:
        _, train = _partition(train, {sample.fingerprint for sample in copies.samples})
        if not train.samples:
            raise GloamError(
                f"Every train image of {dataset.source} is also in val or test. Separate them, or give the "
                "train annotation file alone."
            )
        log.warning(
            "Not training on %d images that are also in val or test: %s", len(copies.samples), _names(copies)
        )
    return train, dataset.split("val")


def _copies(part: Dataset, others: Dataset) -> Dataset:
    """The images of `part` that `others` has too. Only files of equal size are read."""

    def sized(dataset: Dataset) -> list[tuple[Sample, int]]:
        return [(sample, sample.path.stat().st_size) for sample in dataset.samples if sample.path.exists()]

    ours, theirs = sized(part), sized(others)
    sizes = {size for _, size in ours} & {size for _, size in theirs}
    known = {sample.fingerprint for sample, size in theirs if size in sizes}
    return part.having(sample for sample, size in ours if size in sizes and sample.fingerprint in known)


def _partition(dataset: Dataset, fingerprints: Set[str]) -> tuple[Dataset, Dataset]:
    """The images with those fingerprints, and the others."""
    if not fingerprints:
        return dataset.having(()), dataset
    among = dataset.having(sample for sample in dataset.samples if sample.fingerprint in fingerprints)
    return among, dataset.having(
        sample for sample in dataset.samples if sample.fingerprint not in fingerprints
    )


def _names(dataset: Dataset) -> str:
    return some_of([sample.name for sample in dataset.samples])


def _has_objects(sample: Sample) -> bool:
    return any(not instance.crowd and sample.visible_box(instance) for instance in sample.instances)


def _hold_out(train: Dataset, seed: int, seen: frozenset[str]) -> frozenset[str]:
    """Drawn by content, so copies of one file stay together and neither names nor order matter."""

    def draw(fingerprint: str) -> tuple[bool, bytes]:
        return fingerprint in seen, hashlib.sha256(f"{seed} {fingerprint}".encode()).digest()

    labelled = {sample.fingerprint for sample in train.samples if _has_objects(sample)}
    background = {sample.fingerprint for sample in train.samples} - labelled
    if len(labelled) < 2:
        raise GloamError(
            f"{train.source} has usable boxes in {len(labelled)} distinct train images. Training needs at "
            "least two, so that one can be held out for scoring. Label more images."
        )
    with_objects = sorted(labelled, key=draw)[: max(1, round(_VAL_SHARE * len(labelled)))]
    return frozenset(with_objects + sorted(background, key=draw)[: round(_VAL_SHARE * len(background))])
