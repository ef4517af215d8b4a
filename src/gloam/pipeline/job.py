"""`gloam detect`: from a user's request to a folder of results."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from gloam.detections import Style
from gloam.detectors.opening import ModelSource
from gloam.media.live import public_name
from gloam.pipeline import tables
from gloam.pipeline.detector import Detector, load
from gloam.pipeline.feed import Edit, Feed
from gloam.pipeline.filters import ClassNames, Thresholds
from gloam.pipeline.flow import Request
from gloam.pipeline.journal import Journal
from gloam.pipeline.regions import Regions, Shape
from gloam.pipeline.sinks import CROPS_NAME, Drawings, Sink, YoloLabels, save_crops
from gloam.pipeline.sources import Sources, find_sources
from gloam.pipeline.summary import DetectionSummary
from gloam.pipeline.track_tables import MOT_NAME, table_names
from gloam.pipeline.work import Progress, Work
from gloam.support.console import log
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
from gloam.support.files import PathLike, new_file, output_folder, read_json, remove_scratch
from gloam.support.interrupts import deferred_interrupt


def detect(
    sources: PathLike | int | Sequence[PathLike | int],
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
    crops: bool = False,
    track: bool = False,
    lines: Sequence[Shape] = (),
    zones: Sequence[Shape] = (),
    seconds: float | None = None,
    white_level: int | None = None,
    line_width: int | None = None,
    labels: bool = True,
    brighten: bool | None = None,
    resume: bool = False,
    edit: Edit | None = None,
    progress: Progress | None = None,
    size: int | None = None,
    classes: ClassNames = None,
    thresholds: Thresholds = None,
    precision: Precision = "auto",
    device: str | None = None,
) -> DetectionSummary:
    """Writes detections.json and pictures for images, videos, folders, patterns or a camera.

    `edit` changes each picture first, and must keep its size. What it makes is drawn without brightening.
    """
    asked = [sources] if isinstance(sources, str | os.PathLike | int) else sources
    feed, request = Feed(stride, seconds, white_level, edit), Request(score, masks, tile)
    regions = Regions.of(lines, zones) if track or len(lines) or len(zones) else None
    style: Style = {
        "line_width": line_width,
        "labels": labels,
        "brighten": not edit if brighten is None else brighten,
    }
    found = find_sources(asked)
    _check_live(found)
    wanted = {PICTURES_NAME: pictures, CSV_NAME: csv, LABELS_NAME: yolo, CROPS_NAME: crops}
    products = [DETECTIONS_NAME, *filter(wanted.get, wanted)]
    products += [] if regions is None else [MOT_NAME, *table_names(regions)]
    with output_folder(out, "detect", resume) as folder:
        finished = _check_free(folder, products, resume)
        detector = load(
            model, size=size, classes=classes, thresholds=thresholds, precision=precision, device=device
        )
        request.check(detector.traits)
        journal = Journal(folder, detector.classes)
        work = Work(detector, request, regions, feed, journal, found, progress)
        settings = {
            "sources": [
                public_name(one) if one in found.live else os.path.abspath(str(one)) for one in asked
            ],
            # Hashing the weights takes a while, and in one photo there is nothing to mix.
            "model": detector.traits.name if work.is_one_photo else detector.digest(),
            "precision": detector.precision,
            "--size": detector.traits.size,
            "--classes": detector.labels,
            "--thresholds": sorted(detector.thresholds.items()),
            "files": products,
            "regions": regions and [points.tolist() for _, points in regions.shapes()],
            "edit": edit is not None,
            **{f"--{key}": value for key, value in (asdict(request) | style).items()},
            "--stride": stride,
            "--seconds": seconds,
            "--white-level": white_level,
        }
        job = hashlib.sha256(
            json.dumps([settings, [*found.names.values()]], default=float).encode()
        ).hexdigest()[:16]
        summary = DetectionSummary(folder, detector.precision, regions is not None)
        if finished:
            journal.remove()
            return _as_finished(summary, job, found)
        with deferred_interrupt(impatient=False) as stop:
            journal.begin(json.loads(json.dumps(settings, default=float)))
            _remove_scratch(folder, products)
            work.take_up()
            sinks: list[Sink] = [partial(save_crops, folder / CROPS_NAME)] * crops
            sinks += [YoloLabels(folder / LABELS_NAME, work.names, work.moving)] if yolo else []
            drawings = (
                Drawings(folder / PICTURES_NAME, work.names, work.moving, style, stride) if pictures else None
            )
            try:
                work.run(drawings, sinks, stop)
            except GloamError as error:
                raise GloamError(f"{error} {_so_far(folder)}" if work.begun else str(error)) from error
            finally:
                _publish(work, summary, job, products)
            if not work.complete:
                log.warning("Interrupted. %s", _so_far(folder))
        return summary


def _check_live(found: Sources) -> None:
    if found.live and len(found.live) + len(found.names) > 1:
        raise GloamError(
            f"{public_name(found.live[0])} is live, and would hold up the other sources. Run it alone."
        )


def _check_free(folder: Path, products: Sequence[str], resume: bool) -> bool:
    """Whether it holds a finished job that `resume` may mean."""
    if Journal(folder, ()).exists():
        if not resume:
            raise GloamError(f"{folder} holds an unfinished job. Add --resume, or choose another --out.")
        return False
    if resume and (folder / DETECTIONS_NAME).exists():
        return True
    for product in products:
        new_file(folder / product)
    return False


def _as_finished(summary: DetectionSummary, job: str, found: Sources) -> DetectionSummary:
    content = read_json(summary.folder / DETECTIONS_NAME)
    info: Any = content.get("info") if isinstance(content, dict) else None
    if not isinstance(info, dict) or info.get("job") != job:
        raise GloamError(
            f"{summary.folder} holds a finished job on other files or settings. Choose another --out."
        )
    log.info("The job in %s was already finished", summary.folder)
    unread = [path for path, name in found.names.items() if name in info["unreadable"]]
    for path, message in [*found.unread, *((path, f"{path} could not be read.") for path in unread)]:
        log.error("%s", message)
        summary.unreadable.append(path)
    vars(summary).update(info["totals"], objects=Counter(info["totals"]["objects"]))
    return summary


def _remove_scratch(folder: Path, products: Sequence[str]) -> None:
    for one in [folder, *(inner for product in products for inner, *_ in (folder / product).walk())]:
        remove_scratch(one)


def _publish(work: Work, summary: DetectionSummary, job: str, products: Sequence[str]) -> None:
    journal, traits = work.journal, work.detector.traits
    if work.begun or work.complete:  # a job that fails at once leaves no file
        journal.free_room()
        votes = tables.tally(journal, work.moving, traits.classes, work.regions, summary)
        summary.unreadable = [*work.unreadable]
        names = [name for path, name in work.sources.names.items() if path in work.unreadable]
        info = {"model": traits.name, "precision": traits.precision, "finished": work.complete, "job": job}
        info |= {"totals": summary.totals(), "unreadable": names}
        tables.write_coco(journal, summary.folder / DETECTIONS_NAME, traits.classes, info, votes)
        if CSV_NAME in products:
            tables.write_csv(journal, summary.folder / CSV_NAME, work.regions is not None, votes)
    # A drawing with no record would bar the folder, to --resume too.
    drawn = any((summary.folder / name).exists() for name in products)
    if work.complete or not (work.begun or drawn):
        journal.remove()


def _so_far(folder: Path) -> str:
    return f"The results so far are in {folder}, and --resume goes on from there."
