"""From a user's request to a trained model."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from gloam.data.dataset import Dataset
from gloam.data.formats import open_dataset
from gloam.data.leaks import SeenImages
from gloam.data.mixture import joined_classes, under_classes
from gloam.data.splits import split_note
from gloam.data.training_splits import TrainingSplits, as_begun, for_training, has_former_rules
from gloam.evaluation.brightness import with_brightness
from gloam.evaluation.scores import Metrics
from gloam.masks.labelling import with_masks
from gloam.support.console import log, some_of
from gloam.support.defaults import NO_START, MaskSource, Tile
from gloam.support.devices import choose_device
from gloam.support.errors import GloamError
from gloam.support.files import PathLike
from gloam.support.interrupts import orderly_termination
from gloam.support.team import Team, joined
from gloam.training.board import Board
from gloam.training.choices import Changes, Choices
from gloam.training.feeding import Feeder
from gloam.training.forecast import Forecast
from gloam.training.lineage import Parent, inherited_notes, met_by
from gloam.training.loop import Trainer
from gloam.training.optimizer import Optimizer
from gloam.training.run_folder import Progress, RunFolder, open_run
from gloam.training.start import check_teacher, first_model, grouped
from gloam.training.suiting import trainable, with_rare_repeated


@dataclass(frozen=True)
class Run:
    """A finished run. It can stand wherever a model's path is expected."""

    folder: Path
    model: Path  # the weights of the epoch below
    epoch: int
    metrics: Metrics  # of that model, on val

    def __fspath__(self) -> str:
        return str(self.model)


def train(
    data: PathLike | Sequence[PathLike],
    *more_data: PathLike,
    classes: Sequence[str] | None = None,
    weights: Sequence[float] | None = None,
    teacher: PathLike | None = None,
    preset: str | None = None,
    out: PathLike | None = None,
    epochs: int | None = None,
    masks: MaskSource = "auto",
    init: PathLike | None = None,
    config: PathLike | Changes | None = None,
    tile: Tile = None,
    size: int | None = None,
    stride: int = 1,
    seed: int = 0,
    resume: bool = False,
    accumulate: int = 1,
    tensorboard: bool = False,
    device: str | None = None,
) -> Run:
    """Trains on one data set or several, scoring on val after each epoch. The options are `gloam train`'s."""
    if not 0 <= seed < 2**32:
        raise GloamError(f"The seed must lie between 0 and {2**32 - 1}, not at {seed}.")
    if accumulate < 1:
        raise GloamError(f"A batch is taken in one part or more, not in {accumulate}. Raise --accumulate.")
    paths = [*([data] if isinstance(data, str | os.PathLike) else data), *more_data]
    if not paths:
        raise GloamError("The list of data sets is empty. Give one or more.")
    start, tutor = Parent.of(None if init == NO_START else init), Parent.of(teacher)
    with orderly_termination(), joined(choose_device(device)) as (team, where), ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[where] if where.type == "cuda" else []))
        folder = stack.enter_context(open_run(out, resume)) if team.leads else None
        board = Board(folder.path) if tensorboard and folder else None
        path, stored_settings = team.from_leader(lambda: _place_and_settings(folder))
        sets = [open_dataset(one, stride=stride) for one in paths]
        if len(sets) == 1 and classes is None:
            sets = [_as_begun(sets[0], stored_settings)]
        names = joined_classes(sets, classes)
        sets = under_classes(sets, names, weights)
        choices = Choices(preset, config, epochs, masks, tile, size)
        begun = (stored_settings or {}).get("init")
        if init is None and teacher is None and (begun or not stored_settings) and choices.fit_usual_start():
            start = Parent.usual()
        if start and start.is_packaged and begun not in (None, start.digest):
            saved = team.from_leader(lambda: folder.last_saved() if folder else None)
            start = start.as_run_began(begun, saved)
        source, guide, met = start and start.model, tutor and tutor.model, met_by(start, tutor)
        plan, options = choices.plan(
            source.config if source else None,
            stored_settings,
            names,
            trainable(sets),
            bool(start and start.is_usual),
        )
        if guide:
            check_teacher(guide, plan.model, names)
        former, described = None, (stored_settings or {}).get("data")
        if described and has_former_rules(described) and len(sets) == 1:
            seen = team.from_leader(lambda: folder.seen_images() if folder else SeenImages())
            former = as_begun(sets[0], seen, described, met)
        splits = former or for_training(sets, seed, met, plan.recipe.drop_lookalikes)
        plan = replace(plan, model=grouped(plan.model, splits.train, source or guide))
        _describe(splits)
        lineage = inherited_notes(start, tutor)
        for terms in lineage["terms"]:
            log.warning("The new model inherits these terms: %s", terms)
        settings = {
            "data": described if former else splits.description(),
            "classes": splits.train.classes,
            "init": start and start.digest,
            "teacher": tutor and tutor.digest,
            "weights": weights and [float(one) for one in weights],
            "masks": masks,
            "seed": seed,
            **asdict(plan),
            **options,
        }
        _check_team(team, settings, plan.recipe.batch_size)
        if folder:
            folder.take_up(settings)
        torch.manual_seed(seed)
        model, state, momenta = team.from_leader(
            lambda: (
                (folder and folder.load_state())
                or (first_model(plan.model, names, source, guide), Progress(), {})
            )
        )
        if len(state.history) < plan.recipe.epochs:
            needs_masks = plan.model.mask_heads or plan.model.semantic_branch
            forecast = Forecast.of(plan, splits)
            wanted = masks if needs_masks else "none"
            labelled = with_masks(
                splits.train, wanted, where, team, forecast.after_masks, plan.recipe.most_masked
            )
            optimizer = Optimizer(
                model.place(where), plan.recipe, plan.loss, team, guide and guide.place(where)
            )
            optimizer.restore(momenta, state.scaler)
            del momenta  # a second copy of the optimiser's state
            feeder = Feeder(model, plan.recipe, team, accumulate, guide)
            feeder.prepare(labelled, splits.val, forecast.after_features)
            if folder:
                folder.begin(settings, splits)
            devices = where if team.size == 1 else f"{team.size} x {where.type}"
            log.info("Training %s on %s from step %d, in %s", plan.model.backbone, devices, state.step, path)
            Trainer(
                optimizer=optimizer,
                feeder=feeder,
                train=with_rare_repeated(labelled, plan.recipe.rare_share),
                val=with_brightness(splits.val, team),
                recipe=plan.recipe,
                seed=seed,
                team=team,
                folder=folder,
                state=state,
                board=board,
                notes=splits.seen_images.to_notes() | lineage,
                val_note=max((split_note(one, "val", splits.seen_images, stride) for one in sets), key=len),
                choose_by_val=splits.val_can_choose,
            ).run()
        # From the leader, so that no process returns before the model is written.
        return team.from_leader(lambda: _finished(folder, state))


