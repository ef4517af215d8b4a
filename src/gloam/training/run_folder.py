"""The files of one training run."""

import json
import logging
import logging.handlers
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from gloam.data.leaks import SeenImages
from gloam.data.training_splits import TrainingSplits
from gloam.evaluation.scores import Metrics
from gloam.model.htc import HTC
from gloam.report.curves import write_curves
from gloam.support.console import log
from gloam.support.defaults import CURVES_NAME, METRICS_NAME, MODEL_NAME, RUN_LOG_NAME
from gloam.support.errors import GloamError
from gloam.support.files import (
    PathLike,
    check_version,
    output_folder,
    read_json,
    read_lines,
    remove_scratch,
    write_json,
    write_lines,
)
from gloam.support.interrupts import STOPS
from gloam.support.wording import differences
from gloam.weights.model_file import StoredModel, load_model, save_model

FORMAT_VERSION = 1
_SPLIT = "split.json"
_SETTINGS, _STATE, _HISTORY = "settings.json", "last.safetensors", "log.jsonl"


@dataclass
class Progress:
    step: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)  # one entry for each finished epoch
    loss_sums: dict[str, float] = field(default_factory=dict)  # over the epoch so far
    seconds: float = 0.0  # likewise
    scaler: dict[str, Any] = field(default_factory=dict)
    kept_epoch: int = 0  # the one in the model file
    false_alarms: dict[str, list[list[float]]] = field(default_factory=dict)  # as `views.FalseAlarms`

    @property
    def kept(self) -> dict[str, Any]:
        return self.history[self.kept_epoch - 1]


class _QuietFile(logging.FileHandler):
    """On a full disk it is the checkpoint's error that users need, not a traceback for each note."""

    def handleError(self, record: logging.LogRecord) -> None:
        pass

    def close(self) -> None:
        with suppress(OSError):
            super().close()


@contextmanager
def open_run(out: PathLike | None, resume: bool) -> Iterator[RunFolder]:
    """Without `out`, resuming means the run in runs/ that was touched last."""
    with output_folder(out, "train", resume) as path:
        folder = RunFolder(path, resume)
        try:
            with folder.recording():
                yield folder
        except STOPS:
            log.warning("Interrupted. To continue, repeat the command with --resume, for the run in %s", path)
            raise


class RunFolder:
    """Of a team, only the leader opens it, so the machines need share no disk."""

    def __init__(self, path: Path, resume: bool) -> None:
        self.path, self._resume = path, resume
        self.model_file = self.path / MODEL_NAME
        self._check_free()
        # Holds the notes back until `begin`, so that a refused run leaves no file behind.
        self._notes = logging.handlers.MemoryHandler(sys.maxsize, logging.NOTSET)

    @contextmanager
    def recording(self) -> Iterator[None]:
        log.addHandler(self._notes)
        try:
            yield
        finally:
            log.removeHandler(self._notes)
            if self._notes.target:
                self._notes.target.close()

    def take_up(self, settings: Mapping[str, Any]) -> None:
        """Refuses to resume with other settings."""
        if stored := self.stored_settings():
            self._check_same(stored, json.loads(json.dumps(settings)))
        remove_scratch(self.path)

    def begin(self, settings: Mapping[str, Any], splits: TrainingSplits) -> None:
        write_json(
            self.path / _SETTINGS, {"format_version": FORMAT_VERSION, **settings}, indent=2, durable=True
        )
        file = _QuietFile(self.path / RUN_LOG_NAME, encoding="utf-8", errors="backslashreplace")
        file.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        self._notes.setTarget(file)
        if splits.seen_images.held_out:
            self._save_split(splits)

    def load_state(self) -> tuple[HTC, Progress, dict[str, Tensor]] | None:
        """The model, how far it has come, and the optimiser's tensors."""
        file, history = self.path / _STATE, self.path / _HISTORY
        if not file.exists() and not history.exists():
            return None
        remedy = f"The run cannot resume. To train further, use --init {self.model_file} with another --out."
        model, notes, extras = load_model(file, remedy) if file.exists() else (None, {}, {})
        if model is None or "progress" not in notes:
            raise GloamError(f"{file} is gone, or no longer holds the run's state. {remedy}")
        progress = Progress(**notes["progress"])
        # A kill may have come between the state and its history.
        if not history.exists() or len(read_lines(history)) != len(progress.history):
            self._save_history(progress)
        return model, progress, extras

    def last_saved(self) -> StoredModel | None:
        return load_model(file) if (file := self.path / _STATE).exists() else None

    def seen_images(self) -> SeenImages:
        """The split in the run's saved state, if it has one."""
        return SeenImages.from_notes(saved.notes if (saved := self.last_saved()) else {})

    def save_state(
        self, model: HTC, progress: Progress, optimizer: Mapping[str, Tensor], notes: Mapping[str, Any]
    ) -> None:
        save_model(model, self.path / _STATE, {**notes, "progress": asdict(progress)}, optimizer)
        self._save_history(progress)

    def _save_history(self, progress: Progress) -> None:
        write_lines(self.path / _HISTORY, map(json.dumps, progress.history))

    def save_curves(self, progress: Progress) -> None:
        write_curves(self.path / CURVES_NAME, progress.history)

    def save_best(self, model: HTC, metrics: Metrics, notes: Mapping[str, Any]) -> None:
        save_model(model, self.model_file, notes)
        write_json(self.path / METRICS_NAME, metrics, indent=2, durable=True)

    def best_model(self) -> Path:
        if not self.model_file.exists():
            raise GloamError(f"{self.model_file} is gone. Put it back, or use {self.path / _STATE} instead.")
        return self.model_file

    def _check_free(self) -> None:
        if (self.path / _SETTINGS).exists():
            if not self._resume:
                raise GloamError(
                    f"{self.path} already holds a run. Continue it with --resume, or choose another --out."
                )
        elif any(self.path.glob("[!.]*")):
            raise GloamError(f"{self.path} is not empty, and holds no run to resume. Choose another --out.")

    def stored_settings(self) -> dict[str, Any] | None:
        if not (file := self.path / _SETTINGS).exists():
            return None
        stored = read_json(file)
        if (
            not isinstance(stored, dict)
            or not {"format_version", "model", "loss", "recipe", "masks"} <= stored.keys()
        ):
            raise GloamError(f"{file} is not from a gloam run. Choose another --out.")
        check_version(file, stored.pop("format_version"), FORMAT_VERSION)
        return stored

    def _save_split(self, splits: TrainingSplits) -> None:
        """For people and other tools: gloam itself finds the images again by their fingerprints."""
        names = {
            name: list(
                dict.fromkeys(sample.path.name if sample.video else sample.name for sample in part.samples)
            )
            for name, part in (("train", splits.train), ("val", splits.val))
        }
        write_json(self.path / _SPLIT, {"seed": splits.seen_images.seed, **names}, indent=2)

    def _check_same(self, stored: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        # How often a run saves has no effect on its weights.
        if changes := [one for one in differences(stored, settings) if ".save_seconds was " not in one]:
            raise GloamError(
                f"Cannot resume {self.path}: {'; '.join(changes)}. Repeat the first command with --resume, "
                "or start a new run with --init and another --out."
            )
