"""Starting a model for new classes from a trained one."""

import re
from collections.abc import Sequence

from gloam.console import log, some_of
from gloam.data.classes import match_classes
from gloam.errors import GloamError
from gloam.model.config import ModelConfig
from gloam.model.htc import HTC

_CLASS_LAYER = re.compile(r"(cascade\.(box|mask)_stages\.\d|semantic)\.logits\.")


def transfer(source: HTC, config: ModelConfig, classes: Sequence[str]) -> HTC:
    """Every layer of `source` is kept, but its class outputs only for the classes whose names match."""
    model = HTC(config, classes)
    pairs = match_classes(classes, source.classes)
    state, trained = model.state_dict(), source.state_dict()
    for name in state.keys() & trained.keys():
        if not _CLASS_LAYER.match(name):
            if state[name].shape != trained[name].shape:
                raise GloamError(
                    f"The settings change the shape of {name} in the --init model. Leave one out."
                )
            state[name].copy_(trained[name])
        elif not name.startswith("semantic") or source.config.semantic_classes is None:
            rows = (
                pairs if "mask_stages" in name else pairs | {len(classes): len(source.classes)}
            )  # background
            state[name][list(rows)] = trained[name][list(rows.values())]
    new = [name for label, name in enumerate(classes) if label not in pairs]
    log.info(
        "Classes kept from the --init model: %s. New: %s",
        some_of([classes[label] for label in pairs], 20) or "none",
        some_of(new, 20) or "none",
    )
    return model
