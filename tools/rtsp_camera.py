"""A stand-in for an IP camera: MediaMTX on loopback, fed with H.264 frames in real time."""

import itertools
import json
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

import av
import numpy as np

SERVER = "mediamtx"
USER, PASSWORD = "admin", "s3cret#!@x"


class RtspCamera:
    """`picture` makes frame n, from 1. The count runs on while the server is down, as a camera's would."""

    def __init__(self, folder: Path, picture: Callable[[int], np.ndarray], rate: int = 25) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._place = f"127.0.0.1:{probe.getsockname()[1]}"
        self.address = f"rtsp://{USER}:{PASSWORD}@{self._place}/yard"
        self._picture, self._rate, self._began = picture, rate, time.monotonic()
        self.sent = 0
        self._settings = folder / "mediamtx.yml"
        users = [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {"user": USER, "pass": PASSWORD, "permissions": [{"action": "read"}]},
        ]
        settings = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {"paths": {"yard": {}}}
        settings |= {"rtspAddress": self._place, "rtspTransports": ["tcp"], "authInternalUsers": users}
        self._settings.write_text(json.dumps(settings))

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        self._server = subprocess.Popen([SERVER, self._settings], stdout=subprocess.DEVNULL)
        sending = threading.Event()
        self._sender = threading.Thread(target=self._send, args=(sending,), daemon=True)
        self._sender.start()
        if not sending.wait(30):
            self.kill()
            raise RuntimeError(f"{SERVER} did not start.")

    def kill(self) -> None:
        self._server.kill()
        self._server.wait()
        self._sender.join()

    def _send(self, sending: threading.Event) -> None:
        while self._server.poll() is None:
            with (
                suppress(av.FFmpegError),
                av.open(
                    f"rtsp://{self._place}/yard", "w", "rtsp", container_options={"rtsp_transport": "tcp"}
                ) as output,
            ):
                options = {"g": "5", "preset": "ultrafast", "tune": "zerolatency", "threads": "1"}
                stream = output.add_stream("h264", self._rate, options)
                stream.cctx.height, stream.cctx.width = self._picture(1).shape[:2]
                for number in itertools.count(int((time.monotonic() - self._began) * self._rate) + 1):
                    time.sleep(max(0, self._began + number / self._rate - time.monotonic()))
                    frame = av.VideoFrame.from_ndarray(self._picture(number), format="rgb24")
                    frame.pts = number
                    output.mux(stream.encode(frame))
                    self.sent = number
                    sending.set()
            time.sleep(0.05)
