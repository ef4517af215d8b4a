"""Running a detection job from where its journal ends."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from gloam.media.live import LiveSource, public_name
from gloam.pipeline.counting import Census
from gloam.pipeline.detector import Detector
from gloam.pipeline.feed import BadEdit, Feed
from gloam.pipeline.flow import Picture, Request, Result
from gloam.pipeline.journal import Ending, Entry, Journal
from gloam.pipeline.regions import Regions
from gloam.pipeline.sinks import Drawings, Finished, Sink
from gloam.pipeline.sources import Sources, count_pictures, is_moving
from gloam.support import console
from gloam.support.console import log
from gloam.support.errors import GloamError
from gloam.support.interrupts import Stop
from gloam.support.threads import prefetch
from gloam.support.wording import file_safe

type Progress = Callable[[int, int | None], object]  # pictures done, and in all; it may raise to stop the job


type _Drawing = np.ndarray | Exception | None


@dataclass
class Work:
    detector: Detector
    request: Request
    regions: Regions | None  # None: objects are not followed
    feed: Feed
    journal: Journal
    sources: Sources
    progress: Progress | None

    begun: bool = False  # whether the journal holds a picture
    complete: bool = False
    unreadable: dict[Path, str] = field(default_factory=dict)
    _done: set[str] = field(default_factory=set)
    _unended: str | None = None  # the source that the journal ends in
    _replayed: int = 0  # how many of its pictures are there
    _has_read: bool = False  # a frame, which may not have reached the journal yet

    def __post_init__(self) -> None:
        self.names = [*self.sources.names.values()]
        self.moving = {name for path, name in self.sources.names.items() if is_moving(path)}
        self.is_one_photo = len(self.names) == 1 and not self.moving
        self._paths = {name: path for path, name in self.sources.names.items()}
        if self.regions is not None and not (self.moving or self.sources.live):
            raise GloamError("--track, --line and --zone follow objects through a video or camera. Give one.")

    def take_up(self) -> None:
        for path, message in self.sources.unread:
            self._name_unreadable(path, message)
        for item in self.journal:
            if isinstance(item, Entry) and (item.found.frame is not None or item.raw is not None):
                self._replayed = 1 + self._replayed * (item.name == self._unended)
                self._unended = item.name
                self.moving |= set() if item.found.frame is None else {item.name}
            else:
                self._done.add(item.name)
                self._unended = None
            if isinstance(item, Ending) and item.error and item.name in self._paths:
                self._name_unreadable(self._paths[item.name], item.error)
            self.begun = True
        if self._unended and self._unended not in self._paths:  # a camera's frames cannot be had again
            self.journal.add(Ending(self._unended))
            self._done.add(self._unended)
            self._unended = None
        for camera in self.sources.live:
            stem = file_safe(
                f"camera {camera}" if str(camera).isdecimal() else public_name(camera).partition("//")[2]
            )
            numbered = (stem if number == 1 else f"{stem}-{number}" for number in itertools.count(1))
            self.names.append(next(name for name in numbered if name not in self._done))
            self.moving.add(self.names[-1])

    def run(self, drawings: Drawings | None, sinks: Sequence[Sink], stop: Stop) -> None:
        with ExitStack() as stack:
            camera = None
            if self.sources.live:
                with stop.impatience():
                    camera = stack.enter_context(LiveSource(self.sources.live[0], self.feed.white_level))
            if drawings:
                stack.callback(drawings.end_video)
            results = self._results(
                camera, stop, need_pixels=bool(drawings or sinks) or self.regions is not None
            )
            drawn = prefetch(partial(_drawn, drawings), self._followed(_until(stop, results)))
            total = None if camera else count_pictures(self._left(), self.feed.stride)
            unended = None
            for count, (item, drawing) in enumerate(console.progress(drawn, "Detecting", total=total), 1):
                if unended and unended != item.picture.name:
                    self._end(unended, drawings, camera)
                replayed = bool(self._unended) and count <= self._replayed
                unended = item.picture.name if item.picture.frame or replayed else None
                self._keep(item, drawing, drawings, sinks, replayed)
                if self.progress:
                    self.progress(count, total)
            if camera:
                stop.forget_ctrl_c()  # which is how a live job is ended
            if camera or not stop():
                if unended:
                    self._end(unended, drawings, camera)
                self.complete = True

    def _keep(
        self,
        item: Finished,
        drawing: _Drawing,
        drawings: Drawings | None,
        sinks: Sequence[Sink],
        replayed: bool,
    ) -> None:
        """The result enters the journal even if its files cannot be written, which resuming then makes up."""
        picture, owed = item.picture, True
        try:
            if isinstance(drawing, Exception):
                raise drawing
            if drawings and drawing is not None:
                drawings.add_frame(picture, drawing)
            for sink in sinks:
                sink(item)
            owed = False
        finally:
            if not replayed:
                masks = [one["segmentation"] for one in item.found.to_coco()] if self.request.masks else []
                differs = self.regions is not None or (masks and drawings)
                raw = item.raw if picture.path and (owed or (picture.frame and differs)) else None
                self.journal.add(Entry(picture.name, picture.path, item.found, masks, raw))
                self.begun = True

    def _end(self, name: str, drawings: Drawings | None, camera: LiveSource | None) -> None:
        if drawings:
            drawings.end_video()
        error = self.unreadable.get(self._paths[name]) if name in self._paths else None
        self.journal.add(Ending(name, error, camera.dropped if camera else 0))

    def _left(self) -> dict[Path, str]:
        left = [(path, name) for path, name in self.sources.names.items() if name not in self._done]
        return dict(sorted(left, key=lambda pair: pair[1] != self._unended))

    def _results(self, camera: LiveSource | None, stop: Stop, need_pixels: bool) -> Iterator[Result]:
        pictures = (
            self.feed.of_camera(camera, self.names[-1], stop) if camera else self.feed.of_files(self._left())
        )
        if self._unended:  # gone through again, for the tracker and the drawing
            entries = (one for one in self.journal if isinstance(one, Entry) and one.name == self._unended)
            for entry, picture in zip(entries, pictures, strict=False):
                if (picture.name, picture.frame and picture.frame.number) != (entry.name, entry.found.frame):
                    raise GloamError(
                        f"{self._paths[entry.name]} has changed since the job began. Choose another --out."
                    )
                found = entry.found if entry.raw is None else entry.raw
                yield Result(picture, found, picture.load() if need_pixels else np.empty(0))
        tracked = (lambda picture: picture.frame is not None) if self.regions is not None else None
        yield from self.detector.run(
            map(self._noted, pictures), self.request, self._skip, not camera, tracked
        )

    def _followed(self, results: Iterable[Result]) -> Iterator[Finished]:
        for name, own in itertools.groupby(results, lambda result: result.picture.name):
            if self.regions is None or name not in self.moving:
                yield from (Finished(*result, result.found) for result in own)
                continue
            tracker, census = self.detector.tracker(self.request), Census(self.regions)
            for count, (picture, raw, pixels) in enumerate(own):
                if not count:
                    self.regions.check_within(raw.width, raw.height, name)
                census.add(found := tracker.follow(raw, pixels))
                best = [life.track_id for life in census.lives.values() if life.best.frame == found.frame]
                yield Finished(picture, found, pixels, raw, [*census.outlines()], best)

    def _noted(self, picture: Picture) -> Picture:
        self._has_read |= picture.frame is not None
        return picture

    def _skip(self, picture: Picture, error: GloamError) -> None:
        alone = len(self.names) == 1 and not (self.begun or self._has_read)
        if isinstance(error, BadEdit) or picture.path is None or alone:
            raise error
        self._name_unreadable(picture.path, str(error))

    def _name_unreadable(self, path: Path, message: str) -> None:
        log.error("%s", message)
        self.unreadable[path] = message


def _drawn(drawings: Drawings | None, item: Finished) -> tuple[Finished, _Drawing]:
    try:
        return item, drawings.draw(item) if drawings else None
    except Exception as error:
        return item, error


def _until(stop: Stop, results: Iterator[Result]) -> Iterator[Result]:
    """A second Ctrl-C cuts the wait for a result short, but never the writing of one."""
    while not stop():
        try:
            with stop.impatience():
                result = next(results, None)
        except KeyboardInterrupt:
            if not stop():  # from a handler of the program's own
                raise
            return
        if result is None:
            return
        yield result
