"""What the page's script calls. An upload is known by a random key, which only its own tab holds.

Gradio's own uploads are stored by their content, so that two tabs would share one file.
"""

from pathlib import Path
from typing import Annotated
from uuid import UUID

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.staticfiles import StaticFiles
from starlette.requests import ClientDisconnect

from gloam.app.shelf import Shelf
from gloam.app.upload import MOST_BYTES, Upload
from gloam.app.view import FILES_ROUTE, View, view_of


def routes(shelf: Shelf, uploads: dict[str, Upload], folder: Path) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.mount(FILES_ROUTE, StaticFiles(directory=folder))

    async def known(key: UUID) -> Upload:
        if not (upload := uploads.get(str(key))):
            raise HTTPException(404, "The app was restarted, and no longer has this file. Reload the page.")
        return upload

    type Known = Annotated[Upload, Depends(known)]

    @app.put("/uploads/{key}")
    async def receive(key: UUID, name: str, request: Request) -> None:
        if not 0 <= int(request.headers.get("content-length", -1)) <= MOST_BYTES:
            raise HTTPException(413, f"An upload states its length, of at most {MOST_BYTES:,} bytes.")
        if str(key) in uploads:
            raise HTTPException(409, "Each upload takes a new key.")
        try:
            upload = uploads[str(key)] = Upload(folder / str(key), name, shelf)
            with upload.file.open("wb") as file:
                async for chunk in request.stream():
                    file.write(chunk)
        except ClientDisconnect:
            await remove(key)
        except OSError as error:
            await remove(key)
            raise HTTPException(507, f"Cannot store {name} in {folder} ({error.strerror}).") from error

    @app.delete("/uploads/{key}")
    async def remove(key: UUID) -> None:
        if upload := uploads.pop(str(key), None):
            upload.remove()

    @app.get("/uploads/{key}", response_model=None)
    def show(upload: Known) -> View:
        return view_of(upload)

    @app.post("/uploads/{key}/stop")
    def stop(upload: Known) -> None:
        upload.stop()

    @app.post("/uploads/{key}/go-on")
    def go_on(upload: Known) -> None:
        upload.go_on()

    return app
