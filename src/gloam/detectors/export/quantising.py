"""8-bit weights and activations for an OpenVINO model, calibrated by NNCF."""

import contextlib
import logging
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from gloam.data.formats import open_dataset
from gloam.data.pixels import loaders
from gloam.detectors.batching import resize
from gloam.model.config import ModelConfig
from gloam.support.console import log
from gloam.support.errors import GloamError
from gloam.support.extras import library
from gloam.support.files import PathLike

_CALIBRATION_IMAGES = 64
_PRODUCTS = ("Convolution", "GroupConvolution", "MatMul")
# Smaller layers cost next to nothing, and they include those that read dark pixels or predict a box.
_LEAST_WEIGHTS = 32_768


def calibration_pictures(data: PathLike, config: ModelConfig) -> list[np.ndarray]:
    """Spread over the train split, so that a later score on val or test stays honest."""
    dataset = open_dataset(data)
    samples = (dataset.split("train") if "train" in dataset.splits else dataset).samples
    if not samples:
        raise GloamError(f"{data} has no images to calibrate with. Give --int8 other data.")
    chosen = samples[:: max(1, len(samples) // _CALIBRATION_IMAGES)][:_CALIBRATION_IMAGES]
    return [resize(load(), config) for load in loaders(chosen)]


def quantised(model: Any, pictures: Sequence[np.ndarray], transformer: bool) -> Any:
    nncf = library("nncf")
    nncf.set_log_level(logging.ERROR)
    log.info("Calibrating on %d images", len(pictures))
    # Only the large products: box coordinates and scores do not survive 256 levels.
    exact = [node.get_friendly_name() for node in model.get_ops() if _stays_exact(node)]
    with contextlib.redirect_stdout(sys.stderr):  # its progress bars
        return nncf.quantize(
            model,
            nncf.Dataset(pictures, np.float32),
            preset=nncf.QuantizationPreset.MIXED,
            model_type=nncf.ModelType.TRANSFORMER if transformer else None,
            subset_size=len(pictures),
            ignored_scope=nncf.Scope(names=exact, validate=False),
        )


def _stays_exact(node: Any) -> bool:
    if node.get_type_name() not in _PRODUCTS:
        return node.get_type_name() != "Constant"
    weights = node.get_input_partial_shape(1)
    return weights.is_static and math.prod(weights.to_shape()) < _LEAST_WEIGHTS
