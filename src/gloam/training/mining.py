"""Finding the background that a model takes for objects, which crops round the labels never show it."""

from collections.abc import Sequence

import numpy as np

from gloam.data.dataset import Sample
from gloam.data.pixels import loaders
from gloam.detectors.overlaps import iou
from gloam.pipeline.detector import Detector
from gloam.pipeline.flow import Picture, Request
from gloam.support.console import progress

_MOST_PICTURES = 250  # for each epoch
_LEAST_SCORE = 0.1
_MOST_ALARMS = 3  # in a picture
_NEAR_MISS_IOU = 0.1


def to_search(samples: Sequence[Sample], epoch: int) -> Sequence[Sample]:
    """The epochs take turns."""
    distinct = [*{sample.digest: sample for sample in samples}.values()]
    turns = -(-len(distinct) // _MOST_PICTURES)
    return distinct[epoch % turns :: turns]


def false_alarms(detector: Detector, samples: Sequence[Sample]) -> list[tuple[str, list[list[float]]]]:
    """Each image's digest, with the centres of its surest detections that touch no label."""
    results = detector.run(map(Picture, loaders(samples)), Request(_LEAST_SCORE))
    alarms = []
    for sample, result in zip(samples, progress(results, "False alarms", total=len(samples)), strict=True):
        boxes, truth = result.found.boxes, np.reshape([one.box for one in sample.instances], (-1, 4))
        wrong = boxes[(iou(boxes[:, None], truth) < _NEAR_MISS_IOU).all(1)][:_MOST_ALARMS]
        alarms.append((sample.digest, wrong.reshape(-1, 2, 2).mean(1).round().tolist()))
    return alarms
