"""One model's job on an upload."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gloam.app.pace import Halted, Pace
from gloam.app.settings import NO_LINE, Settings
from gloam.data.classes import match_classes
from gloam.detections import Detections
from gloam.detectors.protocol import Finder, Fitted
from gloam.media.drawing import encoded, save_picture
from gloam.media.kinds import is_moving
from gloam.pipeline.detector import Detector
from gloam.pipeline.filters import of_labels, one_box_each
from gloam.pipeline.job import detect
from gloam.pipeline.sources import count_pictures, pictures_in
from gloam.support.console import log
from gloam.support.defaults import DETECTIONS_NAME, PICTURES_NAME
from gloam.support.errors import GloamError
from gloam.support.files import read_json

_BROWSERS_SHOW = (".jpg", ".jpeg", ".png", ".webp", ".mp4")


@dataclass
class Lane:
    model: str
    file: Path
    name: str  # of that file, as the user knows it
    folder: Path  # for its results
    settings: Settings
    pace: Pace

    error: str = ""
    notes: list[str] = field(default_factory=list)
    totals: dict[str, Any] = field(default_factory=dict)  # as `DetectionSummary.totals` gives them
    whole: bool = True  # whether it came to the file's end
    shown: Path | None = None
    downloads: list[Path] = field(default_factory=list)
    _draw_latest: Callable[[], bytes] | None = None
    _frame_size: tuple[int, int] | None = None
    _labels: tuple[int, ...] | None = None

    def work(self, detector_of: Callable[[str], Detector]) -> None:
        try:
            with suppress(Halted):
                self.pace.reach(self.model, 0, count_pictures([self.file], 1))
                self._detect(detector_of(self.model))
            if not self.pace.abandoned:
                self._gather()
        except GloamError as error:
            # The job adds advice about --resume, which is no use on the page.
            cause = error.__cause__ if isinstance(error.__cause__, GloamError) else error
            self.error = str(cause).replace(str(self.file), self.name)
        except Exception as error:
            log.exception("%s failed", self.model)
            self.error = (
                f"{self.model} failed ({type(error).__name__}: {error}). The terminal has the details."
            )
        finally:
            self._draw_latest = None
            self.pace.leave(self.model)

    def glimpse(self) -> bytes | None:
        """A JPEG of the frame that the model saw last, before tracking. It is drawn only when asked for."""
        return draw() if (draw := self._draw_latest) else None

    @property
    def _brightens(self) -> bool:
        return self.settings.brighten and not self.settings.degrades

    def _detect(self, detector: Detector) -> None:
        settings, moving = self.settings, is_moving(self.file)
        self._labels = self._chosen_labels(detector.classes)
        if settings.masks and not detector.traits.has_masks:
            self.notes.append("This model makes no masks.")
        if not self.pace.abandoned:  # while the model was loading
            detect(
                self.file,
                model=replace(detector, finder=_Watched(detector.finder, self._note), labels=self._labels),
                out=self.folder,
                score=settings.score,
                masks=settings.masks and detector.traits.has_masks,
                csv=True,
                track=moving,
                lines=[self._line()] if moving and settings.line != NO_LINE else [],
                brighten=self._brightens,
                edit=settings.degraded if settings.degrades else None,
                progress=partial(self.pace.reach, self.model),
            )

    def _chosen_labels(self, classes: Sequence[str]) -> tuple[int, ...] | None:
        chosen = self.settings.classes
        labels = match_classes(chosen, classes)
        if lacking := [name for index, name in enumerate(chosen) if index not in labels]:
            self.notes.append(f"This model has no class {' or '.join(lacking)}.")
        return tuple(sorted(labels.values())) if chosen else None

    def _line(self) -> list[float]:
        height, width, _ = next(pictures_in({self.file: ""}, 1)).load().shape
        return self.settings.line_across(height, width)

    def _note(self, picture: Fitted, found: Detections) -> None:
        if self.pace.abandoned:
            raise Halted
        self._frame_size = self._frame_size or picture[1:]
        if picture[1:] == self._frame_size:  # and not a tile
            self._draw_latest = cache(partial(self._drawn, picture.pixels, found))

    def _drawn(self, pixels: np.ndarray, found: Detections) -> bytes:
        found = of_labels(one_box_each(found[found.scores > self.settings.score]), self._labels)
        found = found.resized(pixels.shape[1], pixels.shape[0])
        return encoded(found.plot(pixels, brighten=self._brightens), "JPEG")

    def _gather(self) -> None:
        """From the files, since a job that was stopped returns nothing."""
        info = read_json(self.folder / DETECTIONS_NAME)["info"]
        self.totals, self.whole = info["totals"], info["finished"]
        if info["unreadable"]:
            self.notes.append("The clip is damaged or cut short. These are the frames that could be read.")
        (drawing,) = (self.folder / PICTURES_NAME).iterdir()
        self.downloads = [drawing, self.folder / DETECTIONS_NAME, *sorted(self.folder.glob("[!.]*.csv"))]
        self.shown = drawing if drawing.suffix.lower() in _BROWSERS_SHOW else self.folder / "shown.jpg"
        if self.shown != drawing:
            with Image.open(drawing) as picture:
                save_picture(picture, self.shown)


class _Watched:
    def __init__(self, finder: Finder, note: Callable[[Fitted, Detections], None]) -> None:
        self._finder, self._note = finder, note
        self.traits, self.fit, self.digest = finder.traits, finder.fit, finder.digest

    def find(self, pictures: Sequence[Fitted], score: float, masks: bool) -> list[Detections]:
        answers = self._finder.find(pictures, score, masks)
        for picture, found in zip(pictures, answers, strict=True):
            self._note(picture, found)
        return answers

    def at_size(self, size: int) -> _Watched:
        return _Watched(self._finder.at_size(size), self._note)
