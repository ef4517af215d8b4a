"""Video files, read and written a frame at a time."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gloam.media.animations import count_pages, read_pages
from gloam.media.decoding import Recording, deep_values, hides_its_depth, video_stream
from gloam.media.frames import Frames
from gloam.media.images import is_image
from gloam.media.levels import check_white_level, shared_white_level
from gloam.support.errors import GloamError
from gloam.support.files import replacing

if TYPE_CHECKING:
    from av import VideoStream
    from av.container import InputContainer

_CONTAINERS = """.3g2 .3gp .asf .avi .divx .dv .f4v .flv .ivf .lrv .m2p .m2t .m2ts .m4v .mj2 .mkv .mov .mp4
    .mpe .mpeg .mpg .mts .mxf .nut .ogv .qt .rm .rmvb .tod .ts .vob .vro .webm .wmv .wtv .y4m"""
_CAMERA_STREAMS = ".264 .265 .avc .dav .h263 .h264 .h265 .hevc .m1v .m2v .mjp .mjpeg .mjpg .mpv .obu"
VIDEO_SUFFIXES = frozenset(f"{_CONTAINERS} {_CAMERA_STREAMS}".split())

_TICK = Fraction(1, 90_000)
_LONGEST_GAP = 3600  # seconds; MP4 cannot show a frame for 2**31 ticks, which is under seven hours
_SURE = 50  # of 100: FFmpeg gives up to this score to a file for its suffix alone
_STILLS, _TEXT_ART = ("_pipe", "image2"), ("adf", "bin", "idf", "tty")  # names of FFmpeg's formats
_MOST_IN_A_PHOTO = 4  # JPEG pictures, with its preview, depth and gain map
_BT601 = 6  # the matrix that the conversion from RGB uses; untagged, players guess another for large frames


class VideoHeader(NamedTuple):
    width: int  # as stored
    height: int
    frames: int


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def holds_video(path: Path) -> bool:
    """For a file whose name does not say."""
    with suppress(GloamError), _opened(path) as container:
        kind = container.format.name
        moves = not kind.endswith(_STILLS) and kind not in _TEXT_ART
        sure = container.probe_score > _SURE or kind in ("mpeg", "mpegts")  # which score low when short
        return sure and moves and video_stream(container, path).cctx.width > 0
    return False


def looks_like_still(path: Path) -> bool:
    """FFmpeg knows the signatures of more formats than Pillow reads."""
    with suppress(GloamError), _opened(path) as container:
        return container.probe_score > _SURE and container.format.name.endswith(_STILLS)
    return False


def is_run_of_jpegs(path: Path) -> bool:
    """Pillow would read the first alone."""
    with suppress(GloamError), _opened(path) as container:
        sizes = (packet.size for packet in container.demux())
        return "jpeg" in container.format.name and next(islice(sizes, _MOST_IN_A_PHOTO, None), 0) > 0
    return False


def check_stride(stride: int) -> None:
    if stride < 1:
        raise GloamError(f"A stride is a whole number from 1, not {stride}.")


def read_video_header(path: Path) -> VideoHeader:
    # Opening would otherwise decode a frame, which is nine tenths of the time.
    with _opened(path, skip_frame="all") as container:
        stream = video_stream(container, path)
        if (entries := stream.index_entries) and entries[-1].pos + entries[-1].size > path.stat().st_size:
            raise GloamError(f"{path} is cut short. Download or copy it again.")
        frames = stream.frames or sum(packet.size > 0 for packet in container.demux(stream))
        return VideoHeader(stream.cctx.width, stream.cctx.height, frames)


def count_frames(path: Path) -> int:
    return count_pages(path) if _is_paged(path) else read_video_header(path).frames


def read_frames(
    path: Path, stride: int = 1, past_damage: bool = False, white_level: float | None = None
) -> Frames:
    """Frames 1, 1 + stride and so on of a video or an animation, in the order in which they are shown.

    With `past_damage`, frames that cannot be decoded are skipped, and the error comes at the end.
    """
    check_white_level(white_level)
    if _is_paged(path):
        yield from read_pages(path, stride, white_level)
        return
    with _opened(path) as container:
        pixel_format = video_stream(container, path).cctx.format
        if white_level is None and pixel_format and pixel_format.components[0].bits == 16:
            white_level = _white_level(path.absolute(), path.stat().st_mtime_ns)
        frames = Recording(container, path, past_damage).frames(white_level)
        yield from (frame for frame in frames if (frame.number - 1) % stride == 0)


def _is_paged(path: Path) -> bool:
    if is_video(path) or is_image(path):
        return is_image(path)
    with suppress(GloamError):
        return count_pages(path) > 1
    return False


@lru_cache(1024)  # training opens a video many times
def _white_level(path: Path, _version: int) -> int:
    with _opened(path) as container:
        decoded = Recording(container, path, past_damage=True).decoded()
        return shared_white_level(deep_values(coded) for _, coded in decoded if hides_its_depth(coded))


@contextmanager
def _opened(path: Path, **options: str) -> Iterator[InputContainer]:
    import av

    try:
        # Absolute, or FFmpeg would take a name with a colon for a protocol.
        with av.open(str(path.absolute()), options=options) as container:
            yield container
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
            self._stream.cctx.height, self._stream.cctx.width = even.shape[:2]
        frame = av.VideoFrame.from_ndarray(even, format="rgb24")
        self._seconds_cut = max(self._seconds_cut, seconds - self._last_tick * _TICK - _LONGEST_GAP)
        frame.pts = self._last_tick = max(round((seconds - self._seconds_cut) / _TICK), self._last_tick + 1)
        frame.time_base = _TICK
        self._stream.container.mux(self._stream.encode(frame))  # type: ignore[attr-defined]


@contextmanager
def writing_video(path: Path, period: float) -> Iterator[VideoWriter]:
    """`period` is the usual time between two frames; each frame still keeps its own time."""
    import av

    with (
        replacing(path) as scratch,
        av.open(str(scratch.absolute()), "w", format="mp4", options={"movflags": "faststart"}) as container,
    ):
        rate = max(Fraction(1 / period).limit_denominator(1001), Fraction(1, _LONGEST_GAP))
        stream = container.add_stream("h264", rate, {"crf": "20", "preset": "veryfast"})
        stream.cctx.pix_fmt, stream.cctx.time_base = "yuv420p", _TICK
        stream.cctx.colorspace = _BT601
        yield VideoWriter(stream)
        container.mux(stream.encode())