def _place_and_settings(folder: RunFolder | None) -> tuple[Path, dict[str, Any] | None]:
    assert folder is not None
    return folder.path, folder.stored_settings()


def _finished(folder: RunFolder | None, state: Progress) -> Run:
    assert folder is not None
    return Run(folder.path, folder.best_model(), state.kept["epoch"], state.kept["val"])


def _as_begun(dataset: Dataset, stored_settings: dict[str, Any] | None) -> Dataset:
    """A run keeps its classes, of which one may have no objects: 0.1.0 counted Roboflow's placeholder."""
    begun = tuple(stored_settings["classes"]) if stored_settings else dataset.classes
    return (
        dataset.with_classes(begun)
        if begun != dataset.classes and {*begun} >= {*dataset.classes}
        else dataset
    )


def _check_team(team: Team, settings: dict[str, Any], batch_size: int) -> None:
    if team.size > batch_size:
        raise GloamError(
            f"{team.size} processes cannot share a batch of {batch_size} images. Start fewer, or raise "
            "batch_size under [recipe] in --config."
        )
    team.check_same(lambda: settings)


def _describe(splits: TrainingSplits) -> None:
    if not splits.val_can_choose:
        log.info("So few held-out images cannot tell which epoch is best: the last one will be kept")
    for name, part in (("train", splits.train), ("val", splits.val)):
        boxes = [(sample, instance) for sample in part.samples for instance in sample.instances]
        log.info("%s: %d images, %d boxes", name, len(part.samples), len(boxes))
        if unusable := [sample.name for sample, instance in boxes if not sample.visible_box(instance)]:
            log.warning(
                "%d %s boxes are empty, inverted or outside their image, and %s: %s",
                *(len(unusable), name, "are left out" if name == "train" else "cannot be found"),
                some_of(list(dict.fromkeys(unusable)), 50),
            )
