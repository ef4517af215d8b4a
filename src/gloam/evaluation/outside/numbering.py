"""Which classes a detector's bare numbers stand for."""

import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path

from gloam.data.classes import match_classes
from gloam.data.coco.names import COCO_GAPS, COCO_IDS, COCO_NAMES
from gloam.data.dataset import NO_CLASS, Dataset, Id
from gloam.evaluation.outside.listing import Listing, found_objects
from gloam.support.errors import GloamError
from gloam.support.files import PathLike, read_lines

type Numbering = PathLike | Sequence[str] | None  # a key of `TITLES`, a file of class names, or those names
type Table = Mapping[Id, int]  # a number -> the data's label

OWN, OWN_FROM_ONE, IN_ORDER = "labels", "labels+1", "order"
TITLES = {
    OWN: "the labels' own numbers",
    OWN_FROM_ONE: "the labels' own numbers plus 1",
    IN_ORDER: "the labels' classes in their order, from 0",
    "coco80": "COCO's 80 classes from 0",
    "coco80+1": "COCO's 80 classes from 1",
    "coco91": "COCO's own ids, from 1 to 90",
}
COCO_NUMBERINGS: dict[str, dict[Id, str]] = {
    "coco80": dict(enumerate(COCO_NAMES)),
    "coco80+1": dict(enumerate(COCO_NAMES, 1)),
    "coco91": dict(zip(COCO_IDS, COCO_NAMES, strict=True)),
}
_SURE_FACTOR, _SURE_OBJECTS = 10, 20
_CHOICES = f"{', '.join(TITLES)}, or a file of class names"


def listed_names(source: PathLike | Sequence[str]) -> dict[Id, str]:
    """From a file with a name on each line, or from a list: the first is number 0."""
    if isinstance(source, str | os.PathLike):
        if not Path(source).is_file():
            raise GloamError(f"There is no numbering '{source}'. Choose from {_CHOICES}.")
        source = [line for line in read_lines(Path(source)) if line.strip()]
    return {number: str(name).strip() for number, name in enumerate(source)}


def own_tables(listing: Listing, split: Dataset, whole: Dataset) -> dict[str, Table]:
    """The data's own ids. Where it has none of that kind, its classes count from 0 in their order."""
    in_order: dict[Id, int] = {label: label for label in range(len(whole.classes))}
    own = in_order
    if whole.format == "YOLO" or (whole.has_ids and not listing.is_text):
        shared = {id(one.categories): one.categories for one in (*whole.samples, *split.samples)}
        own = {key: label for table in shared.values() for key, label in table.items()}
        own |= split.samples[0].categories
    from_one: dict[Id, int] = {key + 1: label for key, label in own.items() if isinstance(key, int)}
    return {OWN: own, OWN_FROM_ONE: from_one, IN_ORDER: in_order}


def told_numbering(
    listing: Listing, own: Mapping[str, Table], whole: Dataset, mapping: Mapping[str, str]
) -> str:
    """The one that the numbers show. The boxes can object to it, and settle a doubt if they leave none."""
    used = listing.first_uses.keys()
    tables = {**own, **{key: _coco_table(key, used, whole, mapping) for key in COCO_NUMBERINGS}}
    fitting = [
        key
        for key, table in tables.items()
        if used <= table.keys() and (key == OWN or any(table[number] != NO_CLASS for number in used))
    ]
    if not (usual := _usual(listing, whole, fitting, mapping)):
        return OWN  # under which the first stray number is named
    pairs = cache(lambda: Counter(found_objects(listing.entries)))

    def differ(first: str, second: str) -> bool:
        return any(tables[first].get(number) != tables[second].get(number) for number in used)

    def beats(rival: str, other: str, factor: int = 2, least: int = 1) -> bool:
        """Whether it names far more of the objects rightly, among those on which the two differ."""
        wins: Counter[tuple[bool, ...]] = Counter()
        for (number, label), count in pairs().items() if differ(rival, other) else ():
            wins[*(tables[key].get(number) == label for key in (rival, other))] += count
        return wins[True, False] >= max(factor * wins[False, True] + 1, least)

    best = first = usual[0]
    # COCO's format defines a result's ids as the labels' own, so a poor detector's are not second-guessed.
    rivals = [key for key in fitting if key in COCO_NUMBERINGS or listing.is_text or key in usual]
    rivals += [] if first in own else list(own)
    for rival in rivals:
        best = rival if beats(rival, best) else best
    others = [key for key in usual if differ(best, key)]
    if best in fitting and all(beats(best, other, _SURE_FACTOR, _SURE_OBJECTS) for other in others):
        return best
    if {best, *others} == {OWN, OWN_FROM_ONE}:
        doubt = "whether its class numbers count from 0 or 1"
    else:
        doubt = f"its numbering, which could be {' or '.join(TITLES[key] for key in (best, *others))}"
    clear = all(beats(best, other) for other in others)
    hint = f"Its boxes agree best with the labels under --numbering {best}. " * clear
    raise GloamError(f"{listing.source} does not show {doubt}. {hint}State it with --numbering: {_CHOICES}.")


def _usual(listing: Listing, whole: Dataset, fitting: Sequence[str], mapping: Mapping[str, str]) -> list[str]:
    """Those that tools write in this form: the data's own before COCO's, and rare ones only if none fits."""
    if listing.is_text:
        ranks = [[OWN], ["coco80"], ["coco91"]]
    else:
        own = [OWN, OWN_FROM_ONE] if whole.format == "YOLO" else [OWN] * whole.has_ids
        ranks = [own, ["coco80", "coco91"], ["coco80+1"]]
    if mapping:  # which acts on a detector's own names
        del ranks[0]
    return next(filter(None, ([key for key in rank if key in fitting] for rank in ranks)), [])


def _coco_table(key: str, used: Collection[Id], whole: Dataset, mapping: Mapping[str, str]) -> Table:
    pairs = match_classes(COCO_NAMES, whole.classes)
    for ours, theirs in mapping.items():
        if (name := match_classes([ours], COCO_NAMES)) and (label := match_classes([theirs], whole.classes)):
            pairs[name[0]] = label[0]
    table = {number: pairs.get(place, NO_CLASS) for place, number in enumerate(COCO_NUMBERINGS[key])}
    # A network with 91 outputs picks a gap now and then. Only an id past 80 shows that it is one.
    if key == "coco91" and any(isinstance(number, int) and number > len(COCO_NAMES) for number in used):
        table |= dict.fromkeys(COCO_GAPS, NO_CLASS)
    return table
