"""The server's endpoints."""

from functools import partial
from importlib.metadata import version
from typing import Annotated, Any

import fastapi
import jinja2
from fastapi import Depends, FastAPI, File, Form, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.exceptions import HTTPException

from gloam.detections import Detections
from gloam.pipeline.flow import Picture, Request
from gloam.serve import answers
from gloam.serve.guards import MOST_BYTES, Guard, check_key
from gloam.serve.sharing import MOST_REQUESTS, Queue
from gloam.serve.uploads import MOST_PIXELS, read_upload
from gloam.support.console import log
from gloam.support.errors import GloamError

Upload = Annotated[UploadFile, File(description="A JPEG, PNG, WebP, BMP or TIFF file")]
Score = Annotated[float | None, Form(ge=0, le=1, description="From 0 to 1, in place of the server's --score")]
Key = Annotated[str | None, Form(description="The server's --key, unless it is sent as a bearer token")]
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]

_FAILURES: dict[Any, dict[str, Any]] = {
    status: {"model": answers.Failure, "description": description}
    for status, description in {
        400: "A field is missing or wrong, or the picture is damaged",
        401: "The key is wrong or missing",
        413: f"Over {MOST_BYTES // 10**6} MB, or {MOST_PIXELS // 10**6} million pixels",
        503: f"{MOST_REQUESTS} pictures are already under way or waiting",
        "default": "Any other failure",
    }.items()
}


def make_app(queue: Queue, score: float, key: str | None) -> FastAPI:
    app = FastAPI(
        title="gloam",
        version=version("gloam"),
        summary="Finds objects in dark, hazy and bad-weather pictures.",
        docs=None,  # FastAPI's own pages load their scripts from the internet
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        form_limits={"max_files": 4, "max_fields": 32, "max_part_size": 2**16},
        exception_handlers=dict.fromkeys(
            (HTTPException, RequestValidationError, GloamError, Exception), _failed
        ),
    )
    app.add_middleware(Guard, has_key=bool(key))
    labels = answers.deepstack_labels(queue.detector.classes)

    async def authorised(bearer: Bearer, api_key: Key = None) -> None:
        check_key(key, api_key or (bearer.credentials if bearer else None))

    async def found_in(call: fastapi.Request, image: UploadFile, least: float | None) -> Detections:
        request = Request(score if least is None else least)
        found = await queue.detect(Picture(partial(read_upload, image.file)), request, call.is_disconnected)
        return found if least is None else found[found.scores > least]  # whatever --thresholds allows

    post = partial(app.post, dependencies=[Depends(authorised)], responses=_FAILURES)

    @post("/v1/vision/detection")
    async def deepstack_detection(
        call: fastapi.Request, image: Upload, min_confidence: Score = None
    ) -> answers.Predictions:
        """DeepStack's object detection, which Frigate and Home Assistant call."""
        found = await found_in(call, image, min_confidence)
        # Frigate is known by sending no min_confidence.
        return answers.as_predictions(
            answers.fit_for_frigate(found) if min_confidence is None else found, labels
        )

    @post("/v1/detect")
    async def detect(call: fastapi.Request, image: Upload, score: Score = None) -> answers.Records:
        """The objects in a picture, as gloam's own records."""
        return answers.as_records(await found_in(call, image, score))

    @app.get("/health")
    async def health() -> answers.Health:
        """Answers once the model is loaded, however busy it is. It needs no key."""
        return answers.Health(requests=queue.length)

    @app.get("/", include_in_schema=False)
    @app.get("/docs", include_in_schema=False)
    async def docs() -> HTMLResponse:
        templates = jinja2.Environment(loader=jinja2.PackageLoader("gloam.serve"), autoescape=True)
        return HTMLResponse(templates.get_template("docs.html").render(app.openapi()))

    return app


async def _failed(_: fastapi.Request, error: Exception) -> JSONResponse:
    """Every failure takes DeepStack's form: Frigate reads each answer as JSON, whatever its status."""
    match error:
        case HTTPException():
            return answers.failure(error)
        case RequestValidationError():  # without the values, one of which may be the key
            faults = "; ".join(f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())
            text = f"{faults}. Post a multipart form with the picture as the file 'image'."
            return answers.failure(HTTPException(400, text))
        case GloamError():
            log.error("%s", error)
            return answers.failure(HTTPException(500, str(error)))
    closing = {"Connection": "close"}  # as uvicorn does once it has logged the error
    return answers.failure(HTTPException(500, "The detector failed. The server's log says why.", closing))
