"""The one door to `acceleration`. Where that folder is missing, each model runs as it is."""

from importlib.util import find_spec

from gloam.model.htc import HTC
from gloam.support.defaults import Precision
from gloam.support.devices import inference_dtype
from gloam.support.errors import GloamError

PRESENT = bool((_folder := find_spec("gloam.acceleration")) and _folder.origin)

if PRESENT:
    from gloam.acceleration import arithmetic, int8, twins
    from gloam.acceleration.cores import Cores as Cores
    from gloam.acceleration.replays import Replays as Replays


def chosen_precision(asked: Precision, model: HTC) -> str:
    on_cpu = model.device.type == "cpu"
    if asked == "auto":
        # A ResNet is the paper's model or an imported one, whose results must equal MMDetection's.
        if on_cpu and PRESENT and model.backbone.record.transformer:
            return arithmetic.fastest()
        return str(inference_dtype(model.device)).removeprefix("torch.")
    if asked == "int8" and not (on_cpu and PRESENT and int8.is_available()):
        raise GloamError("gloam runs int8 only on an x86 CPU, with PyTorch's oneDNN. Leave out --precision.")
    if asked == "bfloat16" and on_cpu and not PRESENT:
        raise GloamError("This copy of gloam lacks its 'acceleration' folder. Leave out --precision.")
    return asked


def for_training(model: HTC) -> HTC:
    return twins.for_training(model) if PRESENT else model


def for_inference(model: HTC, precision: str = "float32") -> HTC:
    """Make it again once the weights have changed."""
    return twins.for_inference(model, precision) if PRESENT else model
