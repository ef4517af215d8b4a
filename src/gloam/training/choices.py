"""From a user's options to the settings of a run."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

from gloam.data.dataset import Sample, words
from gloam.model.backbones import BACKBONES
from gloam.model.config import ModelConfig
from gloam.support.console import log, some_of
from gloam.support.defaults import MaskSource, Tile
from gloam.support.errors import GloamError
from gloam.support.files import PathLike
from gloam.training.presets import Preset, named_preset, read_changes, with_changes
from gloam.training.suiting import enough_masked, suited

Changes = dict[str, dict[str, Any]]  # table -> setting -> value

_HANDED = re.compile(r"(turn|keep|go|no)?(left|right)(turn)?", re.IGNORECASE)
# The settings that a model's weights were trained for, and that fine-tuning cannot change.
_BUILT_IN = {
    *("backbone", "windowed", "bgr", "pixel_mean", "pixel_std", "anchor_ratios"),
    *("channels", "box_channels", "mask_channels", "mask_convs", "semantic_convs"),
}


@dataclass(frozen=True)
class Choices:
    preset: str | None
    config: PathLike | Changes | None
    epochs: int | None
    masks: MaskSource
    tile: Tile
    size: int | None = None

    @cached_property
    def _changes(self) -> Changes:
        if isinstance(self.config, dict):
            return self.config
        return read_changes(Path(self.config)) if self.config else {}

    def fit_usual_start(self) -> bool:
        """Whether they leave its architecture as it is."""
        changed = self._changes.get("model")
        return self.preset in (None, "fast") and not (
            isinstance(changed, dict) and changed.keys() & _BUILT_IN
        )

    def plan(
        self,
        init: ModelConfig | None,
        resumed: Mapping[str, Any] | None,
        classes: Sequence[str] = (),
        samples: Sequence[Sample] = (),
        usual_start: bool = False,
    ) -> tuple[Preset, dict[str, Any]]:
        """The settings, and the options that led to them.

        A `resumed` run's stored settings stand in for its preset, which a later release may have changed.
        """
        if self.masks not in get_args(MaskSource):
            raise GloamError(
                f"There is no mask source '{self.masks}'. Choose from {', '.join(get_args(MaskSource))}."
            )
        name = self.preset or ("fast" if init is None or BACKBONES[init.backbone].transformer else "paper")
        plan = named_preset(name)
        if init is not None:  # the preset then gives only the way to train
            plan = replace(plan, model=init)
        changes = self._changes
        if init is not None and name == "fast" and samples and not resumed:
            plan = self._suited(plan, samples, changes)
        # The usual start is rough, and crops are far from any start's data: a lower rate half learns them.
        if init is not None and not (usual_start or plan.recipe.crop):
            plan = replace(plan, recipe=plan.recipe.for_fine_tuning())
        handed = [one for one in classes if any(map(_HANDED.fullmatch, words(one)))]
        if handed and not name.startswith("paper"):  # the paper's presets stay as published
            plan = replace(plan, recipe=replace(plan.recipe, flip=0))
        origin = "config" if isinstance(self.config, dict) else str(self.config)
        backbone = with_changes(plan, changes, origin).model.backbone if resumed else None
        if resumed and resumed["masks"] == self.masks and resumed["model"]["backbone"] == backbone:
            plan = _stored_plan(plan, resumed)

        options: dict[str, Any] = {
            "--preset": name,
            "--epochs": self.epochs,
            "--tile": self.tile,
            "--size": self.size,
            "--config": changes,
        }
        plan = with_changes(plan, changes, origin)
        if init is not None and plan.model.backbone != init.backbone:
            raise GloamError(
                f"{self.config} changes the backbone of the --init model. Leave one of the two out."
            )
        if self.epochs is not None:
            plan = with_changes(plan, {"recipe": {"epochs": self.epochs}}, "--epochs")
        if self.tile is not None and not (self.tile is True and plan.model.tile):
            plan = with_changes(plan, {"model": {"tile": self.tile}}, "--tile-size")
        plan = plan.at_size(self.size)
        if handed and plan.recipe.flip:
            log.warning(
                "Mirroring will confuse %s. To stop it, set flip = 0 under [recipe] in --config",
                some_of(handed),
            )
        elif handed:
            log.info("Pictures are not mirrored, since that would confuse %s", some_of(handed))
        return replace(plan, model=self._with_mask_parts(plan.model)), options

    def _suited(self, plan: Preset, samples: Sequence[Sample], changes: Changes) -> Preset:
        given = {key for table in changes.values() if isinstance(table, dict) for key in table}
        keep_size = (
            self.size is not None
            or self.tile is not None
            or bool(given & {"short_side", "long_side", "tile"})
        )
        plan, reasons = suited(plan, samples, keep_size)
        if self.epochs is None and not given & {"epochs", "least_epoch_images"}:
            repeats = plan.recipe.repeats(len(samples))
            reasons.append(
                f"{plan.recipe.epochs} epochs suit {len(samples)} pictures"
                + f", each shown {repeats} times in an epoch" * (repeats > 1)
            )
        masked = enough_masked(len(samples))
        if (
            self.masks == "auto"
            and plan.model.mask_heads
            and masked < len(samples)
            and "most_masked" not in given
        ):
            plan = replace(plan, recipe=replace(plan.recipe, most_masked=masked))
            reasons.append(
                f"SAM outlines {masked} pictures at most, since the start has masks. --masks sam outlines all"
            )
        for reason in reasons:
            log.info("%s", reason)
        return replace(plan, loss=replace(plan.loss, overlap_weight=2.0, overlap_scores=True))

    def _with_mask_parts(self, model: ModelConfig) -> ModelConfig:
        if self.masks in ("sam", "box") and not (model.mask_heads or model.semantic_branch):
            raise GloamError(
                f"--masks {self.masks} has no use in a model without mask heads. Set mask_heads in --config."
            )
        model = replace(model, semantic_classes=None)  # semantic maps are made from the objects' masks
        return replace(model, mask_heads=False, semantic_branch=False) if self.masks == "none" else model


def _stored_plan(like: Preset, settings: Mapping[str, Any]) -> Preset:
    try:
        return Preset(**{table: type(getattr(like, table))(**settings[table]) for table in asdict(like)})
    except (ValueError, TypeError) as error:
        raise GloamError(
            "The run's settings.json has been edited or damaged. Restore it, or start a new run with --init."
        ) from error
