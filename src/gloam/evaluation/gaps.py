"""Whether one condition really scores below another, or only holds harder classes or unlucky images."""

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Literal, NamedTuple, TypedDict

import numpy as np

from gloam.evaluation.precision import Ranking, average_precision, resamples
from gloam.evaluation.scores import condition_groups

LEAST_TO_JUDGE = 10  # images or sequences with objects; a rarer condition would be the worst by luck
LEAST_TO_SHARE = 3  # of those that hold a class, on each side
VISIBLE = 0.0005  # the least that is printed as more than 0.0
_FALSE_FINDINGS = 0.05  # the share of pages that may show any gap where there is none

type Key = tuple[str, str]  # a column and one of its values


class Group(NamedTuple):
    """The images of one condition."""

    table: np.ndarray  # (resamples, classes) AP50:95; the draws are those of every other group
    holders: np.ndarray  # (classes,) how many units hold each
    units: int  # that hold any


class Gap(TypedDict):
    """On the classes that both conditions hold."""

    against: str
    classes: list[str]
    difference: float
    interval: list[float]


class Standing(NamedTuple):
    verdict: Literal["lower", "unclear", "not lower", "no rival"]
    gap: Gap | None = None  # the surest one, where it scores below any other value of its column
    errors: float = 0  # the gap, in standard errors


def groups_of(
    ranking: Ranking, labels: Sequence[int], units: np.ndarray, conditions: Sequence[Mapping[str, str]]
) -> dict[Key, Group]:
    """The conditions that have enough images to judge."""
    groups, weights = {}, resamples(units)
    for key, images in condition_groups(conditions).items():
        part = ranking.of_images(images, len(units))
        holders = [np.unique(units[images][part.truth_image[part.truth_label == label]]) for label in labels]
        if (count := len(np.unique(np.concatenate(holders)))) >= LEAST_TO_JUDGE:
            table = average_precision(part, labels, weights[:, images]).mean(1)
            groups[key] = Group(table, np.array([*map(len, holders)]), count)
    return groups


def standings(groups: Mapping[Key, Group], classes: Sequence[str]) -> dict[Key, Standing]:
    """Each condition against the other values of its column."""
    columns: dict[str, dict[str, Group]] = {}
    for (column, value), group in groups.items():
        columns.setdefault(column, {})[value] = group
    contested = sum(len(values) > 1 for values in columns.values())
    result = {}
    for (column, value), group in groups.items():
        # Among many pairs some differ by chance, so each gets only its share of the risk (Bonferroni).
        shares = contested * math.comb(len(columns[column]), 2)
        rivals = [
            _against(group, rival, name, classes, _FALSE_FINDINGS / shares)
            for name, rival in columns[column].items()
            if name != value and _shared(group, rival).any()
        ]
        result[column, value] = min(
            rivals, key=lambda one: (one.verdict != "lower", one.errors), default=Standing("no rival")
        )
    return result


def _shared(group: Group, rival: Group) -> np.ndarray:
    return np.minimum(group.holders, rival.holders) >= LEAST_TO_SHARE


def _against(group: Group, rival: Group, name: str, classes: Sequence[str], risk: float) -> Standing:
    shared = _shared(group, rival)
    gaps = (group.table - rival.table)[:, shared]  # (resamples, shared); NaN where a draw lacks the class
    # Weighed by how well each is measured, or one rare class's luck would hide what all the others show.
    weights = ~np.isnan(gaps) / (1 / group.holders[shared] + 1 / rival.holders[shared])
    with np.errstate(invalid="ignore"):
        draws = np.nansum(gaps * weights, 1) / weights.sum(1)
    difference, error = float(draws[0]), max(float(np.nanstd(draws)), 1e-9)
    if difference > -VISIBLE:
        return Standing("not lower")
    # 200 draws cannot show so far a tail, but they give a standard error for Student's t.
    fewest = min(group.holders[shared].max(), rival.holders[shared].max())
    reach = error * _student(NormalDist().inv_cdf(1 - risk / 2), int(fewest) - 1)
    gap: Gap = {
        "against": name,
        "classes": [one for one, is_shared in zip(classes, shared, strict=True) if is_shared],
        "difference": difference,
        "interval": [max(difference - reach, min(difference, -1.0)), min(difference + reach, 1.0)],
    }
    return Standing("lower" if difference + reach < -VISIBLE else "unclear", gap, difference / error)


def _student(normal: float, freedom: int) -> float:
    """The t quantile that matches a normal one, by the first terms of its Cornish-Fisher series."""
    second = (5 * normal**5 + 16 * normal**3 + 3 * normal) / 96
    return normal + (normal**3 + normal) / 4 / freedom + second / freedom**2
