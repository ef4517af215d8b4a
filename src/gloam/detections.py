"""The one result type."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gloam.support import rle
from gloam.support.errors import GloamError


class MaskPatch(NamedTuple):
    pixels: np.ndarray  # (h, w) bool
    left: int
    top: int


@dataclass(frozen=True, eq=False)
class Detections:
    """The objects found in one image, best first, in the pixels of the upright original."""

    boxes: np.ndarray  # (N, 4) x1, y1, x2, y2
    scores: np.ndarray  # (N,) from 0 to 1
    labels: np.ndarray  # (N,) index into `classes`
    classes: tuple[str, ...]
    width: int
    height: int
    mask_grids: np.ndarray | None = None  # (N, 28, 28) probabilities, stretched over each box
    frame: int | None = None  # of a video, from 1
    seconds: float | None = None  # since its first frame

    def __post_init__(self) -> None:
        count = len(self.scores)
        if self.boxes.shape != (count, 4) or self.labels.shape != (count,):
            raise ValueError(f"{count} scores, but boxes {self.boxes.shape} and labels {self.labels.shape}")

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Any) -> Detections:
        """Selects by position, slice, list of positions or boolean array."""
        rows = np.atleast_1d(np.arange(len(self))[index])
        grids = None if self.mask_grids is None else self.mask_grids[rows]
        return replace(
            self, boxes=self.boxes[rows], scores=self.scores[rows], labels=self.labels[rows], mask_grids=grids
        )

    def __repr__(self) -> str:
        found = ", ".join(f"{name} {score:.2f}" for name, score in zip(self.names, self.scores, strict=True))
        return f"Detections({self.width}x{self.height}: {found or 'nothing'})"

    @property
    def names(self) -> list[str]:
        return [self.classes[label] for label in self.labels]

    @property
    def masks(self) -> np.ndarray | None:
        """(N, height, width) bool, built on each call. `mask_patches` needs far less memory."""
        if self.mask_grids is None:
            return None
        masks = np.zeros((len(self), self.height, self.width), bool)
        for mask, (pixels, left, top) in zip(masks, self.mask_patches(), strict=True):
            mask[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
        return masks

    def mask_patches(self) -> Iterator[MaskPatch]:
        """Each mask within its own box. Yields nothing where masks were not asked for."""
        if self.mask_grids is None:
            return
        for (x1, y1, x2, y2), grid in zip(self.boxes.tolist(), self.mask_grids, strict=True):
            top, down = stretch(y1, y2, self.height, grid.shape[0])
            left, across = stretch(x1, x2, self.width, grid.shape[1])
            yield MaskPatch(down @ grid @ across.T >= 0.5, left, top)

    def resized(self, width: int, height: int) -> Detections:
        """The same objects, in a picture that is stretched to that size."""
        old, new = (np.array(size * 2, np.float32) for size in ((self.width, self.height), (width, height)))
        return replace(self, boxes=np.minimum(self.boxes * (new / old), new), width=width, height=height)

    def to_records(self) -> list[dict[str, Any]]:
        """Plain dicts, as for JSON or a data frame."""
        moment = {} if self.frame is None else {"frame": self.frame, "seconds": self.seconds}
        return [
            {**moment, "name": self.classes[label], "label": label, "score": round(score, 7)}
            | {key: round(edge, 3) for key, edge in zip(("x1", "y1", "x2", "y2"), box, strict=True)}
            for box, score, label in zip(
                self.boxes.tolist(), self.scores.tolist(), self.labels.tolist(), strict=True
            )
        ]

    def to_supervision(self) -> Any:
        """As a `supervision.Detections`, for that package's trackers and annotators."""
        try:
            import supervision
        except ImportError as error:
            raise GloamError("to_supervision needs another package: pip install supervision") from error
        return supervision.Detections(
            xyxy=self.boxes.copy(),
            mask=self.masks,
            confidence=self.scores.copy(),
            class_id=self.labels.copy(),
            data={"class_name": np.array(self.names, str)},
        )

    def to_coco(self) -> list[dict[str, Any]]:
        """COCO results without `image_id`. `category_id` is the label plus 1."""
        records = []
        for (x1, y1, x2, y2), score, label in zip(
            self.boxes.tolist(), self.scores.tolist(), self.labels.tolist(), strict=True
        ):
            box = [round(value, 3) for value in (x1, y1, x2 - x1, y2 - y1)]
            records.append({"category_id": label + 1, "bbox": box, "score": round(score, 7)})
        for record, patch in zip(records, self.mask_patches(), strict=False):
            record["segmentation"] = rle.encode(*patch, self.width, self.height)
        return records


def stretch(start: float, end: float, limit: int, cells: int) -> tuple[int, np.ndarray]:
    """The first pixel under a box's side, and (pixels, cells) bilinear weights for all of them."""
    first, last = max(math.floor(start), 0), min(math.ceil(end), limit)
    centres = (np.arange(first, last) + 0.5 - start) / max(end - start, 1e-6) * cells - 0.5
    return first, np.maximum(1 - np.abs(centres[:, None] - np.arange(cells)), 0).astype(np.float32)
