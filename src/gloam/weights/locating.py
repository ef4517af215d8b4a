"""Which kind of model lies at a path. Telling needs no PyTorch."""

from pathlib import Path

from gloam.support.defaults import MODEL_NAME, XML_NAME
from gloam.support.files import PathLike
from gloam.weights.packaged import packaged

HUB_PREFIX = "hf:"
CONFIG_NAME = "config.json"
_PROCESSOR_NAMES = ("preprocessor_config.json", "processor_config.json")


def exported_file(source: PathLike | None) -> Path | None:
    """The ONNX file or OpenVINO XML file that `source` names, if it names one."""
    if source is None or packaged(source) or Path(source, MODEL_NAME).exists():
        return None
    file = Path(source, XML_NAME) if Path(source).is_dir() else Path(source)
    if not file.is_file():
        return None
    with file.open("rb") as content:
        start = content.read(9)
    # ONNX opens with its version's tag. So may safetensors by chance, but its JSON follows eight bytes in.
    is_onnx = start.startswith(b"\x08") and not start.endswith(b"{")
    return file if is_onnx or file.suffix.lower() in (".onnx", ".xml") else None


def transformers_model(source: PathLike | None) -> str | None:
    """The repository or folder that `source` names with `hf:`, or the folder that transformers saved."""
    if source is None or packaged(source):
        return None
    if Path(source, CONFIG_NAME).is_file() and any(Path(source, name).is_file() for name in _PROCESSOR_NAMES):
        return str(source)
    named = str(source).startswith(HUB_PREFIX) and not Path(source).exists()
    return str(source).removeprefix(HUB_PREFIX) if named else None
