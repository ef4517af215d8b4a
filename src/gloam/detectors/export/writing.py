"""`gloam export`."""

import json
from pathlib import Path
from typing import Any

from gloam.detectors.export.quantising import calibration_pictures, quantised
from gloam.support.console import log
from gloam.support.defaults import HEADER_KEY, XML_NAME
from gloam.support.errors import GloamError
from gloam.support.extras import library
from gloam.support.files import PathLike, check_empty, new_file, new_folder, replacing, scratch_folder
from gloam.weights.header import Header
from gloam.weights.model_file import load_model

_LIBRARIES = {"onnx": ["onnx", "onnxscript"], "openvino": ["onnx", "onnxscript", "openvino"]}


def export(
    model: PathLike | None = None,
    *,
    to: str,
    out: PathLike,
    masks: bool = False,
    int8: PathLike | None = None,
    size: int | None = None,
) -> Path:
    """Writes an ONNX file, or OpenVINO's two files, and returns the path that `gloam.load` opens."""
    to, path = to.lower(), Path(out)
    _check_request(to, path, int8 is not None)
    network, notes, _ = load_model(model)
    network.config = network.config.at_size(size)
    if masks and not network.config.mask_heads:
        raise GloamError("This model has no mask heads. Leave out --masks, or train one with masks.")
    pictures = None if int8 is None else calibration_pictures(int8, network.config)
    if network.config.tile:
        log.warning("This model detects in tiles. gloam still cuts them, but the graph alone does not")

    from gloam.detectors.export.graph import onnx_graph

    log.info("Tracing the model")
    notes.pop("progress", None)  # a run's history, if this is its last.safetensors
    metadata = {
        HEADER_KEY: Header(network.config, network.classes, notes, masks=masks).text(),
        "classes": json.dumps(network.classes),
    }
    graph = onnx_graph(network, masks, metadata).SerializeToString()
    if to == "onnx":
        with replacing(path) as scratch:
            scratch.write_bytes(graph)
        return path
    converted = library("openvino").Core().read_model(graph)
    if pictures is not None:
        converted = quantised(converted, pictures, network.backbone.record.transformer)
    for key, text in metadata.items():
        converted.set_rt_info(text, key)
    _save_openvino(converted, path)
    return path


def _check_request(to: str, path: Path, int8: bool) -> None:
    if to not in _LIBRARIES:
        raise GloamError(f"There is no export format '{to}'. Choose from {', '.join(_LIBRARIES)}.")
    if int8 and to != "openvino":
        raise GloamError("--int8 makes an OpenVINO model. Use it with --to openvino.")
    if path.suffix.lower() == (".xml" if to == "onnx" else ".onnx"):
        raise GloamError(f"{path} is named for the other format. Change --out or --to.")
    if to == "onnx":
        new_file(path)
    elif path.suffix.lower() == ".xml":
        new_file(path)
        new_file(path.with_suffix(".bin"))
    else:
        check_empty(path)
    for name in _LIBRARIES[to] + ["nncf"] * int8:
        library(name)


def _save_openvino(model: Any, path: Path) -> None:
    """As a folder, or as a named XML file with its weights beside it."""
    save = library("openvino").save_model
    try:
        if path.suffix.lower() != ".xml":
            with new_folder(path) as folder:
                return save(model, folder / XML_NAME, compress_to_fp16=False)
        with scratch_folder(path.parent) as folder:
            save(model, folder / XML_NAME, compress_to_fp16=False)
            (folder / XML_NAME).with_suffix(".bin").rename(path.with_suffix(".bin"))
            (folder / XML_NAME).rename(path)
    except RuntimeError as error:
        raise GloamError(f"Cannot write {path}. Free some disk space.") from error
