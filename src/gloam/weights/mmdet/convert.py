"""From an MMDetection checkpoint to a gloam model file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gloam.model.config import ModelConfig
from gloam.model.htc import HTC
from gloam.support.console import log
from gloam.support.errors import GloamError
from gloam.support.files import PathLike, new_file
from gloam.weights.mmdet.checkpoint import read_checkpoint
from gloam.weights.mmdet.config_text import lookup, parse_config
from gloam.weights.mmdet.settings import Unsupported, model_settings
from gloam.weights.mmdet.tensors import architecture, renamed
from gloam.weights.model_file import blank_model, filled, save_model


def import_mmdet(checkpoint: PathLike, out: PathLike, *, classes: Sequence[str] | None = None) -> Path:
    """Converts an HTC checkpoint of MMDetection 2.x or 3.x. `classes` replaces the names in it."""
    source, target = Path(checkpoint), new_file(out)
    weights, meta = read_checkpoint(source)
    try:
        weights = renamed(weights)
        fields, class_count = architecture(weights)
        config = _model_config(source, meta, fields)
        model = _filled(config, _class_names(source, meta, classes, class_count), weights)
    except Unsupported as variant:
        raise GloamError(
            f"{source} is not supported: it has {variant}. Use a checkpoint of plain HTC, with a ResNet or "
            "ResNeXt backbone, from MMDetection 2.x or 3.x."
        ) from None
    save_model(model, target, {"imported_from": source.name})
    log.info(
        "%s, %d classes, %s the semantic branch, input up to %dx%d",
        *(config.backbone, class_count, "with" if config.semantic_branch else "without"),
        *(config.long_side, config.short_side),
    )
    return target


def _model_config(source: Path, meta: dict[str, Any], fields: dict[str, Any]) -> ModelConfig:
    text = meta.get("cfg") or meta.get("config")
    if not text:
        log.warning("%s holds no configuration: assuming HTC's standard preprocessing and thresholds", source)
    try:
        return ModelConfig(**(model_settings(parse_config(text or "")) | fields))
    except (SyntaxError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise Unsupported(f"a configuration that cannot be read ({str(error).splitlines()[0]})") from error


def _class_names(source: Path, meta: dict[str, Any], given: Sequence[str] | None, count: int) -> list[str]:
    places = ("dataset_meta.classes", "dataset_meta.CLASSES", "CLASSES")
    names = given or next((value for place in places for value in lookup(meta, place) if value), None)
    if names is None:
        log.warning("%s names no classes, so they are numbered. Name them with --classes", source)
        return [f"class {number}" for number in range(count)]
    names = names if isinstance(names, list | tuple) else [names]  # ("person") is a common slip for a tuple
    if len(names) != count:
        raise GloamError(
            f"{source} has weights for {count} classes, but {len(names)} names. Give them with --classes."
        )
    return [str(name).strip() for name in names]


def _filled(config: ModelConfig, classes: list[str], weights: dict[str, Tensor]) -> HTC:
    expected = blank_model(config, classes).state_dict()
    weights = {name: torch.tensor(0) for name in expected if name.endswith("num_batches_tracked")} | weights
    for name in sorted(expected.keys() | weights.keys()):
        needed, found = (tuple(side[name].shape) if name in side else "none" for side in (expected, weights))
        if needed != found:
            raise Unsupported(f"a tensor of shape {found} where gloam's {name} needs {needed}")
    return filled(blank_model(config, classes), weights)
