"""The images on which a detector does worst."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gloam.data.pixels import loaders
from gloam.evaluation.errors import false_alarms, unfound
from gloam.evaluation.matching import Matches
from gloam.evaluation.precision import HIT, WRONG
from gloam.media.images import to_bytes
from gloam.report.pages import thumbnail
from gloam.support.errors import GloamError

_IMAGES = 12
_MOST_BOXES = 150  # of each sort, on one image


class Mark(NamedTuple):
    sort: str  # found or missed for an object; right or wrong for a detection
    box: list[float]  # left, top, width, height
    text: str


class Exhibit(NamedTuple):
    name: str
    width: int
    height: int
    picture: str
    marks: list[Mark]
    missed: int
    wrong: int


def worst_images(matches: Matches, score: float) -> list[Exhibit]:
    """By misses plus wrong detections from `score` up. A video's sequence is shown once at most."""
    found, truth, samples = matches.found, matches.truth, matches.dataset.samples
    missed, wrong = unfound(matches, score), false_alarms(matches, score)
    misses, mistakes = (
        np.bincount(images, minlength=len(samples)) for images in (truth.image[missed], found.image[wrong])
    )
    exhibits: list[Exhibit] = []
    shown = set()
    for image in np.argsort(-(misses + mistakes), kind="stable").tolist():
        sample = samples[image]
        if len(exhibits) == _IMAGES or not misses[image] + mistakes[image]:
            break
        if (
            scene := sample.video.sequence if sample.video else sample.path
        ) in shown or not sample.path.exists():
            continue
        shown.add(scene)
        try:
            (picture,) = (thumbnail(to_bytes(load()), 640) for load in loaders([sample]))
        except GloamError:  # saved detections can be scored without readable images
            continue
        marks = list(_marks(matches, image, missed, score))
        exhibits.append(
            Exhibit(sample.name, sample.width, sample.height, picture, marks, misses[image], mistakes[image])
        )
    return exhibits


def _marks(matches: Matches, image: int, missed: np.ndarray, score: float) -> Iterator[Mark]:
    found, truth, outcome = matches.found, matches.truth, matches.outcome[0, 0]
    for index in np.flatnonzero((truth.image == image) & ~truth.ignored)[:_MOST_BOXES]:
        instance = matches.dataset.samples[image].instances[truth.position[index]]
        yield Mark("missed" if missed[index] else "found", instance.xywh, matches.classes[instance.label])
    shown = (found.image == image) & (found.score >= score) & ((outcome == HIT) | (outcome == WRONG))
    for index in np.flatnonzero(shown)[:_MOST_BOXES]:
        text = f"{matches.classes[found.label[index]]} {found.score[index]:.2f}"
        yield Mark(
            "right" if outcome[index] == HIT else "wrong",
            matches.results[image][found.position[index]]["bbox"],
            text,
        )
