"""Listening, and stopping without losing a request."""

import os
import socket
import warnings
from collections.abc import Callable

import numpy as np
import uvicorn
from PIL import Image

from gloam.pipeline.detector import Detector
from gloam.pipeline.flow import Picture, Request
from gloam.serve.guards import is_loopback
from gloam.serve.routes import make_app
from gloam.serve.sharing import Queue
from gloam.support.errors import GloamError
from gloam.support.interrupts import STOPS, orderly_termination

_MOST_CONNECTIONS = 256  # each may hold an upload in a scratch file
_IDLE_SECONDS = 75


def listen(host: str, port: int, key: str | None) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise GloamError(f"--host {host} is no address. Use one such as 127.0.0.1 or 0.0.0.0.") from error
    family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    if not key and not is_loopback(str(address[0])):
        raise GloamError(
            f"Other computers could reach --host {host}. Give --key or set GLOAM_KEY, and put that key in "
            "each client."
        )
    try:
        listener = socket.create_server(address[:2], family=family)
    except OSError as error:
        raise GloamError(
            f"Cannot listen on {host}, port {port} ({os.strerror(error.errno or 0)}). Choose another --port "
            "or --host."
        ) from error
    # Or an answer's body would wait up to 40 ms for its header to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def make_server(detector: Detector, score: float, key: str | None) -> uvicorn.Server:
    queue = Queue(detector)
    # The first picture is the slowest, and a recorder would not wait for it.
    queue.run(Picture(lambda: np.zeros((320, 320, 3), np.uint8)), Request(score))
    config = uvicorn.Config(
        make_app(queue, score, key),
        log_level="warning",
        access_log=False,  # a client may put its key in the URL
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        limit_concurrency=_MOST_CONNECTIONS,
        timeout_keep_alive=_IDLE_SECONDS,
    )
    return uvicorn.Server(config)


def serve(
    detector: Detector,
    listener: socket.socket,
    score: float,
    key: str | None,
    announce: Callable[[str], object],
) -> None:
    """Until Ctrl-C or SIGTERM, after which the requests under way are still answered."""
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # such a picture is refused
    server = make_server(detector, score, key)
    try:
        with orderly_termination():
            announce(address_of(listener))
            server.run([listener])
    except STOPS:  # uvicorn raises the signal again once it has stopped
        if not server.should_exit:
            raise
