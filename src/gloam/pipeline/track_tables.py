"""The tables about followed objects: who was there, crossed a line or entered a zone."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

from gloam.detections import Detections
from gloam.pipeline.counting import Census, Life
from gloam.pipeline.regions import Regions
from gloam.pipeline.summary import DetectionSummary
from gloam.support.files import write_lines, writing_csv

TRACKS_NAME, CROSSINGS_NAME, VISITS_NAME, MOT_NAME = "tracks.csv", "crossings.csv", "visits.csv", "mot"
_COLUMNS = {
    TRACKS_NAME: "first_frame last_frame first_seconds last_seconds frames best_frame best_score x1 y1 x2 y2",
    CROSSINGS_NAME: "line direction frame seconds",
    VISITS_NAME: "zone first_frame last_frame first_seconds last_seconds seconds",
}


type Votes = dict[tuple[str, int], int]  # by source and id, the last label of each track that had another


def table_names(regions: Regions) -> list[str]:
    return [TRACKS_NAME, *[CROSSINGS_NAME] * bool(regions.lines), *[VISITS_NAME] * bool(regions.zones)]


class TrackTables:
    """A track's rows are written when it ends, under the class that it was voted in the end."""

    def __init__(
        self, files: ExitStack, classes: tuple[str, ...], regions: Regions, summary: DetectionSummary
    ) -> None:
        self._classes, self._regions, self._summary = classes, regions, summary
        self.revoted: Votes = {}
        self._rows = {
            name: files.enter_context(writing_csv(summary.folder / name)) for name in table_names(regions)
        }
        for name, write_row in self._rows.items():
            write_row(["file", "track_id", "name", *_COLUMNS[name].split()])
        summary.lines = [
            {"points": line.points.ravel().tolist(), "crossings": {way: {} for way in line.directions}}
            for line in regions.lines
        ]
        summary.zones = [
            {"points": zone.points.ravel().tolist(), "entries": {}, "seconds": {}} for zone in regions.zones
        ]

    def add(self, source: str, frames: Iterable[Detections], mot_file: Path) -> None:
        census = Census(self._regions)

        def mot_rows() -> Iterator[str]:
            for found in frames:
                for life in census.add(found):
                    self._write(source, life)
                for one in found.to_coco():
                    left, top, width, height = one["bbox"]
                    box = ",".join(f"{value:.2f}" for value in (left + 1, top + 1, width, height))  # from 1
                    yield f"{found.frame},{one['track_id']},{box},{one['score']:.4f},-1,-1,-1"

        write_lines(mot_file, mot_rows())
        for life in census.lives.values():
            self._write(source, life)

    def _write(self, source: str, life: Life) -> None:
        name, summary = self._classes[life.label], self._summary
        who = source, life.track_id, name
        summary.objects[name] += 1
        if life.revoted:
            self.revoted[source, life.track_id] = life.label
        span = life.first.frame, life.last.frame, life.first.seconds, life.last.seconds
        best = life.best.frame, round(life.best_score, 7), *(round(edge, 3) for edge in life.best_box)
        self._rows[TRACKS_NAME]([*who, *span, life.frames, *best])
        for line, direction, moment in life.crossings:
            self._rows[CROSSINGS_NAME]([*who, line + 1, direction, *moment])
            crossed = summary.lines[line]["crossings"][direction]
            crossed[name] = crossed.get(name, 0) + 1
        for visit in life.visits:
            (first, since), (last, until), zone = visit.entered, visit.left, summary.zones[visit.zone]
            self._rows[VISITS_NAME](
                [*who, visit.zone + 1, first, last, since, until, round(until - since, 6)]
            )
            zone["entries"][name] = zone["entries"].get(name, 0) + 1
            zone["seconds"][name] = round(zone["seconds"].get(name, 0) + until - since, 6)
