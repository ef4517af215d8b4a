"""One uploaded file and all that is made from it, in a folder that it shares with no other."""

import itertools
import shutil
import threading
from dataclasses import dataclass, replace
from pathlib import Path

from gloam.app.lane import Lane
from gloam.app.pace import Pace
from gloam.app.settings import THRESHOLD, Settings
from gloam.app.shelf import Shelf
from gloam.detectors.remembering import RememberingFinder
from gloam.pipeline.detector import Detector
from gloam.support.wording import file_safe

MOST_BYTES = 500_000_000
_REMEMBERED_BYTES = 500_000_000  # for each model


@dataclass
class Run:
    """The work for one state of the controls."""

    settings: Settings
    pace: Pace
    folder: Path
    lanes: list[Lane]


class Upload:
    def __init__(self, folder: Path, name: str, shelf: Shelf) -> None:
        stem, dot, suffix = name.rpartition(".") if "." in name else (name, "", "")
        self.folder, self.name, self.shelf = folder, name, shelf
        self.file = folder / "upload" / (file_safe(stem) + (dot and f".{file_safe(suffix)[:10]}"))
        self.file.parent.mkdir(parents=True)
        self.run: Run | None = None  # the latest that was asked for
        self.finished: Run | None = None
        self.stopping = False
        self._replaced: Run | None = None
        self._detectors: dict[str, Detector] = {}
        self._numbers, self._removed = itertools.count(1), False
        self._asking, self._working = threading.RLock(), threading.Lock()

    def ask(self, settings: Settings) -> None:
        """A clip that was stopped is redrawn as far as it came."""
        with self._asking:
            if not self.run or self.run.settings != settings:
                self._start(settings, self.run.pace.last_frame if self.run else None)

    def stop(self) -> None:
        with self._asking:
            if self.run:
                self.run.pace.stop()
                self.stopping = True

    def go_on(self) -> None:
        with self._asking:
            if self.run:
                self._start(self.run.settings, None)

    def remove(self) -> threading.Thread:
        """The thread ends when the work has, and the files are gone."""

        def delete() -> None:
            with self._working:
                shutil.rmtree(self.folder, ignore_errors=True)

        with self._asking:
            self._removed = True
            if self.run:
                self.run.pace.abandon()
        (thread := threading.Thread(target=delete, daemon=True)).start()
        return thread

    def _start(self, settings: Settings, last_frame: int | None) -> None:
        if self._removed:
            return
        if self.run:
            self.run.pace.abandon()
        pace, folder = Pace(settings.models, last_frame), self.folder / str(next(self._numbers))
        lanes = [
            Lane(model, self.file, self.name, folder / str(index), settings, pace)
            for index, model in enumerate(settings.models)
        ]
        self.run, self.stopping = Run(settings, pace, folder, lanes), False
        threading.Thread(target=self._work, args=[self.run], daemon=True).start()

    def _work(self, run: Run) -> None:
        with self._working:
            if run.pace.abandoned:
                return
            threads = [
                threading.Thread(target=lane.work, args=[self._detector], daemon=True) for lane in run.lanes
            ]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
            unwanted: Run | None = run
            if not run.pace.abandoned:  # the page shows the one before until it has fetched this
                unwanted, self._replaced, self.finished = self._replaced, self.finished, run
            if unwanted:
                shutil.rmtree(unwanted.folder, ignore_errors=True)

    def _detector(self, model: str) -> Detector:
        if model not in self._detectors:
            shared = self.shelf[model]
            finder = RememberingFinder(shared.finder, THRESHOLD.least, _REMEMBERED_BYTES)
            self._detectors[model] = replace(shared, finder=finder)
        return self._detectors[model]
