"""Named configurations of the one model, and a user's changes to them."""

import difflib
import tomllib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gloam.model.config import BackboneName, LossConfig, ModelConfig
from gloam.support.defaults import LEAST_SIZE
from gloam.support.errors import GloamError
from gloam.support.files import read_lines
from gloam.training.recipe import Recipe


@dataclass(frozen=True)
class Preset:
    model: ModelConfig
    loss: LossConfig
    recipe: Recipe

    def at_size(self, size: int | None) -> Preset:
        model = self.model.at_size(size)
        scale = model.short_side / self.model.short_side
        sides = tuple(max(LEAST_SIZE, round(side * scale)) for side in self.recipe.sides)
        return replace(self, model=model, recipe=replace(self.recipe, sides=sides))


def _paper(backbone: BackboneName) -> Preset:
    return Preset(ModelConfig(backbone=backbone, long_side=1388), LossConfig(), Recipe(drop_lookalikes=True))


PRESETS = {
    "fast": Preset(
        ModelConfig(
            backbone="dinov2-small",
            short_side=480,
            long_side=800,
            antialias=True,
            feature_dropout=0.2,
            channels=128,
            anchor_scales=(3.0, 5.0),
            finest_roi=64.0,
            box_channels=320,
            mask_channels=64,
            mask_convs=2,
            semantic_convs=2,
            proposals=400,
            voting_iou=0.7,
            one_box_each=True,
        ),
        LossConfig(
            anchor_positive_iou=0.6,
            anchors_inside_only=False,
            proposals_per_level=400,
            proposals=300,
            rois=96,
            positive_rois=32,
            mask_rois=4,
            box_beta=0.5,
        ),
        Recipe(
            epochs=10,
            least_epoch_images=128,
            optimizer="adamw",
            learning_rate=0.0004,
            weight_decay=0.1,
            schedule="cosine",
            warmup_steps=200,
            clip_gradients=5.0,
            second_scale=0.8,
            drop_lookalikes=True,
            cache_features=True,
        ),
    ),
    "large": Preset(
        ModelConfig(
            backbone="dinov2-base",
            short_side=480,
            long_side=800,
            antialias=True,
            windowed=True,
            channels=128,
            anchor_scales=(2.0, 3.5, 6.0),
            finest_roi=64.0,
            box_channels=384,
            mask_channels=64,
            mask_convs=2,
            semantic_convs=2,
            proposals=300,
            detection_nms=0.6,
            voting_iou=0.7,
            one_box_each=True,
        ),
        LossConfig(
            anchor_positive_iou=0.6,
            anchors_inside_only=False,
            proposals_per_level=400,
            proposals=400,
            rois=192,
            positive_rois=64,
            mask_rois=8,
            box_beta=0.5,
            overlap_weight=2.0,
            overlap_scores=True,
        ),
        Recipe(
            epochs=20,
            least_epoch_images=512,
            batch_size=8,
            optimizer="adamw",
            learning_rate=0.0005,
            weight_decay=0.05,
            schedule="cosine",
            warmup_steps=200,
            clip_gradients=5.0,
            trunk_rate=0.08,
            sides=(320, 480, 480, 480, 576, 704),
            mosaic=0.5,
            weather=0.1,
            drop_lookalikes=True,
        ),
    ),
    "paper": _paper("resnext101-64x4d"),
    "paper-r50": _paper("resnet50"),
    "paper-r101": _paper("resnet101"),
}


def named_preset(name: str) -> Preset:
    if name not in PRESETS:
        raise GloamError(f"There is no preset '{name}'. Choose from {', '.join(PRESETS)}.")
    return PRESETS[name]


def read_changes(path: Path) -> dict[str, Any]:
    """A TOML file's [model], [loss] and [recipe] tables."""
    try:
        return tomllib.loads("\n".join(read_lines(path)))
    except (ValueError, RecursionError) as error:
        raise GloamError(f"{path} is not valid TOML: {error}. Correct it.") from error


def with_changes(preset: Preset, changes: Mapping[str, Any], origin: str) -> Preset:
    for table, values in changes.items():
        if table not in (field.name for field in fields(preset)) or not isinstance(values, dict):
            raise GloamError(
                f"{origin}: '{table}' is out of place. Put settings under [model], [loss] or [recipe]."
            )
        part = getattr(preset, table)
        known = asdict(part)
        for key in values.keys() - known.keys():
            choices = difflib.get_close_matches(key, known) or known
            raise GloamError(f"{origin}: [{table}] has no setting '{key}'. Try {', '.join(choices)}.")
        try:
            preset = replace(preset, **{table: replace(part, **values)})
        except ValidationError as error:
            problem = error.errors()[0]
            raise GloamError(
                f"{origin}: {problem['loc'][0]} is {problem['input']!r}. {problem['msg']}."
            ) from error
    if preset.model.short_side > preset.model.long_side:
        raise GloamError(
            f"{origin}: short_side is over long_side ({preset.model.long_side}). Raise that too."
        )
    return preset
