"""Detecting in files and folders, and writing the results."""

import itertools
import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from gloam.console import log, progress
from gloam.defaults import CSV_NAME, DETECTIONS_NAME, LABELS_NAME, PICTURES_NAME, SCORE, Tile
from gloam.errors import GloamError
from gloam.files import PathLike, output_folder
from gloam.inference import outputs
from gloam.inference.detector import Detector, Prepared, as_detector
from gloam.inference.outputs import Output, Result
from gloam.inference.sources import Shot, named_files, shots
from gloam.interrupts import deferred_interrupt
from gloam.media.video import check_stride, is_video, read_video_header
from gloam.threads import prefetch


@dataclass
class DetectionSummary:
    folder: Path
    images: int = 0
    frames: int = 0
    objects: Counter[str] = field(default_factory=Counter)
    unreadable: list[Path] = field(default_factory=list)

    def count(self, result: Result) -> None:
        self.frames += result.shot.frame is not None
        self.images += result.shot.frame is None
        self.objects.update(result.found.names)


def detect(
    sources: PathLike | Sequence[PathLike],
    *,
    model: PathLike | Detector | None = None,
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
    device: str | None = None,
) -> DetectionSummary:
    """Writes detections.json and pictures for images, videos and folders. Unreadable files are skipped.

    `edit` changes each picture first, and must keep its size. What it makes is drawn without brightening.
    """
    check_stride(stride)
    names = named_files([sources] if isinstance(sources, str | os.PathLike) else sources)
    products = [DETECTIONS_NAME, PICTURES_NAME, *[CSV_NAME] * csv, *[LABELS_NAME] * yolo]
    with output_folder(out, "detect", products) as folder:
        detector = as_detector(model, size, device)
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

    def results(self, score: float, masks: bool) -> Iterator[Result]:
        waiting: deque[tuple[Shot, np.ndarray | None]] = deque()

        def readable() -> Iterator[Prepared]:
            decoded = prefetch(self._decode, shots(self.names, self.stride))
            for shot, pixels, prepared in progress(decoded, "Detecting", total=self._count_shots()):
                if isinstance(prepared, Prepared):
                    waiting.append((shot, pixels))
                    yield prepared
                elif len(self.names) == 1 and not (waiting or self.summary.frames):
                    raise prepared
                else:
                    log.error("%s", prepared)
                    self.summary.unreadable.append(shot.path)

        for found in self.detector.run(readable(), score, masks):
            shot, pixels = waiting.popleft()
            yield Result(shot, found, pixels)

    def _decode(self, shot: Shot) -> tuple[Shot, np.ndarray | None, Prepared | GloamError]:
        try:
            pixels = self.edit(shot.load()) if self.edit else shot.load()
        except GloamError as error:
            return shot, None, error
        return shot, pixels if self.keep_pixels else None, self.detector.prepare_pixels(pixels, self.tile)

    def _count_shots(self) -> int:
        total = len(self.names)
        for path in filter(is_video, self.names):
            with suppress(GloamError):  # reported when its turn comes
                total += (read_video_header(path).frames - 1) // self.stride
        return total
