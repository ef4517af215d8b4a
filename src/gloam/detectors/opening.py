"""From what a user calls a model to the detector that runs it."""

from gloam.detectors.engine import TorchEngine
from gloam.detectors.export.runtimes import ExportedEngine
from gloam.detectors.htc import HtcFinder
from gloam.detectors.protocol import Finder
from gloam.support.defaults import PRECISIONS, Precision
from gloam.support.devices import choose_device
from gloam.support.errors import GloamError
from gloam.support.files import PathLike, short_path
from gloam.weights.model_file import exported_file, load_model
from gloam.weights.packaged import packaged

type ModelSource = PathLike | None


def open_finder(model: ModelSource, device: str | None, precision: Precision) -> Finder:
    if precision not in PRECISIONS:
        raise GloamError(f"There is no precision '{precision}'. Choose from {', '.join(PRECISIONS)}.")
    where = choose_device(device_for(model, device))
    name = f"gloam's {known.name} model" if (known := packaged(model)) else short_path(model or "")
    if file := exported_file(model):
        engine = ExportedEngine(file)
        return HtcFinder(engine, name, engine.notes)
    stored = load_model(model)
    return HtcFinder(TorchEngine(stored.model.place(where), replay=True), name, stored.notes)


def device_for(model: ModelSource, name: str | None) -> str:
    if not exported_file(model):
        return str(choose_device(name))
    if str(name).lower() not in ("none", "auto", "cpu"):
        raise GloamError(f"gloam runs an exported model on the CPU, not on '{name}'. Leave out --device.")
    return "cpu"
