"""The images on which a detector does worst."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from gloam.data.dataset import Sample
from gloam.data.pixels import loaders
from gloam.evaluation.matching import Matches
from gloam.evaluation.mistakes import Mistake, Review
from gloam.evaluation.precision import HIT
from gloam.media.images import to_bytes
from gloam.report.pages import thumbnail
from gloam.support.errors import GloamError

_IMAGES, _SIDE = 12, 1280
_CLOSE_UPS, _CLOSE_UP_SIDE = 6, 160
_LEAST_OUTLINE = 0.025  # of the picture's long side; round anything smaller, the line would hide the object


class Mark(NamedTuple):
    sort: str  # right or wrong for a detection; missed, or the target of a wrong one, for an object
    box: list[float]  # left, top, width, height
    text: str


class View(NamedTuple):
    picture: str
    window: list[float]  # the part of the image that it shows, as a box
    marks: list[Mark]  # in the order of drawing


class Exhibit(NamedTuple):
    name: str
    whole: View
    close_ups: list[View]
    missed: int
    wrong: int


def worst_images(matches: Matches, review: Review, score: float) -> list[Exhibit]:
    """By their number of mistakes. A video's sequence is shown once at most."""
    by_image = [[*group] for _, group in itertools.groupby(review.mistakes, lambda mistake: mistake.image)]
    exhibits: list[Exhibit] = []
    shown = set()
    for mistakes in sorted(by_image, key=len, reverse=True):
        sample = matches.dataset.samples[mistakes[0].image]
        scene = sample.video.sequence if sample.video else sample.path
        if len(exhibits) == _IMAGES:
            break
        if scene in shown or not sample.path.exists():
            continue
        shown.add(scene)
        try:
            (pixels,) = (to_bytes(load()) for load in loaders([sample]))
        except GloamError:  # saved detections can be scored without readable images
            continue
        right = [*_right(matches, mistakes[0].image, score)]
        exhibits.append(_exhibit(sample, pixels, mistakes, right, matches.dataset.classes))
    return exhibits


def _exhibit(
    sample: Sample, pixels: np.ndarray, mistakes: list[Mistake], right: list[Mark], names: Sequence[str]
) -> Exhibit:
    wrong = [_marks(one, names) for one in mistakes if one.kind != "miss"]
    missed = [_marks(one, names) for one in mistakes if one.kind == "miss"]
    missed.sort(key=lambda marks: max(marks[-1].box[2:]))  # the smallest have most need of a close-up
    close = [*missed[: max(_CLOSE_UPS - 2, _CLOSE_UPS - len(wrong))], *wrong][:_CLOSE_UPS]
    least = _LEAST_OUTLINE * max(sample.width, sample.height)
    marks = [
        mark._replace(box=_at_least(mark.box, least)) for mark in itertools.chain(right, *wrong, *missed)
    ]
    whole = View(thumbnail(pixels, _SIDE), [0, 0, sample.width, sample.height], marks)
    picture = Image.fromarray(pixels)
    return Exhibit(
        sample.name, whole, [_close_up(picture, sample, one) for one in close], len(missed), len(wrong)
    )


def _right(matches: Matches, image: int, score: float) -> Iterator[Mark]:
    found = matches.found
    for index in np.flatnonzero(
        (found.image == image) & (found.score >= score) & (matches.outcome[0, 0] == HIT)
    ):
        text = f"{matches.classes[found.label[index]]} {found.score[index]:.2f}"
        yield Mark("right", matches.results[image][found.position[index]]["bbox"], text)


def _marks(mistake: Mistake, names: Sequence[str]) -> list[Mark]:
    """The mistake's own comes last."""
    name, target = names[mistake.label], mistake.target
    if mistake.kind == "miss":
        return [Mark("missed", mistake.box, f"missed {name}")]
    other = names[target.label] if target else ""
    reason = {
        "class": f"labelled {other}",
        "location": "loose box",
        "both": f"near {other}",
        "duplicate": "duplicate",
        "background": "no label here",
    }[mistake.kind]
    own = Mark("wrong", mistake.box, f"{name} {mistake.score:.2f}: {reason}")
    return [Mark("target", target.xywh, f"labelled {other}"), own] if target else [own]


def _at_least(box: list[float], side: float) -> list[float]:
    left, top, width, height = box
    wider, higher = max(side - width, 0), max(side - height, 0)
    return [left - wider / 2, top - higher / 2, width + wider, height + higher]


def _close_up(picture: Image.Image, sample: Sample, marks: list[Mark]) -> View:
    size, box = np.array([sample.width, sample.height]), np.array(marks[-1].box)
    sides = np.minimum(max(1.8 * box[2:].max(), 24), size)
    corner = (box[:2] + box[2:] / 2 - sides / 2).clip(0, size - sides)
    edges = (np.array([corner, corner + sides]) * picture.size / size).clip(0, picture.size)
    width, height = np.ceil(_CLOSE_UP_SIDE * sides / sides.max()).astype(int).tolist()
    crop = picture.resize((width, height), box=tuple(edges.ravel().tolist()))
    return View(thumbnail(np.asarray(crop), _CLOSE_UP_SIDE), [*corner.tolist(), *sides.tolist()], marks)
