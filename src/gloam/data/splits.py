"""Which images are trained on and which are scored."""

import hashlib
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from gloam.console import log, some_of
from gloam.data.dataset import Dataset, Sample, split_name
from gloam.errors import GloamError

WHOLE = "all"
_VAL_SHARE = 0.1


class TrainingSplits(NamedTuple):
    train: Dataset
    val: Dataset
    held_out: list[str]  # digests of the val images, if they were taken from train


def for_training(dataset: Dataset, seed: int) -> TrainingSplits:
    """Test images are in neither part, and no file is in both."""
    train, val = dataset.split("train"), dataset.split("val")
    if not train.samples:
        train = dataset.split(None)
    if not train.samples and dataset.source.is_file() and len(dataset.splits) == 1:
        log.warning("Training on %s as asked, though it is marked as %s", dataset.source, dataset.splits[0])
        train, val = dataset, dataset.having(())
    if not train.samples:
        raise GloamError(
            f"{dataset.source} has only {' and '.join(dataset.splits)} images. Add a train split."
        )

    if train is not dataset:
        scored = {sample.digest for sample in dataset.samples if sample.split in ("val", "test")}
        if copies := [sample.name for sample in train.samples if sample.digest in scored]:
            log.warning(
                "Not training on %d images that are also in val or test: %s", len(copies), some_of(copies)
            )
            train = train.having(sample for sample in train.samples if sample.digest not in scored)

    held_out: list[str] = []
    if not val.samples:
        held_out = _hold_out(train, seed)
        val = _having_digests(train, set(held_out))
        chosen = {sample.digest for sample in val.samples}
        train = train.having(sample for sample in train.samples if sample.digest not in chosen)
        log.warning(
            "The data has no val split: holding out %d train images (seed %d)", len(val.samples), seed
        )
    for name, part in (("train", train), ("val", val)):
        if not any(map(_has_objects, part.samples)):
            raise GloamError(
                f"The {name} split of {dataset.source} has no usable boxes. Label some objects in it."
            )
    return TrainingSplits(train, val, held_out)


def for_scoring(dataset: Dataset, name: str | None, held_out: Collection[str] = ()) -> tuple[str, Dataset]:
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
    if held_out and name in ("train", "val") and (val := _having_digests(dataset, set(held_out))).samples:
        rest = dataset.having(
            sample for sample in dataset.split(None).samples if sample.digest not in held_out
        )
        return name, val if name == "val" else rest
    raise GloamError(f"{dataset.source} has no split '{name}'. Choose from {', '.join([*splits, WHOLE])}.")


def _has_objects(sample: Sample) -> bool:
    return any(not instance.crowd and sample.visible_box(instance) for instance in sample.instances)


def _having_digests(dataset: Dataset, digests: set[str]) -> Dataset:
    return dataset.having(
        replace(sample, split="val") for sample in dataset.samples if sample.digest in digests
    )


def _hold_out(train: Dataset, seed: int) -> list[str]:
    """Drawn by content, so copies of one file stay together and neither names nor order matter."""

    def draw(digest: str) -> bytes:
        return hashlib.sha256(f"{seed} {digest}".encode()).digest()

    labelled = {sample.digest for sample in train.samples if _has_objects(sample)}
    background = {sample.digest for sample in train.samples} - labelled
    if len(labelled) < 2:
        raise GloamError(
            f"{train.source} has usable boxes in {len(labelled)} distinct train images. Training needs at "
            "least two, so that one can be held out for scoring. Label more images."
        )
    return [
        *sorted(labelled, key=draw)[: max(1, round(_VAL_SHARE * len(labelled)))],
        *sorted(background, key=draw)[: round(_VAL_SHARE * len(background))],
    ]
