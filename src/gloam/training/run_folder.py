"""The files of one training run."""

import json
import logging
import logging.handlers
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import Tensor

from gloam.console import log
from gloam.defaults import METRICS_NAME
from gloam.errors import GloamError
from gloam.evaluation.scores import Metrics
from gloam.files import (
    RUNS,
    PathLike,
    check_version,
    output_folder,
    read_json,
    replacing,
    write_json,
)
from gloam.model.htc import HTC
from gloam.weights.model_file import MODEL_NAME, load_model, save_model

FORMAT_VERSION = 1
_LOCK = ".lock"
_SETTINGS, _STATE, _HISTORY, _LOG = "settings.json", "last.safetensors", "log.jsonl", "train.log"


@dataclass
class Progress:
    step: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)  # one entry for each finished epoch
    loss_sums: dict[str, float] = field(default_factory=dict)  # over the epoch so far
    seconds: float = 0.0  # likewise
    scaler: dict[str, Any] = field(default_factory=dict)
    kept_epoch: int = 0  # the one in the model file

    @property
    def kept(self) -> dict[str, Any]:
        return self.history[self.kept_epoch - 1]


@contextmanager
def open_run(out: PathLike | None, resume: bool) -> Iterator["RunFolder"]:
    """Without `out`, resuming means the run in runs/ that was touched last."""
    if out is None and resume:
        started = [folder for folder in RUNS.glob("train*/") if re.fullmatch(r"train(-\d+)?", folder.name)]
        out = max(started, key=lambda folder: folder.stat().st_mtime_ns, default=None)
    with output_folder(out, "train") as path:
        folder = RunFolder(path, resume)
        try:
            with folder.recording():
                yield folder
        except KeyboardInterrupt:
            log.warning("Interrupted. To continue, repeat the command with --resume, for the run in %s", path)
            raise


class RunFolder:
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

    @contextmanager
    def claimed(self, settings: Mapping[str, Any]) -> Iterator[None]:
        """Keeps other runs out, and refuses to resume with other settings."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / _LOCK).acquire(blocking=False)
        except Timeout as error:
            raise GloamError(
                f"Another run is training in {self.path}. Wait for it, or choose another --out."
            ) from error
        with lock:
            self._check_free()
            if (self.path / _SETTINGS).exists():
                self._check_same(json.loads(json.dumps(settings)))
            yield

    def begin(self, settings: Mapping[str, Any]) -> None:
        write_json(self.path / _SETTINGS, {"format_version": FORMAT_VERSION, **settings}, indent=2)
        file = logging.FileHandler(self.path / _LOG, encoding="utf-8", errors="backslashreplace")
        file.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        self._notes.setTarget(file)

    def load_state(self) -> tuple[HTC, Progress, dict[str, Tensor]] | None:
        """The model, how far it has come, and the optimiser's tensors."""
        if not (self.path / _STATE).exists():
            if (self.path / _HISTORY).exists():
                raise GloamError(
                    f"{self.path / _STATE} is gone, so the run cannot resume. To train its model further, "
                    f"use --init {self.model_file} with another --out."
                )
            return None
        model, notes, extras = load_model(self.path / _STATE)
        return model, Progress(**notes["progress"]), extras

    def save_state(
        self, model: HTC, progress: Progress, optimizer: Mapping[str, Tensor], notes: Mapping[str, Any]
    ) -> None:
        save_model(model, self.path / _STATE, {**notes, "progress": asdict(progress)}, optimizer)
        with replacing(self.path / _HISTORY) as scratch:
            scratch.write_text("".join(json.dumps(entry) + "\n" for entry in progress.history))

    def save_best(self, model: HTC, metrics: Metrics, notes: Mapping[str, Any]) -> None:
        save_model(model, self.model_file, notes)
        write_json(self.path / METRICS_NAME, metrics, indent=2)

    def _check_free(self) -> None:
        if (self.path / _SETTINGS).exists():
            if not self._resume:
                raise GloamError(
                    f"{self.path} already holds a run. Continue it with --resume, or choose another --out."
                )
        elif any(self.path.glob("[!.]*")):
            raise GloamError(f"{self.path} is not empty, and holds no run to resume. Choose another --out.")

    def _check_same(self, settings: Mapping[str, Any]) -> None:
        file = self.path / _SETTINGS
        stored = read_json(file)
        if not isinstance(stored, dict) or "format_version" not in stored:
            raise GloamError(f"{file} is not from a gloam run. Choose another --out.")
        check_version(file, stored.pop("format_version"), FORMAT_VERSION)
        before, now = _flat(stored), _flat(settings)
        # Only the stored keys, so that a later release may add settings.
        if changes := [
            f"{key} was {value}, now {now.get(key)}" for key, value in before.items() if now.get(key) != value
        ]:
            raise GloamError(
                f"Cannot resume {self.path}: {'; '.join(changes)}. Repeat the first command with --resume, "
                "or start a new run with --init and another --out."
            )


def _flat(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
