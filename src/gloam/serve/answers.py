"""What the server sends back. DeepStack's fields are those that its clients read."""

from collections.abc import Sequence

from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from gloam.data.classes import match_classes
from gloam.data.coco.names import COCO_NAMES
from gloam.detections import Detections

_FRIGATE_ROWS, _FRIGATE_SCORE = 20, 0.4


class Failure(BaseModel):
    success: bool = Field(False, description="Always false")
    error: str = Field(description="What is wrong, and the remedy")
    code: int = Field(description="The HTTP status again")


class Prediction(BaseModel):
    label: str = Field(description="In lower case, and as COCO names the class where it has it")
    confidence: float = Field(description="From 0 to 1")
    x_min: int
    y_min: int
    x_max: int
    y_max: int


class Predictions(BaseModel):
    success: bool = True
    predictions: list[Prediction] = Field(description="Best first, in the pixels of the upright picture")


class Record(BaseModel):
    name: str = Field(description="As the model names the class")
    label: int = Field(description="Its place among the model's classes, from 0")
    score: float = Field(description="From 0 to 1")
    x1: float
    y1: float
    x2: float
    y2: float


class Records(BaseModel):
    width: int
    height: int
    detections: list[Record] = Field(description="Best first, in the pixels of the upright picture")


class Health(BaseModel):
    status: str = "ok"
    requests: int = Field(description="How many pictures are under way or waiting")


def failure(error: HTTPException) -> JSONResponse:
    content = Failure(success=False, error=error.detail, code=error.status_code)
    return JSONResponse(content.model_dump(), error.status_code, error.headers)


def deepstack_labels(classes: Sequence[str]) -> list[str]:
    pairs = match_classes(classes, COCO_NAMES)
    return [
        COCO_NAMES[pairs[label]] if label in pairs else name.lower() for label, name in enumerate(classes)
    ]


def fit_for_frigate(found: Detections) -> Detections:
    """Frigate copies each confident prediction into a table, and its detector crashes if that overflows."""
    return found[:_FRIGATE_ROWS] if (found.scores >= _FRIGATE_SCORE).sum() > _FRIGATE_ROWS else found


def as_predictions(found: Detections, labels: Sequence[str]) -> Predictions:
    return Predictions(
        predictions=[
            Prediction(
                label=labels[record["label"]],
                confidence=record["score"],
                x_min=round(record["x1"]),
                y_min=round(record["y1"]),
                x_max=round(record["x2"]),
                y_max=round(record["y2"]),
            )
            for record in found.to_records()
        ]
    )


def as_records(found: Detections) -> Records:
    records = [Record(**record) for record in found.to_records()]
    return Records(width=found.width, height=found.height, detections=records)
