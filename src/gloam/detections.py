"""The one result type."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, zip_longest
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np
from PIL import Image

from gloam.media.drawing import Mark, MaskPatch, draw, encoded, save_picture
from gloam.media.images import ImageSource, read_image, to_bytes
from gloam.media.recall import Recall
from gloam.support import rle
from gloam.support.errors import GloamError
from gloam.support.files import PathLike
from gloam.support.wording import file_safe


class Names(list[str]):
    """A list that can also be compared with one name, as in `found[found.names == "Car"]`."""

    def __eq__(self, other: object) -> Any:
        if isinstance(other, str):
            return np.array([name == other for name in self], bool)
        return super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return ~(self == other) if isinstance(other, str) else super().__ne__(other)


class Style(TypedDict, total=False):
    line_width: int | None
    labels: bool
    brighten: bool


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
    track_ids: np.ndarray | None = None  # (N,) from 1, where objects are followed
    recall: Recall | None = None
    track_origins: np.ndarray | None = None  # (N, 4) each track's first box, from before it was reported

    def __post_init__(self) -> None:
        if self.boxes.shape != (len(self), 4) or self.labels.shape != (len(self),):
            raise ValueError(
                f"{len(self)} scores, but boxes {self.boxes.shape} and labels {self.labels.shape}"
            )

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Any) -> Detections:
        """Selects by position, slice, list of positions or boolean array."""
        rows = np.atleast_1d(np.arange(len(self))[index])
        return replace(self, **{name: values[rows] for name, values in self.arrays().items()})

    def arrays(self) -> dict[str, Any]:
        """The fields that have a row for each object."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def __repr__(self) -> str:
        found = ", ".join(f"{name} {score:.2f}" for name, score in zip(self.names, self.scores, strict=True))
        return f"Detections({self.width}x{self.height}: {found or 'nothing'})"

    @property
    def names(self) -> Names:
        return Names(self.classes[label] for label in self.labels)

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
            | track
            for box, score, label, track in zip(
                self.boxes.tolist(), self.scores.tolist(), self.labels.tolist(), self._tracks(), strict=True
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
            tracker_id=None if self.track_ids is None else self.track_ids.copy(),
            data={"class_name": np.array(self.names, str)},
        )

    def to_coco(self) -> list[dict[str, Any]]:
        """COCO results without `image_id`. `category_id` is the label plus 1."""
        records = []
        for (x1, y1, x2, y2), score, label, track in zip(
            self.boxes.tolist(), self.scores.tolist(), self.labels.tolist(), self._tracks(), strict=True
        ):
            box = [round(value, 3) for value in (x1, y1, x2 - x1, y2 - y1)]
            records.append({"category_id": label + 1, "bbox": box, "score": round(score, 7)} | track)
        for record, patch in zip(records, self.mask_patches(), strict=False):
            record["segmentation"] = rle.encode(*patch, self.width, self.height)
        return records

    def plot(self, picture: ImageSource | None = None, **style: Unpack[Style]) -> Image.Image:
        """The objects drawn on their picture, or on another of its size."""
        tracks = [] if self.track_ids is None else self.track_ids.tolist()
        columns = self.boxes.tolist(), self.labels.tolist(), self.scores.tolist(), tracks, self.mask_patches()
        return draw(self._pixels(picture), [*map(Mark._make, zip_longest(*columns))], self.classes, **style)

    def show(self, picture: ImageSource | None = None, **style: Unpack[Style]) -> None:
        self.plot(picture, **style).show()

    def save(self, path: PathLike, picture: ImageSource | None = None, **style: Unpack[Style]) -> Path:
        """Writes the `plot`."""
        target, original = Path(path), self.recall and self.recall.path
        if target.is_dir() or (original and original.resolve() == target.resolve()):
            raise GloamError(f"{path} is a folder, or the picture itself. Name a new file.")
        save_picture(self.plot(picture, **style), target)
        return target

    def crops(self, picture: ImageSource | None = None) -> list[Image.Image]:
        """What lies in each box, and at least a pixel."""
        pixels, size = self._pixels(picture), np.array([self.width, self.height])
        starts = np.floor(self.boxes[:, :2]).clip(0, size - 1).astype(int)
        ends = np.ceil(self.boxes[:, 2:]).clip(starts + 1, size).astype(int)
        return [Image.fromarray(to_bytes(pixels[y1:y2, x1:x2])) for x1, y1, x2, y2 in np.c_[starts, ends]]

    def save_crops(self, folder: PathLike, picture: ImageSource | None = None) -> list[Path]:
        """As FOLDER/CLASS/PICTURE-n.jpg, taking the first free numbers."""
        stem = self.recall.path.stem if self.recall and self.recall.path else "picture"
        stem += "" if self.frame is None else f"-{self.frame:06}"
        files = []
        for name, crop in zip(self.names, self.crops(picture), strict=True):
            numbered = (Path(folder, file_safe(name), f"{stem}-{number}.jpg") for number in count(1))
            files.append(next(file for file in numbered if not file.exists()))
            save_picture(crop, files[-1])
        return files

    def _repr_jpeg_(self) -> bytes | None:
        """What a notebook shows."""
        try:
            return encoded(self.plot(), "JPEG")
        except GloamError:
            return None

    def _pixels(self, picture: ImageSource | None) -> np.ndarray:
        pixels = read_image(picture) if picture is not None else self.recall.pixels() if self.recall else None
        if pixels is None:
            raise GloamError(
                "This result's picture is no longer in memory. Pass it, as in found.plot(picture)."
            )
        if pixels.shape[:2] != (self.height, self.width):
            raise GloamError(
                f"These objects were found in a picture of {self.width}x{self.height}, not of "
                f"{pixels.shape[1]}x{pixels.shape[0]}. Pass that picture."
            )
        return pixels

    def _tracks(self) -> list[dict[str, int]]:
        if self.track_ids is None:
            return [{}] * len(self)
        return [{"track_id": number} for number in self.track_ids.tolist()]


def stretch(start: float, end: float, limit: int, cells: int) -> tuple[int, np.ndarray]:
    """The first pixel under a box's side, and (pixels, cells) bilinear weights for all of them."""
    first, last = max(math.floor(start), 0), min(math.ceil(end), limit)
    centres = (np.arange(first, last) + 0.5 - start) / max(end - start, 1e-6) * cells - 0.5
    return first, np.maximum(1 - np.abs(centres[:, None] - np.arange(cells)), 0).astype(np.float32)
