"""Which images are trained on, and which are held back to score the training."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gloam.data.dataset import Dataset
from gloam.data.leaks import NONE_SEEN, SeenImages, copied, names_of, partition, without_lookalikes
from gloam.support.console import log, some_of
from gloam.support.errors import GloamError

_VAL_SHARE = 0.1
_LEAST_TO_CHOOSE = 20
_RULES = "split_rules"  # absent from the runs of 0.2.0 and before


class TrainingSplits(NamedTuple):
    train: Dataset
    val: Dataset
    seen_images: SeenImages  # of a model trained on them

    def description(self) -> dict[str, Any]:
        """For a run's settings, which a resumed run must repeat."""
        return {"train": self.train.signature(), "val": self.val.signature(), _RULES: 2}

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
    held_out = frozenset[str]().union(*drawn)
    if drop_lookalikes:
        train = without_lookalikes(train, scored.samples, held_out)
    vals = tuple(_unseen(part, earlier) for part in vals)
    for dataset, own_val in zip(sets, vals, strict=True):
        own_train = [sample for sample in train.samples if sample.origin == dataset.samples[0].origin]
        for name, samples in (("train", own_train), ("val", own_val.samples)):
            if not any(sample.labels for sample in samples):
                raise GloamError(
                    f"The {name} split of {dataset.source} has no usable boxes. Label some objects in it."
                )
    trained_on = earlier.trained_on | {sample.fingerprint for sample in train.samples}
    return TrainingSplits(
        train, _together(vals), SeenImages(trained_on, held_out, seed if held_out else None)
    )


def has_former_rules(description: Mapping[str, Any]) -> bool:
    return _RULES not in description


def as_begun(
    dataset: Dataset, seen_images: SeenImages, description: Mapping[str, Any], earlier: SeenImages
) -> TrainingSplits | None:
    """The split of a run that an earlier release drew by other rules. None if the data is not that run's."""
    train, val = _given_splits(dataset)
    if seen_images.held_out:
        val, train = partition(train, seen_images.held_out)
    train, val = partition(train, seen_images.trained_on)[0], _unseen(val, earlier)
    for name, part in (("train", train), ("val", val)):
        # Today's readers may leave out an image whose labels are faulty.
        count = int(description[name].split()[0])
        if not part.samples or abs(len(part.samples) - count) > count // 100:
            return None
    if (train.signature(), val.signature()) != (description["train"], description["val"]):
        log.warning("Resuming with the run's own split, though some labels now read differently")
    return TrainingSplits(train, val, seen_images)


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

    shown: dict[str, set[int]] = defaultdict(set)
    for sample in train.samples:
        shown[sample.fingerprint] |= sample.labels
    labelled = {fingerprint for fingerprint, labels in shown.items() if labels}
    background = shown.keys() - labelled
    if len(labelled) < 2:
        raise GloamError(
            f"{train.source} has usable boxes in {len(labelled)} distinct train images. Training needs at "
            "least two, so that one can be held out for scoring. Label more images."
        )
    # Each class keeps half of its images or more, so one that is labelled once is always learned.
    counts = Counter(label for labels in shown.values() for label in labels)
    spare = {label: count // 2 for label, count in counts.items()}
    held_out: list[str] = []
    for fingerprint in sorted(labelled, key=draw):
        if len(held_out) < max(1, round(_VAL_SHARE * len(labelled))) and all(
            map(spare.get, shown[fingerprint])
        ):
            held_out.append(fingerprint)
            spare |= {label: spare[label] - 1 for label in shown[fingerprint]}
    if not held_out:
        lone = [train.classes[label] for label in sorted(counts) if counts[label] == 1]
        raise GloamError(
            f"No image of {train.source} can be held out for scoring, since each is the only one of a class "
            f"({some_of(lone)}). Label more images, or add a val split."
        )
    return frozenset(held_out + sorted(background, key=draw)[: round(_VAL_SHARE * len(background))])
