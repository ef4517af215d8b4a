"""Memory over a long RTSP stream whose server is killed now and then. No model is run.

python -m tools.live_memory [MINUTES]
"""

import multiprocessing
import sys
import tempfile
import threading
import time
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import psutil

from gloam.media.live import LiveSource
from tools.rtsp_camera import RtspCamera

_OUTAGE_EVERY, _SECONDS_A_FRAME = 150, 0.1  # the reader is slower than the camera, as a model would be
_MOST_GROWTH = 5  # MiB


def _serve(pipe: Connection) -> None:
    """In a process of its own, so that its memory is not counted."""
    scene = np.random.default_rng(0).integers(0, 256, (96, 128, 3), np.uint8)
    with (
        tempfile.TemporaryDirectory() as folder,
        RtspCamera(Path(folder), lambda number: np.roll(scene, number, axis=1)) as camera,
    ):
        pipe.send(camera.address)
        while not pipe.poll(_OUTAGE_EVERY):
            camera.kill()
            time.sleep(2)
            camera.start()


def main(minutes: int) -> int:
    ours, theirs = multiprocessing.Pipe()
    server = multiprocessing.Process(target=_serve, args=(theirs,))
    server.start()
    sizes = []
    print("minute\tMiB\tthreads\tfiles\tframes\tdropped\treconnections")
    try:
        with LiveSource(ours.recv()) as source:
            process, began = psutil.Process(), time.monotonic()
            for count, frame in enumerate(source.frames(lambda: len(sizes) >= minutes), 1):
                frame.pixels()
                time.sleep(_SECONDS_A_FRAME)
                if time.monotonic() - began > 60 * (len(sizes) + 1):
                    sizes.append(process.memory_info().rss / 2**20)
                    held = f"{sizes[-1]:.1f}", threading.active_count(), process.num_fds()
                    print(
                        len(sizes), *held, count, source.dropped, source.reconnections, sep="\t", flush=True
                    )
    finally:
        ours.send("stop")
        server.join()
    print(f"Growth after the first minute: {(growth := max(sizes) - sizes[0]):.1f} MiB")
    return growth > _MOST_GROWTH


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 20))
