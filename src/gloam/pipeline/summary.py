"""What a detection job found, in sum."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict


class LineCount(TypedDict):
    points: list[float]
    crossings: dict[str, dict[str, int]]  # by direction, then class


class ZoneCount(TypedDict):
    points: list[float]
    entries: dict[str, int]  # by class
    seconds: dict[str, float]


@dataclass
class DetectionSummary:
    folder: Path
    precision: str = "float32"
    tracked: bool = False
    images: int = 0
    frames: int = 0
    dropped: int = 0  # a camera's frames that came while the detector was busy
    objects: Counter[str] = field(default_factory=Counter)  # a followed object counts once
    lines: list[LineCount] = field(default_factory=list)
    zones: list[ZoneCount] = field(default_factory=list)
    unreadable: list[Path] = field(default_factory=list)

    def totals(self) -> dict[str, Any]:
        return {
            key: getattr(self, key) for key in ("images", "frames", "dropped", "objects", "lines", "zones")
        }
