"""What each followed object did: when it was there, which lines it crossed and which zones it entered."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gloam.detections import Detections
from gloam.pipeline.regions import Regions
from gloam.pipeline.tracking import PATIENCE

# Of a box's shorter side. Nearer an edge than this, an object keeps its side, so that jitter counts nothing.
_DEAD_BAND = 0.15


class Moment(NamedTuple):
    frame: int
    seconds: float


class Crossing(NamedTuple):
    line: int
    direction: str
    moment: Moment


@dataclass
class Visit:
    zone: int
    entered: Moment
    left: Moment  # or was last seen inside


@dataclass
class Life:
    """One track, from its first sighting to its latest."""

    track_id: int
    first: Moment
    last: Moment
    best: Moment
    best_score: float = -1.0
    best_box: tuple[float, ...] = ()
    label: int = 0
    revoted: bool = False  # it had another label before
    frames: int = 0
    crossings: list[Crossing] = field(default_factory=list)
    visits: list[Visit] = field(default_factory=list)
    last_picture: int = 0
    anchors: dict[int, np.ndarray] = field(default_factory=dict)  # where it last stood clear of each line
    inside: dict[int, Visit] = field(default_factory=dict)  # by zone


class Census:
    """Of one source. An object's place is the centre of its box. Only those in sight are remembered."""

    def __init__(self, regions: Regions) -> None:
        self._regions, self._pictures = regions, 0
        self.lives: dict[int, Life] = {}
        self._crossed: Counter[tuple[int, str]] = Counter()
        self._entered: Counter[int] = Counter()

    def add(self, found: Detections) -> list[Life]:
        """Takes the next frame, and gives the tracks that can no longer come back."""
        assert found.track_ids is not None
        moment = Moment(found.frame or 0, round(found.seconds or 0, 6))
        self._pictures += 1
        origins = found.boxes if found.track_origins is None else found.track_origins
        columns = found.track_ids.tolist(), found.labels.tolist(), found.scores.tolist(), found.boxes, origins
        for number, label, score, box, origin in zip(*columns, strict=True):
            life = self.lives.setdefault(number, Life(number, moment, moment, moment))
            if not life.frames:  # it may have crossed a line or a zone before it was reported
                self._move(life, origin)
            life.revoted |= life.frames > 0 and label != life.label
            life.last, life.last_picture, life.label = moment, self._pictures, label
            life.frames += 1
            if score > life.best_score:
                life.best, life.best_score, life.best_box = moment, score, tuple(box.tolist())
            self._move(life, box)
        gone = [life for life in self.lives.values() if self._pictures - life.last_picture > PATIENCE]
        return [self.lives.pop(life.track_id) for life in gone]

    def outlines(self) -> Iterator[tuple[np.ndarray, str]]:
        """Each region's points, and its count so far."""
        for index, line in enumerate(self._regions.lines):
            counts = ", ".join(f"{self._crossed[index, way]} {way}" for way in line.directions)
            yield line.points, f"Line {index + 1}: {counts}"
        for index, zone in enumerate(self._regions.zones):
            yield zone.points, f"Zone {index + 1}: {self._entered[index]} entered"

    def _move(self, life: Life, box: np.ndarray) -> None:
        centre, band = (box[:2] + box[2:]) / 2, _DEAD_BAND * float((box[2:] - box[:2]).min())
        self._cross(life, centre, band)
        self._visit(life, centre, band)

    def _cross(self, life: Life, centre: np.ndarray, band: float) -> None:
        for index, line in enumerate(self._regions.lines):
            if abs(depth := line.depth(centre)) <= band:
                continue
            before, life.anchors[index] = life.anchors.get(index, centre), centre
            if line.depth(before) * depth < 0 and line.lies_between(before, centre):
                life.crossings.append(Crossing(index, line.directions[depth > 0], life.last))
                self._crossed[index, life.crossings[-1].direction] += 1

    def _visit(self, life: Life, centre: np.ndarray, band: float) -> None:
        for index, zone in enumerate(self._regions.zones):
            # The band lies outside, or a zone smaller than it could never be entered.
            if (depth := zone.depth(centre)) < -2 * band:
                life.inside.pop(index, None)
            elif depth >= 0 and index in life.inside:
                life.inside[index].left = life.last
            elif depth >= 0:
                life.visits.append(life.inside.setdefault(index, Visit(index, life.last, life.last)))
                self._entered[index] += 1
