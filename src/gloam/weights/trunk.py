"""The frozen DINOv2 that a thin model file leaves out."""

from safetensors.torch import load_file
from torch import Tensor

from gloam.errors import GloamError
from gloam.files import sha256
from gloam.hub import pretrained_file
from gloam.model.backbones.dino import DinoBackbone
from gloam.model.backbones.vit import from_published


def published_checksum() -> str:
    return sha256(pretrained_file(DinoBackbone.repository))


def published_trunk(checksum: str) -> dict[str, Tensor]:
    """Under the model's own names. Heads trained on one trunk give nonsense on any other."""
    path = pretrained_file(DinoBackbone.repository)
    if sha256(path) != checksum:
        raise GloamError(
            f"{path} is not the {DinoBackbone.repository} that this model needs (SHA-256 {checksum}). "
            "Delete it and try again, or supply that file through GLOAM_PRETRAINED."
        )
    return {f"backbone.trunk.{name}": value for name, value in from_published(load_file(path)).items()}
