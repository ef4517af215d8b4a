"""The training loop."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from gloam.console import log, progress
from gloam.data.dataset import Dataset
from gloam.errors import GloamError
from gloam.evaluation.results import from_model
from gloam.evaluation.scores import measure
from gloam.inference.detector import Detector
from gloam.training.batches import epoch_plan
from gloam.training.feeding import Feeder
from gloam.training.optimizer import Diverged, Optimizer
from gloam.training.recipe import Recipe
from gloam.training.run_folder import Progress, RunFolder

_SECONDS_BETWEEN_SAVES = 300


@dataclass
class Trainer:
    optimizer: Optimizer
    feeder: Feeder
    train: Dataset
    val: Dataset
    recipe: Recipe
    seed: int
    folder: RunFolder
    state: Progress
    notes: dict[str, Any]  # stored in the model file
    choose_by_val: bool  # or else keep the latest epoch

    @property
    def steps_per_epoch(self) -> int:
        return self.recipe.steps_per_epoch(len(self.train.samples))

    def run(self) -> None:
        total = self.recipe.epochs * self.steps_per_epoch
        started, first_step = time.monotonic(), self.state.step
        with progress(None, "Training", unit="step", total=total, initial=self.state.step) as bar:
            for epoch in range(len(self.state.history), self.recipe.epochs):
                bar.set_description_str(f"Epoch {epoch + 1}/{self.recipe.epochs}", refresh=False)
                self._train_epoch(epoch, bar)
                self._finish_epoch(epoch)
                pace = (time.monotonic() - started) / max(self.state.step - first_step, 1)
                self._report(seconds_left=pace * (total - self.state.step))

    def _train_epoch(self, epoch: int, bar: tqdm) -> None:
        state = self.state
        done = state.step - epoch * self.steps_per_epoch
        plan = epoch_plan(self.train.samples, self.recipe, self.seed, epoch)[done:]
        saved = clock = time.monotonic()
        for count, (views, batch) in enumerate(zip(plan, self.feeder.batches(plan), strict=True), done + 1):
            # Each step has its own random stream, so there is no generator state to save.
            torch.manual_seed(np.random.SeedSequence([self.seed, state.step]).generate_state(1)[0])
            try:
                losses = self.optimizer.step(*batch, self.recipe.rate_at(state.step, self.steps_per_epoch))
            except Diverged:
                names = ", ".join(view.sample.name for view in views)
                raise GloamError(
                    f"Training diverged at step {state.step + 1}, on {names}. "
                    "The saved models are sound. Start a new run with a lower learning_rate in --config."
                ) from None
            except torch.OutOfMemoryError as error:
                raise GloamError(
                    "The GPU ran out of memory. Start a new run with a lower batch_size in --config."
                ) from error
            state.step += 1
            state.loss_sums = {name: state.loss_sums.get(name, 0) + loss for name, loss in losses.items()}
            state.seconds += time.monotonic() - clock
            bar.set_postfix_str(f"loss {sum(state.loss_sums.values()) / count:.3f}", refresh=False)
            bar.update()
            if (clock := time.monotonic()) - saved > _SECONDS_BETWEEN_SAVES:
                self._save_state()
                saved = clock

    def _finish_epoch(self, epoch: int) -> None:
        model, state = self.optimizer.model, self.state
        labels = list(range(len(model.classes)))
        results = from_model(
            Detector(model, make_batch=self.feeder.scoring_batch), self.val, dict(enumerate(labels))
        )
        metrics = measure(self.val, "val", results, labels)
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
        if not (self.choose_by_val and state.kept_epoch) or metrics["ap"] >= state.kept["val"]["ap"]:
            state.kept_epoch = epoch + 1
            self.folder.save_best(model, metrics, self.notes | {"epoch": epoch + 1})
        self._save_state()

    def _report(self, seconds_left: float) -> None:
        entry = self.state.history[-1]
        log.info(
            f"Epoch {entry['epoch']}/{self.recipe.epochs}: loss {entry['loss']:.3f}, "
            f"val AP50:95 {100 * entry['val']['ap']:.1f}, AP50 {100 * entry['val']['ap50']:.1f}"
            f"{' (best so far)' if self.choose_by_val and self.state.kept is entry else ''}, "
            f"{tqdm.format_interval(seconds_left)} left"
        )

    def _save_state(self) -> None:
        self.state.scaler = self.optimizer.scaler.state_dict()
        self.folder.save_state(self.optimizer.model, self.state, self.optimizer.tensors(), self.notes)
