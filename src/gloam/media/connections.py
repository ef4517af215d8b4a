"""One connection to a camera or an address. Its frames come as they arrive."""

import itertools
import ssl
import tempfile
import threading
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import cv2

from gloam.media.decoding import Display, Recording, period_of, video_stream
from gloam.media.frames import USUAL_PERIOD, Clock, Frame, Frames
from gloam.media.images import read_image
from gloam.media.kinds import is_moving
from gloam.media.video import is_video, read_frames
from gloam.support.addresses import connectable, is_webcam, public_name
from gloam.support.errors import GloamError
from gloam.support.files import replacing

if TYPE_CHECKING:
    from av import Packet, VideoStream
    from av.container import InputContainer

PATIENCE = 10  # seconds of silence after which a connection counts as dead
_SEGMENT_PATIENCE = 30  # HLS is rightly silent while its next segment is recorded
_MOST_BACKLOG, _MOST_BACKLOG_WITHOUT_KEY_FRAME = 1, 10  # seconds
_CATCHING_UP = 1.05  # HLS is played this much too fast, so that it stays at the newest segment
_LONGEST_STEP = 2  # seconds; a longer one is a break in the time stamps
_MOST_WEBCAMS = 100  # OpenCV takes the hundreds for the number of a driver
_ANIMATIONS = ("gif", "gif_pipe", "apng", "webp_anim")
_PICTURES = ("_pipe", "image2", *_ANIMATIONS)  # how the names of FFmpeg's formats end


class Connection(NamedTuple):
    frames: Frames  # numbered from 1, with gaps where some were not decoded
    finite: bool  # a file, which waits for its reader
    may_be_snapshot: bool = False  # so it is, if it ends after one frame


@contextmanager
def connected(source: str | int, white_level: float | None, leaving: threading.Event) -> Iterator[Connection]:
    """Failures are GloamErrors that name no secret, though their causes may."""
    import av

    name = public_name(source)
    if is_webcam(source):
        with _webcam(int(source)) as connection:
            yield connection
        return
    began, container = time.monotonic(), None
    # FFmpeg's messages quote the address, and are shown if the program has turned PyAV's log on.
    with av.logging.Capture() as messages, ExitStack() as stack:
        try:
            container = stack.enter_context(_opened(address := connectable(str(source))))
            kind, finite = container.format.name, _has_an_end(container)
            if finite and ("mp4" in kind or kind.endswith(_PICTURES)):
                stack.close()
                frames = _downloaded(address, white_level, leaving)
            elif finite:
                frames = Recording(container, name, past_damage=True).frames(white_level)
            else:
                frames = _newly_decoded(container, video_stream(container, name), white_level, leaving)
            stack.enter_context(closing(frames))
            yield Connection(_forgetting(messages, frames), finite, kind.endswith(_PICTURES))
        except av.FFmpegError as error:
            # When its time to connect runs out, FFmpeg's RTSP client reports invalid data.
            silent = isinstance(error, av.ExitError) or (
                container is None and time.monotonic() - began >= PATIENCE
            )
            raise unreachable(name, "no answer" if silent else error.strerror) from None


def unreachable(name: str, reason: object) -> GloamError:
    secure = name.startswith(("https", "rtsps"))
    remedy = (
        "the address, the login, the network and the certificate"
        if secure
        else "the address, the login and the network"
    )
    return GloamError(f"Cannot read {name} ({reason}). Check {remedy}.")


def _forgetting[Item](messages: list[tuple[int, str, str]], items: Iterator[Item]) -> Generator[Item]:
    for item in items:
        messages.clear()
        yield item


def _opened(address: str, kind: str | None = None) -> InputContainer:
    import av

    options = {
        "rtsp_flags": "prefer_tcp",  # UDP loses packets, which smears frames
        "allowed_media_types": "video",
        "timeout": str(PATIENCE * 10**6),
        "analyzeduration": str(10**6),
        "live_start_index": "-2",
        "pattern_type": "none",  # or a password's %40d would number a sequence of pictures
        "reconnect": "1",  # a server may hang up on a file that is read slowly
        "reconnect_delay_max": "1",
        # So that no playlist leads to a file on this computer.
        "protocol_whitelist": "crypto,data,http,httpproxy,https,rtp,srtp,tcp,tls,udp",
    }
    if authorities := ssl.get_default_verify_paths().cafile:
        options["ca_file"] = authorities
    silence = PATIENCE if address.startswith("rtsp") else _SEGMENT_PATIENCE  # HTTP's socket times out sooner
    return av.open(address, "r", kind, options, timeout=(PATIENCE, silence))


def _has_an_end(container: InputContainer) -> bool:
    kind = container.format.name
    if kind == "mpjpeg":  # some cameras state a vast length
        return False
    # An endless MP4 states its first fragment's duration, but no number of frames.
    stated = any(stream.frames for stream in container.streams.video) if "mp4" in kind else container.duration
    return bool(stated) or (kind not in ("hls", "dash") and (container.size or 0) > 0) or kind in _ANIMATIONS


