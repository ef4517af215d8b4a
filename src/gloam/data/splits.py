"""Which images are scored."""

from gloam.data.dataset import Dataset, split_name
from gloam.data.leaks import NONE_SEEN, SeenImages, copied, names_of, partition
from gloam.support.console import log
from gloam.support.errors import GloamError

WHOLE = "all"


def select(dataset: Dataset, name: str | None, held_out: frozenset[str] = frozenset()) -> tuple[str, Dataset]:
    """The named split; by default val, else test, else everything.

    Where the data has no val split, the images that a model's training `held_out` can be named as one.
    """
    splits = dataset.splits
    if name is None and _resplit(dataset, held_out):
        name = "val"
    if name is None:
        name = next((split for split in ("val", "test", "train") if split in splits), WHOLE)
    name = split_name(name) or name.lower()
    if name == WHOLE:
        return name, dataset
    if name in splits:
        return name, dataset.split(name)
    if held_out and name in ("train", "val"):
        val, rest = partition(dataset, held_out)
        if val.samples:
            return name, val if name == "val" else rest
    raise GloamError(f"{dataset.source} has no split '{name}'. Choose from {', '.join([*splits, WHOLE])}.")


def for_scoring(
    dataset: Dataset, name: str | None, seen_images: SeenImages = NONE_SEEN
) -> tuple[str, Dataset]:
    """As `select`, but a val or test split loses the images that the model was trained on."""
    name, part = select(dataset, name, seen_images.held_out)
    seen, unseen = partition(part, seen_images.trained_on)
    if name not in ("val", "test"):
        if seen.samples:
            hint = ". --split val scores those that it held out" * bool(seen_images.held_out)
            log.warning(
                "The model was trained on %d of these %d images%s", len(seen.samples), len(part.samples), hint
            )
        return name, part
    if not unseen.samples:
        raise GloamError(
            f"The model was trained on every {name} image of {dataset.source}. Score other images, or use "
            f"--split {WHOLE}."
        )
    if seen.samples:
        log.warning(
            "Leaving out %d images that the model was trained on: %s", len(seen.samples), names_of(seen)
        )
    if not seen_images.trained_on and (twins := copied(part, dataset.split("train"))).samples:
        log.warning("%d %s images are also in the train split: %s", len(twins.samples), name, names_of(twins))
    return name, unseen


def split_note(dataset: Dataset, name: str, seen_images: SeenImages, stride: int) -> str:
    """What every score must say of a split that is not simply the data's own."""
    notes = []
    if name != WHOLE and (name not in dataset.splits or _resplit(dataset, seen_images.held_out)):
        notes.append(
            "drawn for training" + ("" if seen_images.seed is None else f" with seed {seen_images.seed}")
        )
    if name == WHOLE and (seen := partition(dataset, seen_images.trained_on)[0].samples):
        notes.append(f"including {len(seen)} that the model was trained on")
    if stride > 1:
        notes.append(f"one frame in {stride}")
    return ", ".join(notes)


def _resplit(dataset: Dataset, held_out: frozenset[str]) -> bool:
    return dataset.may_resplit and bool(partition(dataset, held_out)[0].samples)
