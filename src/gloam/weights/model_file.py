"""The model file: safetensors, with the configuration and class names as JSON in its header."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import safe_open, save_file
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gloam.model.config import ModelConfig
from gloam.model.htc import HTC
from gloam.support.defaults import HEADER_KEY, MODEL_NAME
from gloam.support.errors import GloamError
from gloam.support.files import PathLike, replacing, scratch_folder
from gloam.weights.header import Header, read_header
from gloam.weights.locating import exported_file
from gloam.weights.packaged import models, packaged
from gloam.weights.packing import pack, unpack
from gloam.weights.trunk import published_trunk

_EXTRA = "extra."
_HEAD_STEP = 1 / 12


class StoredModel(NamedTuple):
    model: HTC
    notes: dict[str, Any]  # how it was made
    extras: dict[str, Tensor]  # tensors that are not the model's, such as an optimiser's


def save_model(
    model: HTC, path: Path, notes: Mapping[str, Any], extras: Mapping[str, Tensor] | None = None
) -> None:
    tensors = model.state_dict() | {_EXTRA + name: tensor for name, tensor in (extras or {}).items()}
    _write(path, tensors, Header(model.config, model.classes, notes))


def save_thin_model(model: HTC, path: Path, notes: Mapping[str, Any], trunk_step: float = 0.25) -> None:
    """Only what training changed, rounded as `pack` does it. Loading fetches the published DINOv2 again."""
    if not model.backbone.record.transformer:
        raise GloamError("Only a model on DINOv2 can be stored without its backbone.")
    trunk, checksum = published_trunk(model.backbone)
    tensors = pack(model.state_dict(), trunk, _HEAD_STEP, trunk_step)
    _write(path, tensors, Header(model.config, model.classes, notes, checksum))


def _write(path: Path, tensors: Mapping[str, Tensor], header: Header) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    # safetensors makes a scratch file of its own, which a kill must leave where `remove_scratch` finds it.
    with replacing(path, durable=True) as scratch, scratch_folder(path.parent) as folder:
        try:
            save_file(plain, folder / MODEL_NAME, {HEADER_KEY: header.text()})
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
            header = read_header(path, (file.metadata() or {})[HEADER_KEY])
            # Copied out of the memory map, so that the file may be replaced while the model is in use.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        extras = {
            name.removeprefix(_EXTRA): tensors.pop(name) for name in list(tensors) if name.startswith(_EXTRA)
        }
        # It would not fail, but only find less or nothing. A sum is the quickest way to look.
        if not all(tensor.sum(dtype=torch.float32).isfinite() for tensor in tensors.values()):
            raise ValueError("a weight is not finite")
        if known and known.settings:
            config = replace(header.config, **known.settings)
            header = header._replace(config=config, notes={**header.notes, "variant": known.name})
        model = blank_model(header.config, header.classes)
        if header.trunk_sha256:
            trunk, _ = published_trunk(model.backbone, header.trunk_sha256)
            tensors = unpack(tensors, trunk, model.state_dict())
        return StoredModel(filled(model, tensors), dict(header.notes), extras)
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


def blank_model(config: ModelConfig, classes: Sequence[str]) -> HTC:
    """Shapes only: no memory is taken and no random number drawn."""
    with torch.device("meta"), _Undrawn():
        return HTC(config, classes)


class _Undrawn(TorchFunctionMode):
    """Passes over initialisers. For a meta tensor they would import SymPy, which takes half a second."""

    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        if function.__name__.endswith(("uniform_", "normal_")):
            return arguments[0] if arguments else options["tensor"]
        return function(*arguments, **options or {})


def filled(model: HTC, weights: Mapping[str, Tensor]) -> HTC:
    """A blank `model`, with `weights` as its own."""
    widened = {name: value.float() if value.is_floating_point() else value for name, value in weights.items()}
    model.load_state_dict(widened, assign=True)
    return model.eval()
