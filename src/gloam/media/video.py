"""Video files, read and written a frame at a time."""

import re
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gloam.media.orientation import orientation_of, upright_pixels
from gloam.support.errors import GloamError
from gloam.support.files import replacing

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer

VIDEO_SUFFIXES = frozenset(
    {
        ".mp4",
        ".m4v",
        ".mov",
        ".mkv",
        ".webm",
        ".avi",
        ".mpg",
        ".mpeg",
        ".mts",
        ".wmv",
        ".ts",
        ".m2ts",
        ".flv",
        ".3gp",
    }
)

_TICK = Fraction(1, 90_000)
_LONGEST_GAP = 3600  # seconds; MP4 cannot show a frame for 2**31 ticks, which is under seven hours
_USUAL_RATE = 25
_BT601 = 6  # the matrix that the conversion from RGB uses; untagged, players guess another for large frames


class VideoHeader(NamedTuple):
    width: int  # as stored
    height: int
    frames: int


class Frame(NamedTuple):
    number: int  # from 1
    seconds: float  # since the first frame
    period: float  # the usual time between two frames
    aspect: Fraction  # a pixel's width over its height
    pixels: Callable[[], np.ndarray]  # as `read_image` gives them; any thread may call it


def displayed(coded: VideoFrame, orientation: int) -> np.ndarray:
    pixels: np.ndarray
    if coded.format.components[0].bits > 8:
        pixels = coded.to_ndarray(format="rgb48le") / np.float32(257)
    else:
        pixels = coded.to_ndarray(format="rgb24")
    return np.ascontiguousarray(upright_pixels(pixels, orientation))


Frames = Generator[Frame]


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def check_stride(stride: int) -> None:
    if stride < 1:
        raise GloamError(f"A stride is a whole number from 1, not {stride}.")


def read_video_header(path: Path) -> VideoHeader:
    # Opening would otherwise decode a frame, which is nine tenths of the time.
    with _opened(path, skip_frame="all") as (container, stream):
        if (entries := stream.index_entries) and entries[-1].pos + entries[-1].size > path.stat().st_size:
            raise GloamError(f"{path} is cut short. Download or copy it again.")
        frames = stream.frames or sum(packet.size > 0 for packet in container.demux(stream))
        return VideoHeader(stream.width, stream.height, frames)


def read_frames(path: Path, stride: int = 1, past_damage: bool = False) -> Frames:
    """Frames 1, 1 + stride and so on, in the order in which they are shown.

    With `past_damage`, frames that cannot be decoded are skipped, and the error comes at the end.
    """
    from av import InvalidDataError

    with _opened(path) as (container, stream):
        period, aspect = (
            1 / float(stream.guessed_rate or _USUAL_RATE),
            Fraction(ratio.numerator, ratio.denominator)
            if (ratio := stream.sample_aspect_ratio)
            else Fraction(1),
        )
        start, seconds, number, damaged, turn = None, -period, 0, 0, 0
        for packet in container.demux(stream):
            try:
                decoded = packet.decode()
            except InvalidDataError:
                if not past_damage:
                    raise
                decoded, damaged = [], damaged + 1
            for coded in decoded:
                stamp = seconds + period if coded.time is None else coded.time
                start = stamp if start is None else start
                seconds = stamp - start if stamp - start > seconds else seconds + period
                turn = turn or _orientation(coded)
                if number % stride == 0:
                    yield Frame(
                        number + 1,
                        seconds,
                        period,
                        1 / aspect if turn >= 5 else aspect,
                        partial(displayed, coded, turn),
                    )
                number += 1
        if not number:
            raise GloamError(f"Cannot read {path} (it has no frames). Replace or remove the file.")
        # A cut-off file often just ends, with no error. A trimmed one lists frames that it does not show.
        short = number < stream.frames or not stream.frames
        if short and (start or 0) + seconds + max(2 * period, 0.2) < 0.98 * _stated_seconds(stream):
            raise GloamError(f"{path} breaks off after {number} frames. Copy it again.")
        if damaged:
            raise GloamError(f"{path} has {damaged} damaged frames, which were skipped. Copy it again.")


def _orientation(coded: VideoFrame) -> int:
    """From the display matrix itself, since its angle alone takes a mirroring for half a turn."""
    matrix = coded.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return 1
    (a, b, _), (c, d, _), _ = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3).tolist()
    # A stored pixel x, y is shown at ax + cy, bx + dy.
    return orientation_of(True, c < 0, b < 0) if abs(b) > abs(a) else orientation_of(False, a < 0, d < 0)


def _stated_seconds(stream: VideoStream) -> float:
    if tag := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):  # Matroska's
        return 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3])
    return (
        float(stream.duration * stream.time_base)
        if stream.frames and stream.duration and stream.time_base
        else 0
    )


@contextmanager
def _opened(path: Path, **options: str) -> Iterator[tuple[InputContainer, VideoStream]]:
    import av

    try:
        # Absolute, or FFmpeg would take a name with a colon for a protocol.
        with av.open(str(path.absolute()), options=options) as container:
            if not container.streams.video or container.streams.video[0].codec_context is None:
                raise GloamError(f"Cannot read {path} (it holds no video). Replace or remove the file.")
            yield container, container.streams.video[0]
    except av.FFmpegError as error:
        raise GloamError(f"Cannot read {path} ({error.strerror}). Replace or remove the file.") from error


class VideoWriter:
    """H.264 in MP4, in the pixel format that browsers play. Make one with `writing_video`."""

    def __init__(self, stream: VideoStream) -> None:
        self._stream = stream
        self._last_tick, self._seconds_cut = -1, 0.0

    def write(self, pixels: np.ndarray, seconds: float) -> None:
        import av

        height, width = pixels.shape[:2]
        even = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
        if self._last_tick < 0:
            self._stream.height, self._stream.width = even.shape[:2]
        frame = av.VideoFrame.from_ndarray(even, format="rgb24")
        self._seconds_cut = max(self._seconds_cut, seconds - self._last_tick * _TICK - _LONGEST_GAP)
        frame.pts = self._last_tick = max(round((seconds - self._seconds_cut) / _TICK), self._last_tick + 1)
        frame.time_base = _TICK
        self._stream.container.mux(self._stream.encode(frame))  # type: ignore[attr-defined]


@contextmanager
def writing_video(path: Path, period: float, aspect: Fraction) -> Iterator[VideoWriter]:
    """`period` is the usual time between two frames; each frame still keeps its own time."""
    import av

    with (
        replacing(path) as scratch,
        av.open(str(scratch.absolute()), "w", format="mp4", options={"movflags": "faststart"}) as container,
    ):
        rate = max(Fraction(1 / period).limit_denominator(1001), Fraction(1, _LONGEST_GAP))
        stream = container.add_stream("h264", rate, {"crf": "20", "preset": "veryfast"})
        stream.pix_fmt, stream.codec_context.time_base = "yuv420p", _TICK
        stream.codec_context.colorspace, stream.codec_context.sample_aspect_ratio = _BT601, aspect
        yield VideoWriter(stream)
        container.mux(stream.encode())