def _downloaded(address: str, white_level: float | None, leaving: threading.Event) -> Frames:
    """An MP4 file's index may come last, where a plain server cannot go back. Pictures are Pillow's."""
    name = public_name(address)
    named = Path(name.partition("?")[0])
    with tempfile.TemporaryDirectory(prefix="gloam-") as folder:
        file = Path(folder, f"download{named.suffix if is_video(named) else ''}")
        with _opened(address, "data") as content, replacing(file) as scratch, scratch.open("wb") as copy:
            for packet in content.demux():
                if leaving.is_set():
                    return
                copy.write(packet)
        try:
            if is_moving(file):
                yield from read_frames(file, past_damage=True, white_level=white_level)
            else:
                yield Frame(1, 0, USUAL_PERIOD, read_image(file, white_level=white_level).view)
        except GloamError as error:
            raise GloamError(str(error).replace(str(file), name)) from None


def _newly_decoded(
    container: InputContainer, stream: VideoStream, white_level: float | None, leaving: threading.Event
) -> Frames:
    from av import FFmpegError

    display, clock, period = Display(stream, white_level), Clock(), period_of(stream)
    # A run of JPEG files has no times, and FFmpeg makes up 25 a second.
    timed = not container.format.name.endswith(("jpeg", "_pipe"))
    number = last = 0
    with closing(_Backlog(container, stream, leaving)) as backlog:
        for packet, arrival, skipped in backlog:
            number += skipped
            try:
                decoded = packet.decode()
            except FFmpegError:  # usual before the first key frame
                number += bool(number)
                continue
            for coded in decoded:
                number += 1
                seconds = clock.seconds(coded.time if timed else arrival, (number - (last or 1)) * period)
                if seconds > 1 and not timed:  # the first few come at once
                    period = seconds / (number - 1)
                last = number
                yield Frame(number, seconds, period, display.pixels(coded))


class _Backlog:
    """Packets, received in a thread of their own.

    A decoder that cannot keep up would otherwise leave them to age in the network's buffers.
    """

    def __init__(self, container: InputContainer, stream: VideoStream, leaving: threading.Event) -> None:
        self._packets: deque[tuple[Packet[VideoStream], float]] = deque()
        self._changed, self._leaving = threading.Condition(), leaving
        self._skipped, self._ended = 0, False
        self._receiver = threading.Thread(target=self._receive, args=(container, stream), daemon=True)
        self._receiver.start()

    def __iter__(self) -> Iterator[tuple[Packet[VideoStream], float, int]]:
        """Each with when it arrived, and how many were skipped before it."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._packets or self._ended)
                if not self._packets:
                    return
                (packet, arrival), skipped, self._skipped = self._packets.popleft(), self._skipped, 0
            yield packet, arrival, skipped

    def close(self) -> None:
        self._ended = True
        self._receiver.join()  # before the container is closed under it

    def _receive(self, container: InputContainer, stream: VideoStream) -> None:
        import av

        packets = container.demux(stream)
        if container.format.name in ("hls", "dash"):
            packets = _paced(packets, self._leaving)
        try:
            with av.logging.Capture() as messages, suppress(av.FFmpegError):
                for packet in _forgetting(messages, packets):
                    if self._ended or self._leaving.is_set():
                        break
                    self._add(packet)
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify()

    def _add(self, packet: Packet[VideoStream]) -> None:
        now, most = time.monotonic(), _MOST_BACKLOG if packet.is_keyframe else _MOST_BACKLOG_WITHOUT_KEY_FRAME
        with self._changed:
            if self._packets and now - self._packets[0][1] > most:
                self._skipped += len(self._packets)
                self._packets.clear()
            self._packets.append((packet, now))
            self._changed.notify()


def _paced(packets: Iterator[Packet[VideoStream]], leaving: threading.Event) -> Iterator[Packet[VideoStream]]:
    """Segments arrive whole. Unpaced, all but the last frame of each would be dropped."""
    due, last = time.monotonic(), None
    for packet in packets:
        if packet.dts is not None:
            stamp = float(packet.dts * packet.time_base)
            step, last = 0 if last is None else min(max(stamp - last, 0), _LONGEST_STEP), stamp
            due = max(due + step / _CATCHING_UP, time.monotonic() - _MOST_BACKLOG / 2)
            leaving.wait(due - time.monotonic())
        yield packet


@contextmanager
def _webcam(number: int) -> Iterator[Connection]:
    """Through OpenCV, which numbers cameras alike on every system."""

    def frames() -> Frames:
        clock, rate = Clock(), camera.get(cv2.CAP_PROP_FPS)
        for count in itertools.count(1):
            read, pixels = camera.read()
            if not read:
                return
            seconds, period = clock.seconds(time.monotonic(), 0), 1 / rate if rate > 0 else USUAL_PERIOD
            yield Frame(count, seconds, period, partial(cv2.cvtColor, pixels, cv2.COLOR_BGR2RGB))

    camera = cv2.VideoCapture()
    try:
        if not (0 <= number < _MOST_WEBCAMS and camera.open(number)):
            raise GloamError(
                f"Cannot open webcam {number}. Check that it is plugged in and free; the first is 0."
            )
        yield Connection(frames(), finite=False)
    finally:
        camera.release()
