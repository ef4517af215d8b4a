"""Names and values that several layers share, free of heavy imports."""

from typing import Literal

DEFAULT_MODEL = "default"  # stands for the packaged model wherever a path would
SCORE = 0.3

DETECTIONS_NAME = "detections.json"
METRICS_NAME = "metrics.json"
PICTURES_NAME = "pictures"

# auto keeps the given masks and asks SAM for the rest; sam and box replace them all.
MaskSource = Literal["auto", "sam", "box", "none"]
