"""The files that cover a whole detection job. They are written from its journal, however it ended."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gloam.data.coco.writing import image_entry, writing_detections
from gloam.data.dataset import frame_name
from gloam.pipeline.journal import Ending, Entry, Journal
from gloam.pipeline.naming import distinct, with_suffix
from gloam.pipeline.regions import Regions
from gloam.pipeline.summary import DetectionSummary
from gloam.pipeline.track_tables import MOT_NAME, TrackTables, Votes
from gloam.support.files import writing_csv

_COLUMNS = ("name", "label", "score", "x1", "y1", "x2", "y2")


def tally(
    journal: Journal,
    moving: Iterable[str],
    classes: tuple[str, ...],
    regions: Regions | None,
    summary: DetectionSummary,
) -> Votes:
    """Fills in the summary. With `regions`, objects were followed, and their tables are written too."""

    def counted() -> Iterator[Entry]:
        for item in journal:
            if isinstance(item, Ending):
                summary.dropped += item.dropped
                continue
            summary.frames += item.found.frame is not None
            summary.images += item.found.frame is None
            if item.found.track_ids is None:
                summary.objects.update(item.found.names)
            yield item

    mot_names = distinct(moving, lambda name: with_suffix(name, ".txt"))
    with ExitStack() as files:
        tracks = None if regions is None else TrackTables(files, classes, regions, summary)
        for name, entries in itertools.groupby(counted(), lambda entry: entry.name):
            if tracks and name in mot_names:
                tracks.add(
                    name, (entry.found for entry in entries), summary.folder / MOT_NAME / mot_names[name]
                )
    return tracks.revoted if tracks else {}


def write_coco(
    journal: Journal, file: Path, classes: tuple[str, ...], info: Mapping[str, Any], votes: Votes
) -> None:
    with writing_detections(file, enumerate(classes, 1), dict(info)) as add:
        for number, (name, path, found, masks, _) in enumerate(_entries(journal, votes), 1):
            name = name if found.frame is None else frame_name(name, found.frame)
            image = {"id": number, "file_name": name, "width": found.width, "height": found.height}
            if path:
                image |= image_entry(path, name, found.width, found.height, file)
            if found.frame is not None:
                image |= {"frame": found.frame, "seconds": round(found.seconds or 0, 6)}
            records = found.to_coco()
            for record, mask in zip(records, masks, strict=False):
                record["segmentation"] = mask
            add(image, records)


def write_csv(journal: Journal, file: Path, tracked: bool, votes: Votes) -> None:
    columns = [*_COLUMNS, *["track_id"] * tracked]
    with writing_csv(file) as write_row:
        write_row(["file", "frame", "seconds", *columns])
        for name, _, found, *_ in _entries(journal, votes):
            moment = ("", "") if found.frame is None else (found.frame, round(found.seconds or 0, 6))
            for record in found.to_records():
                write_row([name, *moment, *(record.get(column, "") for column in columns)])


def _entries(journal: Journal, votes: Votes) -> Iterator[Entry]:
    """A followed object has one class throughout, as in tracks.csv."""
    for entry in (item for item in journal if isinstance(item, Entry)):
        found = entry.found
        if found.track_ids is not None:
            pairs = zip(found.track_ids.tolist(), found.labels.tolist(), strict=True)
            labels = [votes.get((entry.name, number), label) for number, label in pairs]
            found = replace(found, labels=np.array(labels, np.int64))
        yield entry._replace(found=found)
