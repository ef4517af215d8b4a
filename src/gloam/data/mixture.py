"""Several data sets as one, each of which may label only some of the classes."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace

from gloam.data.classes import match_classes
from gloam.data.dataset import Dataset, Origin
from gloam.support.console import log, some_of
from gloam.support.errors import GloamError

SET_COLUMN = "set"  # the condition under which each set's val is scored apart
_HEAVIEST = 1000


def joined_classes(sets: Sequence[Dataset], chosen: Sequence[str] | None = None) -> tuple[str, ...]:
    """The `chosen` names or, by default, every set's, each spelt as by the first set that has it."""
    if chosen is None:
        classes: list[str] = []
        for dataset in sets:
            pairs = match_classes(dataset.classes, classes)
            classes += [name for label, name in enumerate(dataset.classes) if label not in pairs]
        return tuple(classes)
    found = {label for dataset in sets for label in match_classes(chosen, dataset.classes)}
    if unknown := [name for label, name in enumerate(chosen) if label not in found]:
        raise GloamError(
            f"--classes names '{unknown[0]}' twice, or the data has no such class. Choose from "
            f"{some_of(joined_classes(sets), 100)}."
        )
    return tuple(chosen)


def under_classes(
    sets: Sequence[Dataset], classes: Sequence[str], weights: Sequence[float] | None = None
) -> list[Dataset]:
    """Each set labelled by `classes`. Where there are several, each image knows its `Origin`."""
    weights = [1.0] * len(sets) if weights is None else weights
    if len(weights) != len(sets) or not all(math.isfinite(one) and 0 < one <= _HEAVIEST for one in weights):
        raise GloamError(
            f"--weights needs a number over 0 and up to {_HEAVIEST} for each DATA, {len(sets)} in all, not "
            f"{some_of(weights, 20) or 'none'}."
        )
    if len(sets) == 1 and weights[0] != 1:
        raise GloamError("--weights sets one DATA against another, and there is only one. Leave it out.")
    relabelled = []
    for dataset, name, weight in zip(sets, _names(sets), weights, strict=True):
        if not (pairs := match_classes(dataset.classes, classes)):
            raise GloamError(
                f"{dataset.source} has none of the classes {some_of(classes, 20)}. Leave it out, or add one "
                f"of its own to --classes: {some_of(dataset.classes, 20)}."
            )
        dataset = dataset if dataset.classes == tuple(classes) else dataset.with_classes(classes, pairs)
        if len(sets) > 1:
            origin = Origin(name, frozenset(pairs.values()), weight)
            if lacked := [one for label, one in enumerate(classes) if label not in origin.labelled]:
                log.info("%s does not label, so never teaches as background: %s", name, some_of(lacked, 20))
            dataset = dataset.having(
                replace(sample, origin=origin, conditions={SET_COLUMN: name}) for sample in dataset.samples
            )
        relabelled.append(dataset)
    return relabelled


def class_groups(dataset: Dataset, earlier: Sequence[int] = ()) -> tuple[int, ...]:
    """A number for each class, shared by those that the same sets label and that were `earlier` together."""
    origins = list(dict.fromkeys(sample.origin for sample in dataset.samples if sample.origin))
    keys = [
        (earlier[label] if earlier else 0, *(label in origin.labelled for origin in origins))
        for label in range(len(dataset.classes))
    ]
    distinct = list(dict.fromkeys(keys))
    return tuple(map(distinct.index, keys)) if len(distinct) > 1 else ()


def _names(sets: Sequence[Dataset]) -> list[str]:
    """As few of the paths' last parts as tell the sets apart."""
    paths = [dataset.source.resolve() for dataset in sets]
    for index, path in enumerate(paths):
        if path in paths[:index]:
            raise GloamError(f"{sets[index].source} is given twice. To show it more often, use --weights.")
    depth = 1
    while len({path.parts[-depth:] for path in paths}) < len(paths):
        depth += 1
    return [os.path.join(*path.parts[-depth:]) for path in paths]
