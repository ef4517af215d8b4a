"""A model's detections on a data set, in the data set's own classes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gloam.data.dataset import Dataset
from gloam.data.pixels import loaders
from gloam.detections import Detections
from gloam.evaluation.matching import RUNNER_UP, Results
from gloam.evaluation.results import shared_classes
from gloam.evaluation.scores import has_true_masks
from gloam.pipeline.detector import Detector
from gloam.pipeline.filters import is_likeliest
from gloam.pipeline.flow import Picture, Request
from gloam.support.console import progress, some_of
from gloam.support.defaults import Tile
from gloam.support.errors import GloamError
from gloam.support.team import ALONE, Team


def as_results(
    found: Detections, pairs: Mapping[int, int], one_box_each: bool = False
) -> list[dict[str, Any]]:
    records = found.to_coco()
    for index in np.flatnonzero(~is_likeliest(found)) if one_box_each else ():
        records[index][RUNNER_UP] = True
    labelled = zip(records, found.labels.tolist(), strict=True)
    return [record | {"category_id": pairs[label] + 1} for record, label in labelled if label in pairs]


def scored_pairs(detector: Detector, dataset: Dataset, mapping: Mapping[str, str] | None) -> dict[int, int]:
    """The detector's label -> the data's, for the classes that it reports and the data has."""
    pairs = shared_classes(detector.classes, dataset, mapping)
    if chosen := {ours: theirs for ours, theirs in pairs.items() if ours in (detector.labels or pairs)}:
        return chosen
    raise GloamError(
        f"{dataset.source} has none of the --classes. Choose from {some_of(dataset.classes, 100)}."
    )


def from_model(
    detector: Detector, dataset: Dataset, pairs: dict[int, int], tile: Tile = None, team: Team = ALONE
) -> Results:
    """Of a team, only the leader gets them."""
    masks = detector.traits.has_masks and any(
        has_true_masks(sample) and any(instance.mask for instance in sample.instances)
        for sample in dataset.samples
    )
    own = team.share(dataset.samples)
    every_class = replace(detector, labels=None)  # a class that is not reported may still be the likeliest
    stream = every_class.run(map(Picture, loaders(own)), Request(detector.traits.least_score, masks, tile))
    results = []
    for sample, result in zip(own, progress(stream, "Scoring", total=len(own)), strict=True):
        # An object of a class that the image's labellers passed over is no false alarm.
        scored = {a: b for a, b in pairs.items() if sample.origin is None or b in sample.origin.labelled}
        results.append(as_results(result.found, scored, detector.traits.one_box_each))
    return team.gather(results, leader_only=True)
