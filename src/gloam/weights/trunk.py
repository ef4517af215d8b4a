"""The published trunk that a thin model file leaves out."""

from safetensors.torch import load_file
from torch import Tensor

from gloam.model.backbones.base import Backbone
from gloam.support.errors import GloamError
from gloam.support.hub import checked_weights


def published_trunk(backbone: Backbone, needed: str | None = None) -> tuple[dict[str, Tensor], str]:
    """Under the model's own names, and its SHA-256. What was trained on one trunk is nonsense on another."""
    path, checksum = checked_weights(backbone.record.weights)
    if needed not in (None, checksum):
        raise GloamError(
            f"{path} is not the {backbone.record.weights.repository} that this model needs (SHA-256 "
            f"{needed}). Supply that file through GLOAM_PRETRAINED."
        )
    state = backbone.trunk_state(load_file(path))
    return {f"backbone.trunk.{name}": value for name, value in state.items()}, checksum
