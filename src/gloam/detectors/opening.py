"""From what a user calls a model to the detector that runs it. PyTorch is imported only where it is used."""

import os
from pathlib import Path

from gloam.detectors.foreign.common import check_precision
from gloam.detectors.foreign.function import Function, FunctionFinder
from gloam.detectors.foreign.yolo import YoloFinder, onnx_metadata
from gloam.detectors.protocol import Finder
from gloam.support.defaults import HEADER_KEY, PRECISIONS, Precision
from gloam.support.errors import GloamError
from gloam.support.files import PathLike, short_path
from gloam.weights.locating import HUB_PREFIX, exported_file, transformers_model
from gloam.weights.packaged import packaged

type ModelSource = PathLike | Function | None

_FROM_CHECKPOINT = (
    "If it is Ultralytics', make an ONNX file with 'yolo export format=onnx model=FILE'. If it is an "
    "MMDetection checkpoint, convert it with 'gloam import'."
)


def open_finder(model: ModelSource, device: str | None, precision: Precision, names: object = None) -> Finder:
    """`names` are those of a function's labels."""
    if precision not in PRECISIONS:
        raise GloamError(f"There is no precision '{precision}'. Choose from {', '.join(PRECISIONS)}.")
    where = device_for(model, device)
    if callable(model):
        check_precision("a function", precision, "auto")
        return FunctionFinder(model, names)
    if (source := transformers_model(model)) is not None:
        return _hub_finder(source, where, precision)
    file = exported_file(model)
    if file and file.suffix.lower() != ".xml" and HEADER_KEY not in (metadata := onnx_metadata(file)):
        finder = YoloFinder(file, metadata)
        check_precision(
            str(file), precision, finder.traits.precision, "Leave out --precision: the export sets it."
        )
        return finder
    return _own_finder(model, where, precision)


def device_for(model: ModelSource, name: str | None) -> str:
    if not (callable(model) or isinstance(model, str | os.PathLike | None)):
        raise GloamError(f"A model is a name, a path or a function, not a {type(model).__name__}.")
    if not callable(model) and not exported_file(model):
        from gloam.support.devices import choose_device

        return str(choose_device(name))
    if str(name).lower() in ("none", "auto", "cpu"):
        return "cpu"
    if callable(model):
        raise GloamError(
            f"gloam cannot move a function to '{name}'. Leave out the device, and choose it there."
        )
    raise GloamError(f"gloam runs an exported model on the CPU, not on '{name}'. Leave out --device.")


def _hub_finder(source: str, device: str, precision: Precision) -> Finder:
    from gloam.detectors.foreign.hub import HubFinder
    from gloam.support.devices import choose_device

    name = HUB_PREFIX + short_path(source)
    check_precision(name, precision, "float32")
    return HubFinder(source, name, choose_device(device))


def _own_finder(model: PathLike | None, device: str, precision: Precision) -> Finder:
    from gloam.detectors.engine import TorchEngine
    from gloam.detectors.export.runtimes import ExportedEngine
    from gloam.detectors.htc import HtcFinder
    from gloam.support.devices import choose_device
    from gloam.weights.model_file import load_model

    where = choose_device(device)
    name = f"gloam's {known.name} model" if (known := packaged(model)) else short_path(model or "")
    if file := exported_file(model):
        engine = ExportedEngine(file)
        check_precision(str(file), precision, engine.precision, "Leave out --precision: the export sets it.")
        return HtcFinder(engine, name, engine.notes)
    stored = load_model(model, _FROM_CHECKPOINT if Path(model or "").suffix.lower() == ".pt" else None)
    return HtcFinder(
        TorchEngine(stored.model.place(where), replay=True, precision=precision), name, stored.notes
    )
