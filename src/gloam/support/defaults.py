"""Names and values that several layers share, free of heavy imports."""

from numbers import Integral
from typing import Literal, get_args

from gloam.support.errors import GloamError

DEFAULT_MODEL = "default"
START_MODEL, NO_START = "coco", "none"  # as --init
SCORE = 0.3
LEAST_SIZE, MOST_SIZE = 32, 2048  # of --size
LEAST_TILE = 64

MODEL_NAME, XML_NAME = "model.safetensors", "model.xml"
HEADER_KEY = "gloam"  # in the metadata of a model file or an export
DETECTIONS_NAME = "detections.json"
CSV_NAME = "detections.csv"
LABELS_NAME = "labels"
METRICS_NAME = "metrics.json"
REPORT_NAME = "report.html"
PICTURES_NAME = "pictures"
RUN_LOG_NAME, CURVES_NAME = "train.log", "curves.png"
STRESS_NAME, STRESS_CHART_NAME = "stress.json", "stress.png"

Tile = bool | int | None  # off, on, a side in pixels, or as the model was trained

Precision = Literal["auto", "float32", "bfloat16", "int8"]
PRECISIONS = get_args(Precision)

# auto keeps the given masks and asks SAM for the rest; sam and box replace them all.
MaskSource = Literal["auto", "sam", "box", "none"]


def check_size(size: object) -> None:
    if not (isinstance(size, Integral) and LEAST_SIZE <= int(size) <= MOST_SIZE):
        raise GloamError(
            f"--size is a picture's short side, from {LEAST_SIZE} to {MOST_SIZE} px, not {size!r}. For "
            "small objects in large pictures, use --tile."
        )
