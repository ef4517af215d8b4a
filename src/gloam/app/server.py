"""The app's life: a port on the loopback, and a scratch folder that goes with it."""

import os
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import gradio
import uvicorn

from gloam.app.guard import guarded
from gloam.app.page import THEME, page
from gloam.app.routes import routes
from gloam.app.shelf import Shelf
from gloam.app.upload import Upload
from gloam.app.view import ASSETS
from gloam.serve.server import address_of, listen
from gloam.support.errors import GloamError

_HOST = "127.0.0.1"
_USUAL_PORTS = range(7860, 7960)
_PATIENCE = 10  # seconds for a frame to end; a model's download is not waited for


@contextmanager
def listening(shelf: Shelf, port: int | None) -> Iterator[str]:
    """Gives the address. It mounts Gradio, whose own launch would call itself through the user's proxy."""
    uploads: dict[str, Upload] = {}
    with _bound(port) as listener, tempfile.TemporaryDirectory(prefix="gloam-") as scratch:
        os.environ["GRADIO_TEMP_DIR"] = os.path.join(scratch, "gradio")
        (folder := Path(scratch, "uploads")).mkdir()
        app = gradio.mount_gradio_app(
            routes(shelf, uploads, folder),
            page(shelf, uploads),
            "/",
            server_name=_HOST,
            run_history=False,
            ssr_mode=False,
            mcp_server=False,
            enable_monitoring=False,
            max_file_size=1,  # uploads take another way
            footer_links=[],
            theme=THEME,
            css_paths=ASSETS / "page.css",
            favicon_path=str(ASSETS / "icon.svg"),
        )
        config = uvicorn.Config(guarded(app), log_level="warning", ws="none", timeout_graceful_shutdown=2)
        server = uvicorn.Server(config)
        (thread := threading.Thread(target=server.run, args=[[listener]], daemon=True)).start()
        try:
            yield address_of(listener)
        finally:
            server.should_exit = True
            thread.join()
            for removal in [upload.remove() for upload in uploads.values()]:
                removal.join(_PATIENCE)


def _bound(port: int | None) -> socket.socket:
    for number in _USUAL_PORTS if port is None else [port]:
        with suppress(GloamError):
            return listen(_HOST, number, None)
    raise GloamError(f"Cannot listen on port {port or _USUAL_PORTS[0]}. Choose another --port.")
