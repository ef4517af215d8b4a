"""A local page on which to try models."""

import os
import time
from collections.abc import Callable

from gloam.app.shelf import Shelf
from gloam.support.extras import library
from gloam.support.interrupts import deferred_interrupt


def serve(shelf: Shelf, port: int | None, announce: Callable[[str], object]) -> None:
    """Listens on 127.0.0.1 alone, until Ctrl-C. Uploads and results are then deleted."""
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
    library("gradio")
    from gloam.app.server import listening

    with deferred_interrupt() as stop, listening(shelf, port) as address:
        announce(address)
        while not stop():
            time.sleep(0.2)
        stop.forget_ctrl_c()  # which is how the app is ended
