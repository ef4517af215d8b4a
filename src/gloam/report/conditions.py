"""The report's tables by condition, and which of their rows its summary speaks of."""

from typing import NamedTuple

import numpy as np

from gloam.evaluation.gaps import VISIBLE, Key, Standing, groups_of, standings
from gloam.evaluation.matching import Coverage, Matches
from gloam.evaluation.mistakes import Review
from gloam.evaluation.scores import Metrics, Scores, condition_groups, units_of


class Row(NamedTuple):
    column: str
    value: str
    images: int  # without the absent ones
    absent: int
    silent: int
    false_alarms: int
    scores: Scores | None  # None: nothing to find
    standing: Standing | None  # None: too few to judge
    doubtful: bool  # lower only through images that may never have been searched

    @property
    def ap(self) -> float:
        return self.scores["ap"] if self.scores else np.nan

    @property
    def difference(self) -> float:
        return _difference(self.standing)


class Conditions(NamedTuple):
    tables: dict[str, dict[str, Row]]
    weak: list[Row]  # the widest gap first
    doubtful: list[Row]
    lowest: Row | None  # by its own AP, if no weak or doubtful row is as low
    widest: Row | None  # the widest gap that could be chance, if no row is weak, doubtful or that `lowest`
    judged: bool  # whether any two rows could be compared
    few: list[Row]
    empty: list[Row]  # with false alarms, and nothing to find


def conditions_of(matches: Matches, metrics: Metrics, review: Review) -> Conditions:
    rows = _rows(matches, metrics, review)
    tables: dict[str, dict[str, Row]] = {}
    for row in rows:
        tables.setdefault(row.column, {})[row.value] = row

    def with_verdict(*verdicts: str) -> list[Row]:
        chosen = (row for row in rows if row.standing and row.standing.verdict in verdicts)
        return sorted(chosen, key=lambda row: row.difference)

    def is_outscored(row: Row) -> bool:
        return any(other.standing and other.ap > row.ap + VISIBLE for other in tables[row.column].values())

    lower = with_verdict("lower")
    # A reader's eye goes to the lowest figure, so the summary must account for it.
    outscored = [row for row in rows if row.standing and is_outscored(row)]
    lowest = min([*lower, *outscored], key=lambda row: row.ap, default=None)
    widest = None if lower else next(iter(with_verdict("unclear")), None)
    return Conditions(
        tables,
        weak=[row for row in lower if not row.doubtful],
        doubtful=[row for row in lower if row.doubtful],
        lowest=None if lowest in lower else lowest,
        widest=None if widest is lowest else widest,
        judged=bool(with_verdict("lower", "unclear", "not lower")),
        few=sorted((row for row in rows if row.scores and not row.standing), key=lambda row: row.ap),
        empty=[row for row in rows if not row.scores and row.false_alarms],
    )


def _rows(matches: Matches, metrics: Metrics, review: Review) -> list[Row]:
    present = np.flatnonzero(matches.coverage != Coverage.ABSENT)
    searched = np.flatnonzero(matches.coverage == Coverage.SEARCHED)
    judged = _standings(matches, present)
    lower = {key for key, standing in judged.items() if standing.verdict == "lower"}
    surely = _standings(matches, searched) if lower and len(searched) < len(present) else judged
    alarms = np.zeros(len(matches.coverage), int)
    np.add.at(alarms, present[[one.image for one in review.mistakes if one.kind != "miss"]], 1)
    rows = []
    for key, images in condition_groups([sample.conditions for sample in matches.dataset.samples]).items():
        counts = np.bincount(matches.coverage[images], minlength=len(Coverage)).tolist()
        absent, silent = counts[Coverage.ABSENT], counts[Coverage.SILENT]
        doubtful = key in lower and silent > 0 and _difference(surely.get(key)) > _difference(judged[key]) / 2
        scores = metrics["by_condition"].get(key[0], {}).get(key[1])
        rows.append(
            Row(
                *key,
                len(images) - absent,
                absent,
                silent,
                int(alarms[images].sum()),
                scores,
                judged.get(key),
                doubtful,
            )
        )
    return rows


def _standings(matches: Matches, images: np.ndarray) -> dict[Key, Standing]:
    samples = [matches.dataset.samples[image] for image in images]
    ranking = matches.ranking().of_images(images, len(matches.coverage))
    if not (labels := np.unique(ranking.truth_label).tolist()):
        return {}
    groups = groups_of(ranking, labels, units_of(samples), [sample.conditions for sample in samples])
    return standings(groups, [matches.classes[label] for label in labels])


def _difference(standing: Standing | None) -> float:
    return standing.gap["difference"] if standing and standing.gap else 0
