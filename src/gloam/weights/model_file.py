"""The model file: safetensors, with the configuration and class names as JSON in its header."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import safe_open, save_file
from torch import Tensor

from gloam.model.backbones.dino import DinoBackbone
from gloam.model.config import ModelConfig
from gloam.model.htc import HTC
from gloam.support.defaults import HEADER_KEY, MODEL_NAME
from gloam.support.errors import GloamError
from gloam.support.files import PathLike, check_version, replacing, scratch_folder
from gloam.weights.locating import exported_file
from gloam.weights.packaged import models, packaged
from gloam.weights.packing import pack, unpack
from gloam.weights.trunk import published_checksum, published_trunk

FORMAT_VERSION = 2
_EXTRA = "extra."
_TRUNK = "trunk_sha256"
_HEAD_STEP = 1 / 12


class StoredModel(NamedTuple):
    model: HTC
    notes: dict[str, Any]  # how it was made
    extras: dict[str, Tensor]  # tensors that are not the model's, such as an optimiser's


def save_model(
    model: HTC, path: Path, notes: Mapping[str, Any], extras: Mapping[str, Tensor] | None = None
) -> None:
    tensors = model.state_dict() | {_EXTRA + name: tensor for name, tensor in (extras or {}).items()}
    _write(path, model, tensors, {"notes": notes})


def save_thin_model(model: HTC, path: Path, notes: Mapping[str, Any], trunk_step: float = 0.25) -> None:
    """Only what training changed, rounded as `pack` does it. Loading fetches the published DINOv2 again."""
    if not isinstance(model.backbone, DinoBackbone):
        raise GloamError("Only a model on DINOv2 can be stored without its backbone.")
    checksum = published_checksum(model.backbone.repository)
    tensors = pack(
        model.state_dict(), published_trunk(model.backbone.repository, checksum), _HEAD_STEP, trunk_step
    )
    _write(path, model, tensors, {"notes": notes, _TRUNK: checksum})


def header_text(model: HTC, entries: Mapping[str, Any]) -> str:
    header = {"format_version": FORMAT_VERSION, "config": asdict(model.config), "classes": model.classes}
    return json.dumps(header | dict(entries))


def _write(path: Path, model: HTC, tensors: Mapping[str, Tensor], entries: Mapping[str, Any]) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    # safetensors makes a scratch file of its own, which a kill must leave where `remove_scratch` finds it.
    with replacing(path, durable=True) as scratch, scratch_folder(path.parent) as folder:
        try:
            save_file(plain, folder / MODEL_NAME, {HEADER_KEY: header_text(model, entries)})
            (folder / MODEL_NAME).replace(scratch)
        except SafetensorError as error:
            raise GloamError(f"Cannot write {path} ({error}). Free some disk space.") from error


def load_model(source: PathLike | None, remedy: str | None = None) -> StoredModel:
    """`source` is a model file, a run folder or a packaged model's name. The model is on the CPU."""
    source = known.file if (known := packaged(source)) else Path(source or "")
    if exported_file(source):
        raise GloamError(f"{source} is an export, which only detects. Use the model that it was made from.")
    path = Path(source, MODEL_NAME) if Path(source).is_dir() else Path(source)
    if not path.is_file():
        raise GloamError(
            f"There is no model at {path}. Check the path, name one of {', '.join(models())}, or make "
            "one with 'gloam train'."
        )
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[HEADER_KEY])
            check_version(path, header["format_version"], FORMAT_VERSION)
            # Copied out of the memory map, so that the file may be replaced while the model is in use.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        extras = {
            name.removeprefix(_EXTRA): tensors.pop(name) for name in list(tensors) if name.startswith(_EXTRA)
        }
        if not all(isinstance(name, str) for name in header["classes"]):
            raise TypeError("a class name is not text")
        # It would not fail, but only find less or nothing. A sum is the quickest way to look.
        if not all(tensor.sum(dtype=torch.float32).isfinite() for tensor in tensors.values()):
            raise ValueError("a weight is not finite")
        config = ModelConfig(**header["config"])
        if _TRUNK in header:
            blank = blank_model(config, header["classes"])
            tensors = unpack(
                tensors, published_trunk(blank.backbone.repository, header[_TRUNK]), blank.state_dict()
            )
        model = assemble(config, header["classes"], tensors)
        return StoredModel(model, header["notes"], extras)
    except (SafetensorError, KeyError, ValueError, TypeError, RuntimeError) as error:
        remedy = remedy or (
            "If it is an MMDetection checkpoint, convert it with 'gloam import'."
            if path.suffix.lower() in (".pth", ".pt")
            else "Use the model.safetensors of a run or of 'gloam import', or copy the file again."
        )
        raise GloamError(f"{path} is not a gloam model, or is damaged. {remedy}") from error


def weights_digest(model: HTC) -> str:
    digest = hashlib.sha256()
    for tensor in model.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()[:12]


def blank_model(config: ModelConfig, classes: list[str]) -> HTC:
    """Shapes only: no memory is taken and no random number drawn."""
    with torch.device("meta"):
        return HTC(config, classes)


def assemble(config: ModelConfig, classes: list[str], weights: Mapping[str, Tensor]) -> HTC:
    model = blank_model(config, classes)
    widened = {name: value.float() if value.is_floating_point() else value for name, value in weights.items()}
    model.load_state_dict(widened, assign=True)
    return model.eval()
