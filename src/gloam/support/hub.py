"""Pretrained weights from the Hugging Face hub, or from a folder of the user's."""

import os
from collections.abc import Callable
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from gloam.support.console import log
from gloam.support.errors import GloamError


def pretrained_file(repository: str, name: str = "model.safetensors") -> Path:
    if folder := os.environ.get("GLOAM_PRETRAINED"):
        supplied = Path(folder, repository, name)
        if supplied.is_file():
            return supplied

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(repository, name), str):
        return Path(cached)
    log.info("Downloading %s of %s", name, repository)
    try:
        return Path(hf_hub_download(repository, name))
    except Exception as error:  # the hub client lets its HTTP library's own errors through
        raise GloamError(
            f"Cannot download {name} from https://huggingface.co/{repository} ({type(error).__name__}). "
            f"Connect to the internet, or save it as FOLDER/{repository}/{name} and set "
            "GLOAM_PRETRAINED=FOLDER."
        ) from error


def load_pretrained(repository: str, load: Callable[[dict[str, Tensor]], object]) -> None:
    """Hands a repository's tensors to `load`, and explains a file that does not fit."""
    path = pretrained_file(repository)
    try:
        load(load_file(path))
    except (SafetensorError, KeyError, RuntimeError) as error:
        raise GloamError(
            f"{path} does not hold the weights of {repository}. Delete it and try again."
        ) from error
