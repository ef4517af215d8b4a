"""The libraries of the optional extras, imported with their usage reports switched off."""

import importlib
import os
import sys
from typing import Any

from gloam.support.errors import GloamError

_EXTRAS = {
    "onnx": "onnx",
    "onnxscript": "onnx",
    "onnxruntime": "onnx",
    "openvino": "openvino",
    "nncf": "openvino",
    "fastapi": "serve",
    "uvicorn": "serve",
    "python_multipart": "serve",
    "skimage.data": "demo",
    "gradio": "app",
}


def library(name: str) -> Any:
    # By default each of them reports to its maker from the moment that it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise GloamError(
            f"This needs {name}, which is not installed. Install gloam with its '{_EXTRAS[name]}' extra."
        ) from error
