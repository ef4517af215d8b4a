"""The one door to `acceleration`. Where that folder is missing, each model runs as it is."""

from importlib.util import find_spec

from gloam.model.htc import HTC

PRESENT = bool((_folder := find_spec("gloam.acceleration")) and _folder.origin)

if PRESENT:
    from gloam.acceleration import twins
    from gloam.acceleration.replays import Replays as Replays


def for_training(model: HTC) -> HTC:
    return twins.for_training(model) if PRESENT else model


def for_inference(model: HTC, precision: str = "float32") -> HTC:
    """Make it again once the weights have changed."""
    return twins.for_inference(model, precision) if PRESENT else model
