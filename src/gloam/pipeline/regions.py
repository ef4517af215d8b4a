"""The lines and zones at which objects are counted."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from gloam.support.errors import GloamError

type Shape = str | Sequence[float] | Sequence[Sequence[float]]  # "x,y,x,y", those numbers, or points

_FARTHEST = 1e6


class Line(NamedTuple):
    points: np.ndarray  # (2, 2)

    @property
    def directions(self) -> tuple[str, str]:
        """Of a crossing to where `depth` is negative, and to where it is positive."""
        return ("left", "right") if abs(self._normal[0]) >= abs(self._normal[1]) else ("up", "down")

    @property
    def _normal(self) -> np.ndarray:
        across, down = self.points[1] - self.points[0]
        normal = np.array([down, -across]) / np.hypot(across, down)
        return normal * np.sign(normal[np.abs(normal).argmax()])

    def depth(self, point: np.ndarray) -> float:
        return float((point - self.points[0]) @ self._normal)

    def lies_between(self, before: np.ndarray, after: np.ndarray) -> bool:
        """For points on opposite sides: whether the way from one to the other meets it within its ends."""
        share = self.depth(before) / (self.depth(before) - self.depth(after))
        meeting, along = before + share * (after - before), self.points[1] - self.points[0]
        return bool(0 <= (meeting - self.points[0]) @ along <= along @ along)


class Zone(NamedTuple):
    points: np.ndarray  # (N, 2)

    def depth(self, point: np.ndarray) -> float:
        """The distance to its edge, positive inside."""
        return cv2.pointPolygonTest(self.points.astype(np.float32), point.tolist(), measureDist=True)


class Regions(NamedTuple):
    lines: Sequence[Line] = ()
    zones: Sequence[Zone] = ()

    @classmethod
    def of(cls, lines: Sequence[Shape], zones: Sequence[Shape]) -> Regions:
        return cls(
            [Line(_points(one, "--line")) for one in lines], [Zone(_points(one, "--zone")) for one in zones]
        )

    def shapes(self) -> list[tuple[str, np.ndarray]]:
        return [
            *(("--line", one.points) for one in self.lines),
            *(("--zone", one.points) for one in self.zones),
        ]

    def check_within(self, width: int, height: int, name: str) -> None:
        for option, points in self.shapes():
            low, high = points.min(0), points.max(0)
            if (high <= 1).all() or (high < 0).any() or (low > (width, height)).any():
                raise GloamError(
                    f"{option} {','.join(f'{one:g}' for one in points.flat)} "
                    f"misses {name}, which is {width}x{height}. Give it in pixels from the top left corner."
                )


def _points(shape: Shape, option: str) -> np.ndarray:
    form = "X1,Y1,X2,Y2" if option == "--line" else "X1,Y1,X2,Y2,X3,Y3 and so on"
    error = GloamError(f"{option} {shape} is no {option[2:]}. Write it as {form}, in pixels.")
    try:
        points = np.array(shape.split(",") if isinstance(shape, str) else shape, float).reshape(-1, 2)
    except (ValueError, TypeError) as cause:
        raise error from cause
    if not (len(points) and (np.abs(points) < _FARTHEST).all()):
        raise error
    extent = np.linalg.matrix_rank(points - points[0])
    if (len(points), extent) != (2, 1) if option == "--line" else extent < 2:
        raise error
    return points
