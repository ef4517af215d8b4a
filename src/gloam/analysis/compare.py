"""Evaluations of the same images side by side, with a paired interval on each difference."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gloam.evaluation.gaps import Group, Key, groups_of, standings
from gloam.evaluation.matching import Coverage
from gloam.evaluation.precision import average_precision, interval, mean_over_classes, resamples
from gloam.evaluation.saved import SavedMatches, load_matches
from gloam.evaluation.scores import condition_groups
from gloam.report.comparison import Comparison, Contrast, Entrant, Row, Unevenness, write_comparison
from gloam.support.console import log, some_of
from gloam.support.errors import GloamError
from gloam.support.files import PathLike, new_file, write_json
from gloam.support.wording import counted

PRODUCTS = JSON_NAME, PAGE_NAME = "comparison.json", "comparison.html"


def compare(evaluations: Sequence[PathLike], *, out: PathLike | None = None) -> Comparison:
    """Each folder from `gloam eval` against the first, on the images and classes that all share."""
    if isinstance(evaluations, str | os.PathLike) or len(evaluations) < 2:
        raise GloamError(
            "A comparison needs at least two evaluations. Give the folders that 'gloam eval' wrote."
        )
    for product in PRODUCTS if out else ():
        new_file(Path(out or "", product))
    folders = [Path(folder) for folder in evaluations]
    saved = [load_matches(folder) for folder in folders]
    shared = _shared_images(saved, folders)
    images = _without_absent(saved, shared)
    classes = [name for name in saved[0].classes if all(name in one.classes for one in saved)]
    if left_out := sorted({name for one in saved for name in one.classes} - set(classes)):
        log.warning("Not compared, since not every detector has them: %s", some_of(left_out, 20))
    labels = [[one.classes[name] for name in classes] for one in saved]
    rankings = [one.ranking.of_images(own, len(one.images)) for one, own in zip(saved, images, strict=True)]

    def rows(chosen: np.ndarray, by_class: bool = False) -> dict[str | None, Row]:
        units = saved[0].units[images[0][chosen]]
        weights = resamples(units)  # the same draws for every evaluation: that is the pairing
        parts = [ranking.of_images(chosen, len(images[0])) for ranking in rankings]
        tables = np.stack(  # (evaluations, resamples, IoUs, classes)
            [average_precision(part, own, weights) for part, own in zip(parts, labels, strict=True)]
        )
        truth = parts[0]
        holders = truth.truth_image[np.isin(truth.truth_label, labels[0])]
        found: dict[str | None, Row] = {}
        if len(holders):
            found[None] = _row(mean_over_classes(tables), len(units), units[holders])
        for index, name in enumerate(classes if by_class else ()):
            if len(holders := np.unique(truth.of_label(labels[0][index]).truth_image)):
                found[name] = _row(tables[..., index], len(holders), units[holders])
        return found

    whole = rows(np.arange(len(images[0])), by_class=True) if classes and len(images[0]) else {}
    if not whole:
        raise GloamError(
            f"{some_of(folders)} share no class that has objects. Match classes with 'gloam eval --map'."
        )
    # A condition that only one evaluation was given still describes the images.
    conditions = [
        {
            column: value
            for one, image in reversed([*zip(saved, same, strict=True)])
            for column, value in one.conditions[image].items()
        }
        for same in zip(*images, strict=True)
    ]
    groups = [
        groups_of(ranking, own, saved[0].units[images[0]], conditions)
        for ranking, own in zip(rankings, labels, strict=True)
    ]
    comparison: Comparison = {
        "evaluations": [str(folder) for folder in folders],
        "entrants": [
            _entrant(one, common, compared, left_out, _uneven(groups[0], own, classes))
            for one, common, compared, own in zip(saved, shared, images, groups, strict=True)
        ],
        "split": saved[0].split,
        "overall": whole[None],
        "by_class": {name: row for name, row in whole.items() if name is not None},
        "by_condition": {},
    }
    for (column, value), chosen in condition_groups(conditions).items():
        if row := rows(chosen).get(None):
            comparison["by_condition"].setdefault(column, {})[value] = row
    if out:
        write_json(Path(out, JSON_NAME), comparison, indent=2)
        write_comparison(Path(out, PAGE_NAME), comparison)
    return comparison


def _shared_images(saved: Sequence[SavedMatches], folders: Sequence[Path]) -> list[np.ndarray]:
    """For each evaluation, its own numbers for the shared images, all in one order."""
    numbers: list[dict[tuple[str, int], int]] = []
    for one in saved:
        repeats: Counter[str] = Counter()
        numbers.append({})
        for number, key in enumerate(one.images):
            repeats[key] += 1
            numbers[-1][key, repeats[key]] = number
    shared = [key for key in numbers[0] if all(key in own for own in numbers)]
    counts = ", ".join(f"{len(one.images)} in {folder}" for one, folder in zip(saved, folders, strict=True))
    if 2 * len(shared) <= max(map(len, numbers)):
        raise GloamError(
            f"The evaluations have only {len(shared)} images with the same labels in common, of {counts}. "
            "Run 'gloam eval' on the same data and split for each."
        )
    if len(shared) < max(map(len, numbers)):  # such as images that one of the models was trained on
        log.warning("Comparing the %d images that all share, of %s", len(shared), counts)
    return [np.array([own[key] for key in shared]) for own in numbers]


def _without_absent(saved: Sequence[SavedMatches], shared: list[np.ndarray]) -> list[np.ndarray]:
    """An image that one detector never saw says nothing about which is better."""
    coverage = np.array([np.array(one.coverage)[own] for one, own in zip(saved, shared, strict=True)])
    absent = (coverage == Coverage.ABSENT).any(0)
    if absent.any():
        log.warning("Not comparing %s that saved detections lack", counted(absent.sum(), "image"))
    return [own[~absent] for own in shared]


def _entrant(
    one: SavedMatches,
    shared: np.ndarray,
    compared: np.ndarray,
    left_out: list[str],
    uneven: dict[str, Unevenness],
) -> Entrant:
    coverage = np.array(one.coverage)
    return {
        "subject": one.subject,
        "lacks_classes": sorted({*left_out, *one.unscored_classes} - one.classes.keys()),
        "absent_images": [one.names[image] for image in shared[coverage[shared] == Coverage.ABSENT]],
        "unshared_images": [one.names[image] for image in np.setdiff1d(range(len(one.images)), shared)],
        "silent_images": int((coverage[compared] == Coverage.SILENT).sum()),
        "uneven": uneven,
    }


def _uneven(first: dict[Key, Group], other: dict[Key, Group], classes: list[str]) -> dict[str, Unevenness]:
    """For each column, the two values between which the evaluations' difference changes most surely."""
    differences = {key: group._replace(table=group.table - first[key].table) for key, group in other.items()}
    uneven: dict[str, Unevenness] = {}
    ranked = sorted(standings(differences, classes).items(), key=lambda entry: entry[1].errors)
    for (column, value), (verdict, gap, _) in ranked:
        if gap and verdict == "lower":
            uneven.setdefault(column, {"value": value, **gap})
    return uneven


def _row(table: np.ndarray, images: int, units: np.ndarray) -> Row:
    """`table` is (evaluations, resamples, IoUs)."""

    def contrasts(values: np.ndarray) -> list[Contrast]:
        return [
            {
                "value": float(own[0]),
                "difference": float(own[0] - values[0, 0]),
                "interval": interval(own - values[0], units, (-1.0, 1.0)),
            }
            for own in values
        ]

    return {"images": images, "ap": contrasts(table.mean(2)), "ap50": contrasts(table[..., 0])}
