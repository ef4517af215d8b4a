"""Opening a checkpoint without running anything that it names."""

import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gloam.support.errors import GloamError
from gloam.weights.mmdet.old_format import read_old_format

# What a training checkpoint pickles besides tensors. None of it is needed, so none of it is imported.
_BOOKKEEPING = (
    "mmengine.logging.history_buffer.HistoryBuffer",
    "builtins.getattr",
    "numpy.dtype",
    "numpy.ndarray",
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("_reconstruct", "scalar")),
)
_MOST_SWELLING = 10


class _Ignored:
    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def read_checkpoint(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The weights and the `meta` dictionary."""
    if not path.is_file():
        raise GloamError(f"{path} is not a file. Check the path.")
    try:
        content = _unpickled(path)
    except Exception as error:  # a damaged pickle can raise anything
        if named := re.search(r"GLOBAL ([\w.]+)", str(error)):
            raise GloamError(
                f"{path} asks to run {named[1]}, and gloam runs no code from a checkpoint. If you trust it, "
                "publish it with MMDetection's tools/model_converters/publish_model.py and import the result."
            ) from error
        raise GloamError(
            f"{path} is not a PyTorch checkpoint, or is cut short. Download it again."
        ) from error

    weights = content.get("state_dict", content) if isinstance(content, dict) else None
    if not isinstance(weights, dict) or not all(isinstance(value, Tensor) for value in weights.values()):
        raise GloamError(f"{path} has no 'state_dict' of tensors. Give a checkpoint that MMDetection saved.")
    meta = content.get("meta")
    named_weights = {str(name).removeprefix("module."): value for name, value in weights.items()}
    return named_weights, meta if isinstance(meta, dict) else {}


def _unpickled(path: Path) -> Any:
    if not zipfile.is_zipfile(path):
        return read_old_format(path, dict.fromkeys(_BOOKKEEPING, _Ignored))
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MOST_SWELLING * path.stat().st_size:
            raise ValueError("PyTorch does not compress")
    with (
        torch.serialization.safe_globals([(_Ignored, name) for name in _BOOKKEEPING]),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        return torch.load(path, map_location="cpu", weights_only=True)
