"""Why detections are wrong at IoU 0.5, in the kinds that TIDE defines (Bolya et al., 2020)."""

from typing import NamedTuple

import numpy as np

from gloam.evaluation.matching import NOTHING, Matches
from gloam.evaluation.precision import HIT, IOUS, WRONG, Ranking, average_precision, mean_over_classes

KINDS = ("class", "location", "both", "duplicate", "background")  # of a wrong detection
_CLASS, _LOCATION, _BOTH, _DUPLICATE, _BACKGROUND = range(len(KINDS))


class _Faults(NamedTuple):
    kind: np.ndarray  # (D,) index into KINDS, or NOTHING
    aim: np.ndarray  # (D,) the object that a class or location error was after, or NOTHING


def lost_precision(matches: Matches) -> dict[str, float]:
    """The AP50 that mending each kind of error, and no other, would gain."""
    found, truth, outcome = matches.found, matches.truth, matches.outcome[0, 0]
    faults, missed = _faults(matches), unfound(matches, 0)
    # Of all the errors after one unfound object, only the surest could become its match.
    mendable = _surest(matches, np.flatnonzero(_at(missed, faults.aim)), faults.aim)
    weights = np.ones((1, len(matches.dataset.samples)))
    scored = [label for label in matches.classes if (truth.label[~truth.ignored] == label).any()]

    def ap50(kind: int | None = None, objects: np.ndarray = ~truth.ignored) -> float:
        mended = mendable[faults.kind[mendable] == kind]
        label, result = found.label.copy(), outcome.copy()
        label[mended], result[mended] = truth.label[faults.aim[mended]], HIT
        kept = np.flatnonzero((faults.kind != kind) | (result == HIT))
        if kind == _CLASS:
            kept = kept[np.lexsort((-found.score[kept], label[kept]))]
        ranking = Ranking(
            found.image[kept], label[kept], result[None, kept], truth.image[objects], truth.label[objects]
        )
        table = average_precision(ranking, scored, weights)[0, 0]
        # A class left with no objects scores 0 while it has detections, and otherwise drops out.
        table[np.isnan(table) & np.isin(scored, ranking.label)] = 0
        return float(np.nan_to_num(mean_over_classes(table), nan=1))

    missed[faults.aim[mendable]] = False
    gains = {name: ap50(kind) for kind, name in enumerate(KINDS)} | {
        "miss": ap50(None, ~truth.ignored & ~missed)
    }
    actual = ap50()
    return {name: max(mended - actual, 0) for name, mended in gains.items()}


def unfound(matches: Matches, score: float) -> np.ndarray:
    """(G,) the objects that count, and that no detection from `score` up has matched."""
    missed = ~matches.truth.ignored
    missed[matches.partner[(matches.outcome[0, 0] == HIT) & (matches.found.score >= score)]] = False
    return missed


def false_alarms(matches: Matches, score: float) -> np.ndarray:
    """(D,) the wrong detections from `score` up."""
    return (matches.outcome[0, 0] == WRONG) & (matches.found.score >= score)


def _faults(matches: Matches) -> _Faults:
    found, truth, overlaps = matches.found, matches.truth, matches.overlaps
    same = found.label[overlaps.found] == truth.label[overlaps.truth]

    def closest(among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pairs = np.flatnonzero(among & ~truth.ignored[overlaps.truth])
        pairs = pairs[np.lexsort((overlaps.truth[pairs], -overlaps.iou[pairs]))]
        detections, first = np.unique(overlaps.found[pairs], return_index=True)
        iou, target = np.zeros(len(found.image)), np.full(len(found.image), NOTHING)
        iou[detections], target[detections] = overlaps.iou[pairs[first]], overlaps.truth[pairs[first]]
        return iou, target

    (own_iou, own), (other_iou, other) = closest(same), closest(~same)
    tests = {
        NOTHING: matches.outcome[0, 0] != WRONG,
        _LOCATION: (own != NOTHING) & (own_iou <= IOUS[0]),
        _CLASS: other_iou >= IOUS[0],
        _DUPLICATE: own != NOTHING,
        _BOTH: other != NOTHING,
    }
    kind = np.select(list(tests.values()), list(tests), _BACKGROUND)
    return _Faults(kind, np.select([kind == _LOCATION, kind == _CLASS], [own, other], NOTHING))


def _at(flags: np.ndarray, objects: np.ndarray) -> np.ndarray:
    return np.append(flags, False)[objects]  # NOTHING reads the added entry


def _surest(matches: Matches, detections: np.ndarray, aim: np.ndarray) -> np.ndarray:
    """Of `detections`, the best one for each object that they aim at."""
    detections = detections[np.argsort(-matches.found.score[detections], kind="stable")]
    return detections[np.unique(aim[detections], return_index=True)[1]]
