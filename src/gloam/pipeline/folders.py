"""Detecting in files and folders, and writing the results."""

import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from gloam.detectors.opening import ModelSource
from gloam.media.video import check_stride, is_video, read_video_header
from gloam.pipeline import outputs
from gloam.pipeline.detector import Detector, load
from gloam.pipeline.filters import ClassNames
from gloam.pipeline.flow import Picture, Request, Result
from gloam.pipeline.outputs import Output
from gloam.pipeline.sources import find_sources, pictures_in
from gloam.support.console import log, progress
from gloam.support.defaults import (
    CSV_NAME,
    DETECTIONS_NAME,
    LABELS_NAME,
    PICTURES_NAME,
    SCORE,
    Precision,
    Tile,
)
from gloam.support.errors import GloamError
from gloam.support.files import PathLike, output_folder
from gloam.support.interrupts import deferred_interrupt
from gloam.support.threads import prefetch


@dataclass
class DetectionSummary:
    folder: Path
    images: int = 0
    frames: int = 0
    objects: Counter[str] = field(default_factory=Counter)
    unreadable: list[Path] = field(default_factory=list)

    def count(self, result: Result) -> None:
        self.frames += result.picture.frame is not None
        self.images += result.picture.frame is None
        self.objects.update(result.found.names)


def detect(
    sources: PathLike | Sequence[PathLike],
    *,
    model: ModelSource | Detector = None,
    out: PathLike | None = None,
    score: float = SCORE,
    masks: bool = False,
    tile: Tile = None,
    stride: int = 1,
    pictures: bool = True,
    csv: bool = False,
    yolo: bool = False,
    edit: Callable[[np.ndarray], np.ndarray] | None = None,
    size: int | None = None,
    classes: ClassNames = None,
    precision: Precision = "auto",
    device: str | None = None,
) -> DetectionSummary:
    """Writes detections.json and pictures for images, videos and folders. Unreadable files are skipped.

    `edit` changes each picture first, and must keep its size. What it makes is drawn without brightening.
    """
    check_stride(stride)
    names = find_sources([sources] if isinstance(sources, str | os.PathLike) else sources).names
    products = [DETECTIONS_NAME, PICTURES_NAME, *[CSV_NAME] * csv, *[LABELS_NAME] * yolo]
    with output_folder(out, "detect", products) as folder:
        detector = load(model, size=size, classes=classes, precision=precision, device=device)
        summary = DetectionSummary(folder)
        results = _Job(detector, names, stride, tile, edit, pictures, summary).results(score, masks)
        first = list(itertools.islice(results, 1))  # so that a job which fails at once leaves no file
        with deferred_interrupt() as interrupted, ExitStack() as files:
            writers = [outputs.coco_file(folder / DETECTIONS_NAME, detector.classes)]
            if csv:
                writers.append(outputs.csv_file(folder / CSV_NAME))
            if yolo:
                writers.append(outputs.yolo_files(folder / LABELS_NAME, detector.classes, names.values()))
            takers = [*map(files.enter_context, writers), summary.count]
            results = _taken(itertools.chain(first, results), takers, interrupted)
            if pictures:
                targets = outputs.picture_files(folder / PICTURES_NAME, names.values())
                drawn = prefetch(partial(outputs.drawn, targets, not edit), results)
                results = _taken(drawn, [files.enter_context(outputs.videos(targets, stride))])
            try:
                for _ in results:
                    pass
            except GloamError as error:  # such as no room for one picture: the files are still sound
                files.close()
                raise GloamError(f"{error} The results so far are in {folder}.") from error
            if interrupted():
                log.warning("Interrupted. The results so far are in %s", folder)
        return summary


def _taken(
    results: Iterable[Result], takers: Sequence[Output], stopped: Callable[[], bool] = lambda: False
) -> Iterator[Result]:
    """Passes each result on once all `takers` have had it."""
    for result in results:
        for take in takers:
            take(result)
        yield result
        if stopped():
            return


@dataclass
class _Job:
    detector: Detector
    names: Mapping[Path, str]
    stride: int
    tile: Tile
    edit: Callable[[np.ndarray], np.ndarray] | None
    keep_pixels: bool
    summary: DetectionSummary
    begun: bool = False

    def results(self, score: float, masks: bool) -> Iterator[Result]:
        def skip(picture: Picture, error: GloamError) -> None:
            if len(self.names) == 1 and not self.begun:
                raise error
            log.error("%s", error)
            self.summary.unreadable.append(picture.path)  # type: ignore[arg-type]

        def edited() -> Iterator[Picture]:
            for one in pictures_in(self.names, self.stride):
                self.begun = self.begun or bool(one.frame)
                yield one._replace(load=lambda one=one: self.edit(one.load())) if self.edit else one

        flow = self.detector.run(edited(), Request(score, masks, self.tile), skip)
        return iter(progress(flow, "Detecting", total=self._count_shots()))

    def _count_shots(self) -> int:
        total = len(self.names)
        for path in filter(is_video, self.names):
            with suppress(GloamError):  # reported when its turn comes
                total += (read_video_header(path).frames - 1) // self.stride
        return total
