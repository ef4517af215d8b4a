"""Pretrained weights from the Hugging Face hub, or from a folder of the user's."""

import os
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor

from gloam.support.console import log
from gloam.support.errors import GloamError
from gloam.support.files import sha256

_WEIGHTS = "model.safetensors"
_LONGEST_WAIT = 24 * 3600  # seconds


class Published(NamedTuple):
    """A repository's weights, as they were at one commit."""

    repository: str
    commit: str = "main"
    sha256: str | None = None


def hub_client() -> ModuleType:
    """Its HTTP library overflows on a wait of over 24 days, which is how people set "no limit"."""
    import huggingface_hub
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, _LONGEST_WAIT)
    return huggingface_hub


def pretrained_file(repository: str, name: str = _WEIGHTS, commit: str = "main") -> Path:
    return (
        _supplied(repository, name) or _cached(repository, name, commit) or _fetched(repository, name, commit)
    )


def checked_weights(published: Published) -> tuple[Path, str]:
    """The file and its SHA-256. A damaged download is fetched again, once; a user's own file is trusted."""
    repository, commit, expected = published
    path = pretrained_file(repository, commit=commit)
    checksum = sha256(path)

    def is_sound() -> bool:
        return checksum == expected if expected else _opens(path)

    if _supplied(repository, _WEIGHTS) or is_sound():
        return path, checksum
    log.warning("%s is damaged", path)
    path = _fetched(repository, _WEIGHTS, commit, again=True)
    checksum = sha256(path)
    if not is_sound():
        raise GloamError(
            f"{repository} arrived damaged twice, so something on the network may be changing it. "
            f"Download it elsewhere, then {_by_hand(repository, _WEIGHTS)}"
        )
    return path, checksum


def load_pretrained(published: Published, load: Callable[[dict[str, Tensor]], object]) -> None:
    """Hands the tensors to `load`, and explains a file that does not fit."""
    path, _ = checked_weights(published)
    try:
        load(load_file(path))
    except (SafetensorError, KeyError, RuntimeError) as error:
        raise GloamError(
            f"{path} does not hold the weights of {published.repository}. Replace it, or delete it."
        ) from error


def _supplied(repository: str, name: str) -> Path | None:
    folder = os.environ.get("GLOAM_PRETRAINED")
    return path if folder and (path := Path(folder, repository, name)).is_file() else None


def _cached(repository: str, name: str, commit: str) -> Path | None:
    """By the cache's documented layout, since the client's own look-up first imports an HTTP library."""
    from huggingface_hub.constants import HF_HUB_CACHE

    folder = Path(HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
    if (branch := folder / "refs" / commit).is_file():
        commit = branch.read_text()
    return path if (path := folder / "snapshots" / commit / name).is_file() else None


def _fetched(repository: str, name: str, commit: str, again: bool = False) -> Path:
    log.info("Downloading %s of %s", name, repository)
    try:
        return Path(hub_client().hf_hub_download(repository, name, revision=commit, force_download=again))
    except Exception as error:  # the hub client lets its HTTP library's own errors through
        raise GloamError(
            f"Cannot download {name} from https://huggingface.co/{repository} ({type(error).__name__}). "
            f"Connect to the internet, or {_by_hand(repository, name)}"
        ) from error


def _by_hand(repository: str, name: str) -> str:
    return f"save it as FOLDER/{repository}/{name} and set GLOAM_PRETRAINED=FOLDER."


def _opens(path: Path) -> bool:
    try:
        with safe_open(path, "pt"):
            return True
    except SafetensorError:
        return False
