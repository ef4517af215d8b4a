"""An ONNX file that Ultralytics exported, run as Ultralytics' `predict` runs it."""

import ast
import copy
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from gloam.detections import Detections
from gloam.detectors.foreign.common import cause, detections, limits_for, scaled_size
from gloam.detectors.overlaps import survivors
from gloam.detectors.protocol import Fitted, Traits
from gloam.support.errors import GloamError
from gloam.support.extras import library
from gloam.support.files import sha256, short_path

_WITH_BOXES = ("detect", "segment", "pose")  # of Ultralytics' tasks
_OTHER_TASKS = {"classify": "a classifier", "obb": "a model of rotated boxes"}
_GREY = 114
_NMS_IOU, _MOST_DETECTIONS = 0.7, 300
_USUAL_BYTES, _USUAL_PIXELS = 80e6, 640 * 640  # YOLO26m's, which costs about as much as the default model


def onnx_metadata(file: Path) -> Mapping[str, str]:
    return _session(file, optimised=False).get_modelmeta().custom_metadata_map


class YoloFinder:
    def __init__(self, file: Path, metadata: Mapping[str, str]) -> None:
        _check_kind(file, metadata)
        self._file, self._session = file, _session(file)
        self._short_side: int | None = None
        try:
            names, arguments = (
                ast.literal_eval(metadata["names"]),
                ast.literal_eval(metadata.get("args", "{}")),
            )
            given = [str(names[label]) for label in range(len(names))]
            (self._input,) = self._session.get_inputs()
            self._batch, self._channels, *sides = self._input.shape
            self._dynamic = not all(isinstance(side, int) for side in sides)
            height, width = ast.literal_eval(metadata["imgsz"]) if self._dynamic else sides
            self._limits, self._stride = (int(height), int(width)), int(metadata["stride"])
            self._listed = bool(
                metadata.get("end2end") == "True"
                or arguments.get("nms")
                or self._session.get_outputs()[0].shape[-1] == 6  # YOLOv10's files do not say
            )
            if not given or min(*self._limits, self._stride) < 1 or self._channels not in (1, 3):
                raise ValueError("it takes neither colour nor grey pictures, or has no classes")
        except (KeyError, IndexError, ValueError, TypeError, AttributeError, SyntaxError) as error:
            raise GloamError(
                f"Cannot read the classes and input size of {file} ({cause(error)}). Export it again."
            ) from error
        classes = tuple(dict.fromkeys(given))
        self._places = np.array([classes.index(name) for name in given])
        self.traits = Traits(
            name=short_path(file),
            classes=classes,
            size=min(self._limits),
            precision=_precision(arguments, self._input.type),
            effort=max(file.stat().st_size / _USUAL_BYTES * height * width / _USUAL_PIXELS, 0.25),
        )

    def fit(self, pixels: np.ndarray) -> Fitted:
        limits = limits_for(pixels, self._short_side) if self._short_side else self._limits
        return Fitted(cv2.resize(pixels, scaled_size(pixels, limits)), pixels.shape[1], pixels.shape[0])

    def find(self, pictures: Sequence[Fitted], score: float, masks: bool) -> list[Detections]:
        return [self._find(picture, score) for picture in pictures]

    def at_size(self, size: int) -> YoloFinder:
        if not self._dynamic:
            if size == self.traits.size:
                return self
            height, width = self._limits
            raise GloamError(
                f"{self._file} works at {width}x{height} px alone. Leave out --size, or export it again with "
                "dynamic=True."
            )
        other = copy.copy(self)
        effort = self.traits.effort * (size / self.traits.size) ** 2
        other._short_side, other.traits = size, replace(self.traits, size=size, effort=effort)
        return other

    def digest(self) -> str:
        return sha256(self._file)[:12] + f" at {self._short_side} px" * bool(self._short_side)

    def _find(self, picture: Fitted, score: float) -> Detections:
        batch, left, top = self._letterbox(picture.pixels)
        try:
            output = self._session.run(None, {self._input.name: batch})[0][0].astype(np.float32)
            if not np.isfinite(output).all():
                raise ValueError("its output is not finite")
            boxes, scores, labels = (
                self._listed_rows(output) if self._listed else self._best_of(output, score)
            )
        except Exception as error:  # the runtime has a family of errors of its own
            remedy = "Use a larger --size" if self._short_side else "Export it again"
            raise GloamError(f"Cannot detect with {self._file} ({cause(error)}). {remedy}.") from error
        return detections(boxes - [left, top] * 2, scores, labels, self.traits.classes, picture, score)

    def _letterbox(self, pixels: np.ndarray) -> tuple[np.ndarray, int, int]:
        """(B, C, H, W) from 0 to 1 with the picture in the middle, and its left and top there."""
        height, width = pixels.shape[:2]
        down, across = self._limits[0] - height, self._limits[1] - width
        if self._dynamic:
            down, across = -height % self._stride, -width % self._stride
        if self._channels == 1:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)[..., None]
        copies = self._batch if isinstance(self._batch, int) else 1
        batch = np.full((copies, self._channels, height + down, width + across), _GREY, np.float32)
        left, top = across // 2, down // 2
        batch[0, :, top : top + height, left : left + width] = pixels.transpose(2, 0, 1)
        batch /= 255
        return batch.astype(np.float16) if "float16" in self._input.type else batch, left, top

    def _listed_rows(self, output: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From (N, 6 or more): corners, score and label, with no duplicates left."""
        return output[:, :4], output[:, 4], self._places[output[:, 5].astype(int)]

    def _best_of(self, output: np.ndarray, score: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """From (4 + classes or more, anchors): centre, size, and a score for each class."""
        likelihoods = output[4 : 4 + len(self._places)]
        scores = likelihoods.max(0)
        order = np.flatnonzero(scores > score)
        order = order[np.argsort(-scores[order], kind="stable")]
        centres, halves = output[:2, order].T, output[2:4, order].T / 2
        boxes = np.hstack([centres - halves, centres + halves])
        labels = self._places[likelihoods[:, order].argmax(0)]
        kept = survivors(boxes, _NMS_IOU, labels, _MOST_DETECTIONS)
        return boxes[kept], scores[order][kept], labels[kept]


def _check_kind(file: Path, metadata: Mapping[str, str]) -> None:
    if "task" not in metadata or "names" not in metadata:
        raise GloamError(
            f"{file} is not from 'gloam export', nor a detector that Ultralytics exported. To run another "
            "kind, wrap it in a function and give that to gloam.load."
        )
    if (task := metadata["task"]) not in _WITH_BOXES:
        kind = _OTHER_TASKS.get(task, f"a model for the task {task[:30]!r}")
        raise GloamError(f"{file} is {kind}, not a detector of upright boxes. Export one such as yolo26n.pt.")
    if re.search(r"rt-?detr", metadata.get("head") or metadata.get("description", ""), re.IGNORECASE):
        raise GloamError(
            f"{file} is an RT-DETR, and gloam runs only Ultralytics' YOLO files. Wrap it in a function and "
            "give that to gloam.load."
        )


def _precision(arguments: Mapping[str, Any], input_type: str) -> str:
    if arguments.get("int8") or arguments.get("quantize") == 8:
        return "int8"
    half = arguments.get("half") or arguments.get("quantize") == 16 or "float16" in input_type
    return "float16" if half else "float32"


def _session(file: Path, optimised: bool = True) -> Any:
    runtime = library("onnxruntime")
    options = runtime.SessionOptions()
    threads = os.environ.get("OMP_NUM_THREADS", "")  # which limits gloam's own models too
    options.intra_op_num_threads = int(threads) if threads.isdecimal() else 0
    options.log_severity_level = 4
    if not optimised:
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.disable_prepacking", "1")
    try:
        return runtime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise GloamError(
            f"{file} is not from 'gloam export' or Ultralytics, or is damaged. Copy it again, or export the "
            "model again."
        ) from error
