"""From a user's options to the settings of a run."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, get_args

from gloam.data.dataset import words
from gloam.model.backbones import BACKBONES
from gloam.model.config import ModelConfig
from gloam.support.console import log, some_of
from gloam.support.defaults import MaskSource, Tile
from gloam.support.errors import GloamError
from gloam.support.files import PathLike
from gloam.training.presets import Preset, named_preset, read_changes, with_changes

Changes = dict[str, dict[str, Any]]  # table -> setting -> value

_HANDED = re.compile(r"(turn|keep|go|no)?(left|right)(turn)?", re.IGNORECASE)


@dataclass(frozen=True)
class Choices:
    preset: str | None
    config: PathLike | Changes | None
    epochs: int | None
    masks: MaskSource
    tile: Tile
    size: int | None = None

    def plan(
        self, init: ModelConfig | None, resumed: Mapping[str, Any] | None, classes: Sequence[str] = ()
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
            plan = replace(plan, model=init, recipe=plan.recipe.for_fine_tuning())
        handed = [one for one in classes if any(map(_HANDED.fullmatch, words(one)))]
        if handed and not name.startswith("paper"):  # the paper's presets stay as published
            plan = replace(plan, recipe=replace(plan.recipe, flip=0))
        if resumed and resumed["masks"] == self.masks and resumed["model"]["backbone"] == plan.model.backbone:
            plan = _stored_plan(plan, resumed)

        options: dict[str, Any] = {
            "--preset": name,
            "--epochs": self.epochs,
            "--tile": self.tile,
            "--size": self.size,
            "--config": {},
        }
        if isinstance(self.config, dict):
            plan, options["--config"] = with_changes(plan, self.config, "config"), self.config
        elif self.config is not None:
            options["--config"] = read_changes(Path(self.config))
            plan = with_changes(plan, options["--config"], str(self.config))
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
