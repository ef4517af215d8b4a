"""A model's detections on a data set, in the data set's own classes."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gloam.console import progress
from gloam.data.dataset import Dataset, Sample
from gloam.data.pixels import loaders
from gloam.defaults import Tile
from gloam.detections import Detections
from gloam.evaluation.matching import Results
from gloam.evaluation.scores import has_true_masks
from gloam.inference.detector import Detector, Prepared
from gloam.team import ALONE, Team
from gloam.threads import prefetch


def as_results(found: Detections, pairs: Mapping[int, int]) -> list[dict[str, Any]]:
    records = zip(found.to_coco(), found.labels.tolist(), strict=True)
    return [record | {"category_id": pairs[label] + 1} for record, label in records if label in pairs]


def prepared(detector: Detector, samples: Iterable[Sample], tile: Tile = None) -> Iterator[Prepared]:
    return prefetch(lambda load: detector.prepare_pixels(load(), tile), loaders(samples))


def from_model(
    detector: Detector, dataset: Dataset, pairs: dict[int, int], tile: Tile = None, team: Team = ALONE
) -> Results:
    """Of a team, only the leader gets them."""
    config = detector.config
    masks = config.mask_heads and any(
        has_true_masks(sample) and any(instance.mask for instance in sample.instances)
        for sample in dataset.samples
    )
    own = team.share(dataset.samples)
    stream = detector.run(prepared(detector, own, tile), config.least_score, masks)
    results = []
    for sample, found in zip(own, progress(stream, "Scoring", total=len(own)), strict=True):
        # An object of a class that the image's labellers passed over is no false alarm.
        scored = {a: b for a, b in pairs.items() if sample.origin is None or b in sample.origin.labelled}
        results.append(as_results(found, scored))
    return team.gather(results, leader_only=True)
