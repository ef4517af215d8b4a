"""The training loop."""

import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from statistics import fmean
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from gloam.data.dataset import Dataset
from gloam.data.mixture import SET_COLUMN
from gloam.detectors.engine import TorchEngine
from gloam.detectors.htc import HtcFinder
from gloam.evaluation.matching import match
from gloam.evaluation.running import from_model
from gloam.evaluation.scores import Metrics, Scores, measure
from gloam.pipeline.detector import Detector
from gloam.support.console import log, progress
from gloam.support.devices import memory_explained
from gloam.support.errors import GloamError
from gloam.support.interrupts import deferred_interrupt, terminate
from gloam.support.team import Team
from gloam.support.wording import percent
from gloam.training.batches import Part
from gloam.training.board import Board
from gloam.training.feeding import Feeder
from gloam.training.mining import false_alarms, to_search
from gloam.training.optimizer import Diverged, Optimizer
from gloam.training.recipe import Recipe
from gloam.training.run_folder import Progress, RunFolder
from gloam.training.views import View, epoch_plan, shown

_SECONDS_BETWEEN_CURVES = 30


@dataclass
class Trainer:
    optimizer: Optimizer
    feeder: Feeder
    train: Dataset
    val: Dataset
    recipe: Recipe
    seed: int
    team: Team
    folder: RunFolder | None  # the leader's
    state: Progress
    board: Board | None
    notes: dict[str, Any]  # stored in the model file
    val_note: str
    choose_by_val: bool  # or else keep the latest epoch
    _drawn: float = field(default_factory=time.monotonic)

    @cached_property
    def steps_per_epoch(self) -> int:
        return self.recipe.steps_per_epoch(shown(self.train.samples))

    def run(self) -> None:
        total = self.recipe.epochs * self.steps_per_epoch
        started, first_step = time.monotonic(), self.state.step
        with progress(None, "Training", unit="step", total=total, initial=self.state.step) as bar:
            for epoch in range(len(self.state.history), self.recipe.epochs):
                bar.set_description_str(f"Epoch {epoch + 1}/{self.recipe.epochs}", refresh=False)
                self._train_epoch(epoch, bar)
                metrics, alarms = self._score(), self._mine(epoch)
                with deferred_interrupt():
                    self.state.false_alarms |= alarms
                    self._finish_epoch(epoch, metrics)
                pace = (time.monotonic() - started) / max(self.state.step - first_step, 1)
                self._report(seconds_left=pace * (total - self.state.step))

    def _train_epoch(self, epoch: int, bar: tqdm) -> None:
        state, config = self.state, self.optimizer.model.config
        done = state.step - epoch * self.steps_per_epoch
        plan = epoch_plan(self.train.samples, config, self.recipe, self.seed, epoch, state.false_alarms)[
            done:
        ]
        saved = clock = time.monotonic()
        stopping = False
        with deferred_interrupt() as interrupted:
            batches = zip(plan, self.feeder.batches(plan), strict=True)
            for count, (views, parts) in enumerate(batches, done + 1):
                self._step(views, parts)
                state.seconds += time.monotonic() - clock
                bar.set_postfix_str(f"loss {sum(state.loss_sums.values()) / count:.3f}", refresh=False)
                bar.update()
                # All stop after the same step, whichever of them the signal reached.
                if stopping := any(self.team.gather([interrupted()])):
                    break
                clock = time.monotonic()
                if clock - saved > self.recipe.save_seconds and count < self.steps_per_epoch:
                    self._save_state()
                    saved = clock
            self._save_state()  # before the scoring, which may be long
        if stopping:
            terminate()

    def _step(self, views: Sequence[View], parts: Sequence[Part]) -> None:
        state = self.state
        # Each step has its own random stream, so there is no generator state to save.
        seed = int(np.random.SeedSequence([self.seed, state.step]).generate_state(1)[0])
        rate = self.recipe.rate_at(state.step, self.steps_per_epoch)
        thaw = self.recipe.thaw_at(state.step, self.steps_per_epoch)
        try:
            with memory_explained(self.optimizer.model.device, _memory_remedy(parts)):
                losses = self.optimizer.step(parts, rate, seed, thaw)
        except Diverged:
            raise _diverged(
                f"at step {state.step + 1}, on {', '.join(view.sample.name for view in views)}"
            ) from None
        state.step += 1
        state.loss_sums = {name: state.loss_sums.get(name, 0) + loss for name, loss in losses.items()}
        if self.board:
            self.board.add_step(state.step, losses)

    def _score(self) -> Metrics:
        model = self.optimizer.model
        labels = list(range(len(model.classes)))
        detector = Detector(HtcFinder(TorchEngine(model, self.feeder.scoring_batch)))
        # Compiling again for inference would take longer than the scoring.
        with torch.compiler.set_stance("force_eager") if self.recipe.compile else nullcontext():
            results = from_model(detector, self.val, dict(enumerate(labels)), team=self.team)
        return self.team.from_leader(
            lambda: measure(match(self.val, results, labels), "val", self.val_note, detector.precision)
        )

    def _mine(self, epoch: int) -> dict[str, list[list[float]]]:
        if not self.recipe.crop or epoch + 1 == self.recipe.epochs:
            return {}
        engine = TorchEngine(self.optimizer.model, partial(self.feeder.scoring_batch, exact=False))
        own = self.team.share(to_search(self.train.samples, epoch))
        return {
            key: points
            for key, points in self.team.gather(false_alarms(Detector(HtcFinder(engine)), own))
            if points
        }

    def _finish_epoch(self, epoch: int, metrics: Metrics) -> None:
        state = self.state
        losses = {name: total / self.steps_per_epoch for name, total in state.loss_sums.items()}
        entry = {
            "epoch": epoch + 1,
            "step": state.step,
            "seconds": round(state.seconds, 1),
            "learning_rate": self.recipe.rate_at(state.step - 1, self.steps_per_epoch),
            "loss": sum(losses.values()),
            "losses": losses,
            "val": metrics,
        }
        state.history.append(entry)
        state.loss_sums, state.seconds = {}, 0.0
        if not (self.choose_by_val and state.kept_epoch) or self._merit(metrics) >= self._merit(
            state.kept["val"]
        ):
            state.kept_epoch = epoch + 1
        if self.board:
            self.board.add_epoch(entry)
        if not self.folder:
            return
        # The state goes last: a run that is killed before it repeats the epoch's end, and all that it wrote.
        if state.kept is entry:
            self.folder.save_best(self.optimizer.model, metrics, self.notes | {"epoch": epoch + 1})
        if epoch + 1 == self.recipe.epochs or time.monotonic() - self._drawn > _SECONDS_BETWEEN_CURVES:
            self.folder.save_curves(state)
            self._drawn = time.monotonic()
        self._save_state()

    def _by_set(self, metrics: Metrics) -> Mapping[str, Scores]:
        return metrics["by_condition"][SET_COLUMN] if self.val.samples[0].origin else {"": metrics}

    def _merit(self, metrics: Metrics) -> float:
        """Each set counts alike, however few its val images."""
        return fmean(scores["ap"] for scores in self._by_set(metrics).values())

    def _report(self, seconds_left: float) -> None:
        entry, split = self.state.history[-1], f"val ({self.val_note})" if self.val_note else "val"
        scores = "; ".join(
            f"{name}{' ' * bool(name)}AP50:95 {percent(own['ap'])}, AP50 {percent(own['ap50'])}"
            for name, own in self._by_set(entry["val"]).items()
        )
        log.info(
            f"Epoch {entry['epoch']}/{self.recipe.epochs}: loss {entry['loss']:.3f}, {split} {scores}"
            f"{' (best so far)' if self.choose_by_val and self.state.kept is entry else ''}, "
            f"{tqdm.format_interval(seconds_left)} left"
        )

    def _save_state(self) -> None:
        if not self.optimizer.weights_are_finite():  # a finite loss can still take a step that overflows
            raise _diverged(f"by step {self.state.step}")
        if self.folder:
            self.state.scaler = self.optimizer.scaler.state_dict()
            self.folder.save_state(self.optimizer.model, self.state, self.optimizer.tensors(), self.notes)


def _diverged(where: str) -> GloamError:
    return GloamError(
        f"Training diverged {where}. Any saved model is sound. Start a new run with a lower learning_rate "
        "in --config."
    )


def _memory_remedy(parts: Sequence[Part]) -> str:
    if max(len(part.images.pixels) for part in parts) == 1:
        return "Even one image at a time is too much: start a new run with a lower short_side in --config."
    return f"Add --resume --accumulate {2 * len(parts)}, which takes each batch in smaller parts."
