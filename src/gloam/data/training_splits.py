"""Which images are trained on, and which are held back to score the training."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from gloam.data.dataset import Dataset, Sample
from gloam.data.leaks import NONE_SEEN, SeenImages, copied, names_of, partition, without_lookalikes
from gloam.support.console import log
from gloam.support.errors import GloamError

_VAL_SHARE = 0.1
_LEAST_TO_CHOOSE = 20


class TrainingSplits(NamedTuple):
    train: Dataset
    val: Dataset
    seen_images: SeenImages  # of a model trained on them

    @property
    def val_can_choose(self) -> bool:
        """On a handful of held-out images, the top score goes to a lucky epoch and not to the best one."""
        return not self.seen_images.held_out or len(self.val.samples) >= _LEAST_TO_CHOOSE


def for_training(
    sets: Sequence[Dataset], seed: int, earlier: SeenImages = NONE_SEEN, drop_lookalikes: bool = True
) -> TrainingSplits:
    """Of sets with the same classes. `earlier` is what the --init model and the teacher have met.

    Test images are in neither part, and no train image is a copy of any set's val or test image.
    """
    trains, vals, tests, drawn = zip(*(_divided(dataset, seed, earlier) for dataset in sets), strict=True)
    train, val, test = (_together(parts) for parts in (trains, vals, tests))
    scored = _together([val, test])
    if len(sets) > 1 and (twins := copied(train, scored)).samples:
        _, train = partition(train, {sample.fingerprint for sample in twins.samples})
        log.warning(
            "Not training on %d images that another set has in val or test: %s",
            *(len(twins.samples), names_of(twins)),
        )
    if drop_lookalikes:
        train = without_lookalikes(train, scored.samples)
    held_out = frozenset[str]().union(*drawn)
    vals = tuple(_unseen(part, earlier) for part in vals)
    for dataset, own_val in zip(sets, vals, strict=True):
        own_train = [sample for sample in train.samples if sample.origin == dataset.samples[0].origin]
        for name, samples in (("train", own_train), ("val", own_val.samples)):
            if not any(map(_has_objects, samples)):
                raise GloamError(
                    f"The {name} split of {dataset.source} has no usable boxes. Label some objects in it."
                )
    trained_on = earlier.trained_on | {sample.fingerprint for sample in train.samples}
    return TrainingSplits(
        train, _together(vals), SeenImages(trained_on, held_out, seed if held_out else None)
    )


class _Divided(NamedTuple):
    train: Dataset
    val: Dataset
    test: Dataset
    held_out: frozenset[str]  # the val split, if it had to be drawn


def _divided(dataset: Dataset, seed: int, earlier: SeenImages) -> _Divided:
    train, val = _given_splits(dataset)
    held_out: frozenset[str] = frozenset()
    if not val.samples:
        held_out = _hold_out(train, seed, earlier.trained_on)
        val, train = partition(train, held_out)
        log.warning(
            "%s has no val split: holding out %d train images (seed %d)",
            dataset.source,
            len(val.samples),
            seed,
        )
    test = dataset.having(()) if "test" in train.splits else dataset.split("test")
    return _Divided(train, val, test, held_out)


def _together(parts: Sequence[Dataset]) -> Dataset:
    return parts[0].having(sample for part in parts for sample in part.samples)


def _unseen(val: Dataset, earlier: SeenImages) -> Dataset:
    seen, unseen = partition(val, earlier.trained_on)
    if seen.samples:
        outcome = "are left out" if unseen.samples else "will flatter its scores"
        log.warning(
            "%d val images trained the --init model or the teacher, and %s", len(seen.samples), outcome
        )
    return unseen if unseen.samples else val


def _given_splits(dataset: Dataset) -> tuple[Dataset, Dataset]:
    train, unsplit = dataset.split("train"), dataset.split(None)
    if train.samples and unsplit.samples:
        log.warning(
            "Not training on %d images that are in no split: %s", len(unsplit.samples), names_of(unsplit)
        )
    train = train if train.samples else unsplit
    if not train.samples:
        if dataset.may_resplit:
            log.warning("%s has no train split: dividing its test list", dataset.source)
            return dataset.split("test"), dataset.having(())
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
    if (twins := copied(train, scored)).samples:
        _, train = partition(train, {sample.fingerprint for sample in twins.samples})
        if not train.samples:
            raise GloamError(
                f"Every train image of {dataset.source} is also in val or test. Separate them, or give the "
                "train annotation file alone."
            )
        log.warning(
            "Not training on %d images that are also in val or test: %s", len(twins.samples), names_of(twins)
        )
    return train, dataset.split("val")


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


def _has_objects(sample: Sample) -> bool:
    return any(not instance.ignored and sample.visible_box(instance) for instance in sample.instances)
