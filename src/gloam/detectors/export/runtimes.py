"""Running an exported model through ONNX Runtime or OpenVINO, on the CPU."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gloam.model.structures import Predictions
from gloam.support.defaults import HEADER_KEY
from gloam.support.errors import GloamError
from gloam.support.extras import library
from gloam.support.files import sha256
from gloam.weights.header import read_header

INPUT = "image"
OUTPUTS = ("boxes", "scores", "labels", "masks")

Graph = Callable[[np.ndarray], Sequence[np.ndarray]]


class ExportedEngine:
    device = torch.device("cpu")

    def __init__(self, file: Path) -> None:
        is_xml = file.suffix.lower() == ".xml"
        self._weights = file.with_suffix(".bin") if is_xml else file
        try:
            self._graph, text, self.precision = _openvino(file) if is_xml else _onnx_runtime(file)
            header = read_header(file, text)
            self.config = replace(header.config, mask_heads=bool(header.masks))
            self.classes, self.notes = header.classes, header.notes
        except GloamError:
            raise
        except Exception as error:  # each runtime has a family of errors of its own
            raise GloamError(
                f"{file} is not from 'gloam export', or is damaged. Copy "
                f"{'it and ' + self._weights.name if is_xml else 'it'} again, or export the model again."
            ) from error

    def predict(self, pictures: Sequence[np.ndarray], score: float, masks: bool) -> Predictions:
        (picture,) = pictures  # already resized, so the graph's own resizing changes nothing
        boxes, scores, labels, *grids = (
            torch.tensor(one)[None] for one in self._graph(picture.astype(np.float32))
        )
        return Predictions(boxes, scores, labels, scores > score, grids[0] if masks else None)

    def digest(self) -> str:
        return sha256(self._weights)[:12]


def _onnx_runtime(file: Path) -> tuple[Graph, str, str]:
    runtime = library("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 3
    session = runtime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    header = session.get_modelmeta().custom_metadata_map[HEADER_KEY]
    return lambda image: session.run(None, {INPUT: image}), header, "float32"


def _openvino(file: Path) -> tuple[Graph, str, str]:
    file.with_suffix(".bin").stat()  # without it, OpenVINO tries its other readers, which print errors
    model = library("openvino").Core().read_model(file)
    compiled = compile_openvino(model)
    # A request serves one thread at a time.
    return (
        lambda image: compiled.create_infer_request().infer(image).to_tuple(),
        model.get_rt_info(HEADER_KEY).astype(str),
        "int8" if any(node.get_type_name() == "FakeQuantize" for node in model.get_ops()) else "float32",
    )


def compile_openvino(model: Any) -> Any:
    # Where it can, OpenVINO would compute in bfloat16, which moves a box's edges by whole pixels.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": torch.get_num_threads()}
    return library("openvino").Core().compile_model(model, "CPU", settings)
