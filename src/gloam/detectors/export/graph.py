"""A model as one ONNX graph, from a picture of any size to its detections."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.export import Dim

from gloam.detectors.export.resizing import Resizing
from gloam.detectors.export.runtimes import INPUT, OUTPUTS
from gloam.model.config import SIZE_DIVISOR
from gloam.model.htc import HTC
from gloam.model.ops.onnx_forms import OPSET, TRANSLATIONS
from gloam.model.ops.shapes import fixed_shapes
from gloam.model.structures import Images

_JOINTS = ("pixels", "resized_size", "original_size")


class _Detection(nn.Module):
    def __init__(self, model: HTC, masks: bool) -> None:
        super().__init__()
        self.model, self.masks = model, masks

    def forward(self, pixels: Tensor, sizes: Tensor, original: Tensor) -> list[Tensor]:
        found = self.model(Images(pixels, sizes), self.masks)
        boxes = (found.boxes * (original / sizes).repeat(1, 2)).minimum(original.repeat(2))
        rows = found.valid[0].nonzero()[:, 0]
        fields = (boxes, found.scores, found.labels, found.masks)
        return [field[0, rows] for field in fields if field is not None]


def onnx_graph(model: HTC, masks: bool, metadata: Mapping[str, str]) -> onnx.ModelProto:
    """The two halves are traced apart, since the network's shapes cannot follow from a computed size."""
    free_sides = {0: Dim("height"), 1: Dim("width")}
    resizing = _traced(Resizing(model.config), [torch.zeros(50, 70, 3)], [free_sides], [INPUT], _JOINTS)
    padded_sides = {2: SIZE_DIVISOR * Dim("rows", min=3), 3: SIZE_DIVISOR * Dim("columns", min=3)}
    example = [torch.zeros(1, 3, 15 * SIZE_DIVISOR, 22 * SIZE_DIVISOR), torch.ones(1, 2), torch.ones(2)]
    outputs = OUTPUTS[: 3 + masks]
    detection = _traced(_Detection(model, masks), example, [padded_sides, None, None], _JOINTS, outputs)

    onnx.compose.add_prefix(resizing, "resizing/", rename_inputs=False, inplace=True)
    joints = [(f"resizing/{name}", name) for name in _JOINTS]
    graph = onnx.compose.merge_models(resizing, detection, joints, name="gloam", producer_name="gloam")
    graph.doc_string = graph.graph.doc_string = ""
    del graph.graph.value_info[:]  # they hold the tracer's guesses at the smallest size
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with this computer's paths
    for output in graph.graph.output:
        output.type.tensor_type.shape.dim[0].dim_param = "detections"
    onnx.helper.set_model_props(graph, dict(metadata))
    return graph


def _traced(
    module: nn.Module, example: list[Tensor], shapes: list[Any], inputs: Sequence[str], outputs: Sequence[str]
) -> onnx.ModelProto:
    with torch.no_grad(), fixed_shapes(), _quietly():
        program = torch.onnx.export(
            module.eval(),
            tuple(example),
            input_names=inputs,
            output_names=outputs,
            dynamic_shapes=shapes,
            opset_version=OPSET,
            custom_translation_table=TRANSLATIONS,
            verbose=False,
        )
    assert program is not None
    return program.model_proto


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter's notes are about its own workings, and nothing that a user can act on."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
