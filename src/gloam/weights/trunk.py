"""The published DINOv2 that a thin model file leaves out."""

from safetensors.torch import load_file
from torch import Tensor

from gloam.model.backbones.vit import from_published
from gloam.support.errors import GloamError
from gloam.support.files import sha256
from gloam.support.hub import pretrained_file


def published_checksum(repository: str) -> str:
    return sha256(pretrained_file(repository))


def published_trunk(repository: str, checksum: str) -> dict[str, Tensor]:
    """Under the model's own names. What was trained from one trunk gives nonsense on any other."""
    path = pretrained_file(repository)
    if sha256(path) != checksum:
        raise GloamError(
            f"{path} is not the {repository} that this model needs (SHA-256 {checksum}). "
            "Delete it and try again, or supply that file through GLOAM_PRETRAINED."
        )
    return {f"backbone.trunk.{name}": value for name, value in from_published(load_file(path)).items()}
