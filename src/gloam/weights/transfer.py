"""Starting a model for new classes from a trained one."""

import math
import re
from collections.abc import Sequence

from torch import Tensor

from gloam.data.classes import match_classes
from gloam.model.config import ModelConfig
from gloam.model.htc import HTC
from gloam.support.console import log, some_of
from gloam.support.errors import GloamError

_CLASS_LAYER = re.compile(r"(cascade\.(box|mask)_stages\.\d|semantic)\.logits\.")


def transfer(source: HTC, config: ModelConfig, classes: Sequence[str]) -> HTC:
    """Every layer of `source` is kept, but its class outputs only for the classes whose names match."""
    model = HTC(config, classes)
    pairs = match_classes(classes, source.classes)
    state, trained = model.state_dict(), source.state_dict()
    for name in state.keys() & trained.keys():
        if not _CLASS_LAYER.match(name):
            if name.startswith("rpn.objectness"):
                trained[name] = _regrouped(trained[name], source, model)
            if name.startswith(("rpn.objectness", "rpn.deltas")):
                trained[name] = _rescaled(trained[name], source.config, config)
            if state[name].shape != trained[name].shape:
                raise GloamError(
                    f"The settings change the shape of {name} in the --init model. Leave one out."
                )
            state[name].copy_(trained[name])
        elif not name.startswith("semantic") or source.config.semantic_classes is None:
            # A new class starts as the mean of the known ones, which is what objects have in common.
            state[name][: len(classes)] += trained[name][: len(source.classes)].mean(0)
            background = {} if "mask_stages" in name else {len(classes): len(source.classes)}
            rows = pairs | background
            state[name][list(rows)] = trained[name][list(rows.values())]
    new = [name for label, name in enumerate(classes) if label not in pairs]
    log.info(
        "Classes kept from the --init model: %s. New: %s",
        some_of([classes[label] for label in pairs], 20) or "none",
        some_of(new, 20) or "none",
    )
    return model


def inherited_groups(source: HTC, classes: Sequence[str]) -> list[int]:
    """The class group that each of `classes` had in `source`. A new class joins the first."""
    pairs, groups = match_classes(classes, source.classes), source.rpn.group_of_class.tolist()
    return [groups[pairs[label]] if label in pairs else 0 for label in range(len(classes))]


def _regrouped(rows: Tensor, source: HTC, model: HTC) -> Tensor:
    """(anchors * the source's groups, ...) -> (anchors * the model's groups, ...)"""
    inherited = inherited_groups(source, model.classes)
    chosen = [inherited[label] for label in model.rpn.class_of_group.tolist()]
    return rows.unflatten(0, (-1, source.rpn.groups))[:, chosen].flatten(0, 1)


def _rescaled(rows: Tensor, source: ModelConfig, config: ModelConfig) -> Tensor:
    """(ratios * scales * outputs, ...), in which each anchor scale starts from the source's nearest."""
    known = source.anchor_scales
    nearest = [min(known, key=lambda old: abs(math.log(old / new))) for new in config.anchor_scales]
    by_scale = rows.unflatten(0, (len(source.anchor_ratios), len(known), -1))
    return by_scale[:, [*map(known.index, nearest)]].flatten(0, 2)
