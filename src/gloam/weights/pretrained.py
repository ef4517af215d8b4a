"""A new model, with a backbone from the hub."""

from collections.abc import Sequence

from safetensors import SafetensorError
from safetensors.torch import load_file

from gloam.errors import GloamError
from gloam.hub import pretrained_file
from gloam.model.config import ModelConfig
from gloam.model.htc import HTC


def new_model(config: ModelConfig, classes: Sequence[str]) -> HTC:
    model = HTC(config, classes)
    path = pretrained_file(model.backbone.repository)
    try:
        model.backbone.load_pretrained(load_file(path))
    except (SafetensorError, KeyError, RuntimeError) as error:
        raise GloamError(
            f"{path} does not hold the weights of {model.backbone.repository}. Delete it and try again."
        ) from error
    return model
