"""Loading a detector that transformers saved, without running any code that came with it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from gloam.detectors.foreign.common import cause
from gloam.support.console import log, some_of
from gloam.support.errors import GloamError
from gloam.support.files import read_json
from gloam.support.hub import hub_client
from gloam.weights.locating import CONFIG_NAME, HUB_PREFIX

_SETTINGS = (CONFIG_NAME, "preprocessor_config.json", "processor_config.json")
_SAFETENSORS, _PICKLES = "model*.safetensors", "pytorch_model*.bin"
_EXAMPLE = f"{HUB_PREFIX}facebook/detr-resnet-50"


def load_hub_model(source: str) -> tuple[Any, Any]:
    """The network, on the CPU, and its image processor. `source` is a repository or a folder."""
    name = HUB_PREFIX + source
    folder = _own_folder(source) or _cached(source) or _downloaded(source)
    _check_detector(name, folder)

    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    safely = {"trust_remote_code": False, "local_files_only": True}
    try:
        with _quietly():
            processor = AutoImageProcessor.from_pretrained(folder, **safely)
            network, loading = AutoModelForObjectDetection.from_pretrained(
                folder, dtype=torch.float32, weights_only=True, output_loading_info=True, **safely
            )
    except Exception as error:  # every family and file format has errors of its own
        raise GloamError(f"Cannot load {name} ({cause(error)}). Check that its files are whole.") from error
    # transformers would fill them with random numbers.
    if missing := sorted(loading["missing_keys"]):
        raise GloamError(
            f"{name} is not a trained object detector: it lacks the weights {some_of(missing, 2)}. Name one "
            f"such as {_EXAMPLE}."
        )
    return network.eval(), processor


def _own_folder(source: str) -> Path | None:
    supplied = os.environ.get("GLOAM_PRETRAINED")
    places = [Path(source).expanduser(), *([Path(supplied, source)] if supplied else [])]
    return next((place for place in places if source and place.is_dir()), None)


def _cached(repository: str) -> Path | None:
    """An earlier download, so that no later run waits for the network."""
    from huggingface_hub import try_to_load_from_cache

    with suppress(ValueError):  # no repository's name
        for weights in ("model.safetensors", "pytorch_model.bin"):
            files = [try_to_load_from_cache(repository, name) for name in (weights, *_SETTINGS[:2])]
            if all(isinstance(file, str) for file in files):
                return Path(str(files[0])).parent
    return None


def _downloaded(repository: str) -> Path:
    # The settings come first, since the weights of a model that is no detector may run to gigabytes.
    with _quietly():
        _check_detector(HUB_PREFIX + repository, _download(repository, _SETTINGS))
    log.info("Downloading %s", repository)
    for weights in (_SAFETENSORS, _PICKLES):
        folder = _download(repository, [*_SETTINGS, weights, f"{weights}.index.json"])
        if any(folder.glob(weights)):
            break
    return folder


def _download(repository: str, patterns: Sequence[str]) -> Path:
    from huggingface_hub.errors import HFValidationError

    try:
        return Path(hub_client().snapshot_download(repository, allow_patterns=list(patterns)))
    except HFValidationError as error:
        raise GloamError(
            f"{HUB_PREFIX}{repository} names neither a folder nor a repository. Write it as {_EXAMPLE}."
        ) from error
    except Exception as error:  # the hub client lets its HTTP library's own errors through
        raise GloamError(
            f"Cannot download https://huggingface.co/{repository} ({type(error).__name__}). Check the name "
            f"and the connection, or save its files in a folder and give --model {HUB_PREFIX}FOLDER."
        ) from error


def _check_detector(name: str, folder: Path) -> None:
    from transformers.models.auto.modeling_auto import MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES as DETECTORS

    config = read_json(folder / CONFIG_NAME) if (folder / CONFIG_NAME).is_file() else {}
    config = config if isinstance(config, dict) else {}
    known = str(config.get("model_type")) in DETECTORS
    if ("auto_map" in config and not known) or _fetches_code(config):
        raise GloamError(
            f"{name} needs code from the hub, which gloam never runs. If you trust it, load it yourself, "
            "wrap it in a function and give that to gloam.load."
        )
    if not known:
        kind = f"a '{str(config['model_type'])[:40]}' model" if "model_type" in config else "unknown"
        raise GloamError(
            f"{name} is not an object detector with classes of its own: to transformers it is {kind}. Name "
            f"one such as {_EXAMPLE}."
        )


def _fetches_code(settings: Any) -> bool:
    """Whatever `trust_remote_code` says, these settings can make transformers fetch and import kernels."""
    return isinstance(settings, dict) and any(
        (key == "quantization_config" and value)
        or ("_implementation" in key and value not in (None, "eager", "sdpa"))
        or _fetches_code(value)
        for key, value in settings.items()
    )


@contextmanager
def _quietly() -> Iterator[None]:
    """Without the libraries' bars and their table of weights, so that a failure is one message."""
    from transformers.utils import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
