"""From a user's request to a trained model."""

import hashlib
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import get_args

import torch

from gloam.console import log, some_of
from gloam.data.dataset import Dataset
from gloam.data.formats import open_dataset
from gloam.data.splits import Exposure, TrainingSplits, for_training
from gloam.defaults import MaskSource
from gloam.devices import choose_device
from gloam.errors import GloamError
from gloam.evaluation.scores import Metrics
from gloam.files import PathLike
from gloam.hub import load_pretrained
from gloam.masks.labelling import with_masks
from gloam.model.htc import HTC
from gloam.training.feeding import Feeder
from gloam.training.loop import Trainer
from gloam.training.optimizer import Optimizer
from gloam.training.presets import Preset, named_preset, with_changes, with_file
from gloam.training.run_folder import Progress, open_run
from gloam.weights.model_file import load_model
from gloam.weights.transfer import transfer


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
    data: PathLike,
    *,
    preset: str | None = None,
    out: PathLike | None = None,
    epochs: int | None = None,
    masks: MaskSource = "auto",
    init: PathLike | None = None,
    config: PathLike | None = None,
    seed: int = 0,
    resume: bool = False,
    device: str | None = None,
) -> Run:
    """Trains a detector on `data`, scoring it on val after each epoch. The options are `gloam train`'s."""
    if not 0 <= seed < 2**32:
        raise GloamError(f"The seed must lie between 0 and {2**32 - 1}, not at {seed}.")
    where = choose_device(device)
    source, source_notes, _ = (None, {}, {}) if init is None else load_model(init)
    plan = _choose_preset(preset, source, config, epochs, masks)
    with (
        open_run(out, resume) as folder,
        torch.random.fork_rng(devices=[where] if where.type == "cuda" else []),
    ):
        splits = for_training(open_dataset(data), seed, Exposure.from_notes(source_notes))
        _describe(splits)
        settings = {
            "data": {
                name: _fingerprint(part) for name, part in (("train", splits.train), ("val", splits.val))
            },
            "classes": splits.train.classes,
            "init": None if source is None else _weights_digest(source),
            "masks": masks,
            "seed": seed,
            **asdict(plan),
        }
        with folder.claimed(settings):
            torch.manual_seed(seed)
            model, state, momenta = folder.load_state() or (
                _first_model(plan, splits.train, source),
                Progress(),
                {},
            )
            if len(state.history) < plan.recipe.epochs:
                needs_masks = plan.model.mask_heads or plan.model.semantic_branch
                labelled = with_masks(splits.train, masks if needs_masks else "none", where)
                optimizer = Optimizer(model.place(where), plan.recipe, plan.loss)
                optimizer.restore(momenta, state.scaler)
                feeder = Feeder(model, plan.recipe)
                feeder.prepare(labelled, splits.val)
                folder.begin(settings)
                log.info(
                    "Training %s on %s from step %d, in %s",
                    plan.model.backbone,
                    where,
                    state.step,
                    folder.path,
                )
                Trainer(
                    optimizer=optimizer,
                    feeder=feeder,
                    train=labelled,
                    val=splits.val,
                    recipe=plan.recipe,
                    seed=seed,
                    folder=folder,
                    state=state,
                    notes=splits.exposure.to_notes(),
                    choose_by_val=splits.val_can_choose,
                ).run()
    return Run(folder.path, folder.model_file, state.kept["epoch"], state.kept["val"])


def _choose_preset(
    name: str | None, source: HTC | None, config: PathLike | None, epochs: int | None, masks: MaskSource
) -> Preset:
    if masks not in get_args(MaskSource):
        raise GloamError(f"There is no mask source '{masks}'. Choose from {', '.join(get_args(MaskSource))}.")
    plan = named_preset(
        name or ("fast" if source is None or source.config.backbone == "dinov2-small" else "paper")
    )
    if source is not None:  # the preset then gives only the way to train
        plan = replace(plan, model=source.config, recipe=plan.recipe.for_fine_tuning())
    if config is not None:
        plan = with_file(plan, Path(config))
    if source is not None and plan.model.backbone != source.config.backbone:
        raise GloamError(f"{config} changes the backbone of the --init model. Leave one of the two out.")
    if epochs is not None:
        plan = with_changes(plan, {"recipe": {"epochs": epochs}}, "--epochs")
    if masks in ("sam", "box") and not (plan.model.mask_heads or plan.model.semantic_branch):
        raise GloamError(
            f"--masks {masks} has no use in a model without mask heads. Set mask_heads in --config."
        )
    model = replace(plan.model, semantic_classes=None)  # semantic maps are made from the objects' masks
    return replace(
        plan, model=replace(model, mask_heads=False, semantic_branch=False) if masks == "none" else model
    )


def _first_model(plan: Preset, dataset: Dataset, source: HTC | None) -> HTC:
    if source is not None:
        return transfer(source, plan.model, dataset.classes)
    model = HTC(plan.model, dataset.classes)
    load_pretrained(model.backbone.repository, model.backbone.load_pretrained)
    return model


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


def _fingerprint(dataset: Dataset) -> str:
    """Changes with any image or label, but not when the data is moved."""
    digest = hashlib.sha256()
    for sample in dataset.samples:
        labels = [
            (instance.box, instance.label, instance.crowd, instance.mask) for instance in sample.instances
        ]
        digest.update(repr((sample.digest, labels)).encode())
    return f"{len(dataset.samples)} images ({digest.hexdigest()[:12]})"


def _weights_digest(model: HTC) -> str:
    digest = hashlib.sha256()
    for tensor in model.state_dict().values():
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()[:12]
