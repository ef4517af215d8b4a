"""From FFmpeg's packets to numbered frames, and from those to the pixels that a player shows."""

import heapq
import math
import re
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import cv2
import numpy as np

from gloam.media.frames import USUAL_PERIOD, Clock, Frame, Frames
from gloam.media.hdr import HLG, PQ, display_colours
from gloam.media.levels import FULL_SCALE, scaled, white_level_of
from gloam.media.orientation import orientation_of, upright_pixels
from gloam.support.errors import GloamError
from gloam.support.wording import counted

if TYPE_CHECKING:
    from av import Packet, VideoFrame, VideoStream
    from av.container import InputContainer

_MOST_STRETCH = 8  # a pixel aspect beyond this is a fault in the header


def video_stream(container: InputContainer, name: object) -> VideoStream:
    from av.stream import Disposition

    for stream in container.streams.video:
        if stream.cctx is not None and not stream.disposition & Disposition.attached_pic:
            return stream
    raise GloamError(f"Cannot read {name} (it holds no video). Replace or remove it.")


def period_of(stream: VideoStream) -> float:
    return 1 / float(stream.guessed_rate) if stream.guessed_rate else USUAL_PERIOD


def hides_its_depth(coded: VideoFrame) -> bool:
    """Formats of 10 and 12 bits say so, but 16 bits may hold any sensor's values."""
    return coded.format.components[0].bits == 16 and coded.color_trc not in (PQ, HLG)


def deep_values(coded: VideoFrame) -> np.ndarray:
    """(H, W, 3) uint16 RGB."""
    return coded.to_ndarray(format="rgb48le")


class Display:
    """Shows one stream's frames. Without a white level, it takes the highest that any has yet needed."""

    def __init__(self, stream: VideoStream, white_level: float | None) -> None:
        aspect = float(stream.sample_aspect_ratio) if stream.sample_aspect_ratio else 1
        self._aspect = aspect if 1 / _MOST_STRETCH <= aspect <= _MOST_STRETCH else 1
        self._given_level, self._level_so_far, self._orientation = white_level, 0, 0

    def pixels(self, coded: VideoFrame) -> partial[np.ndarray]:
        self._orientation = self._orientation or _orientation(coded)
        if self._given_level is None and hides_its_depth(coded):
            self._level_so_far = max(self._level_so_far, white_level_of(deep_values(coded)))
        level = self._given_level or self._level_so_far
        return partial(_displayed, coded, self._aspect, self._orientation, level)


def _displayed(coded: VideoFrame, aspect: float, orientation: int, white_level: float) -> np.ndarray:
    pixels: np.ndarray
    bits = coded.format.components[0].bits
    if coded.color_trc in (PQ, HLG):
        pixels = display_colours(deep_values(coded), coded.color_trc, coded.color_primaries)
    elif bits > 8:
        pixels = scaled(deep_values(coded), white_level * FULL_SCALE / (2**bits - 1) or FULL_SCALE)
    else:
        pixels = coded.to_ndarray(format="rgb24")
    if aspect != 1:  # one side grows, as in a browser, so that no detail is lost
        size = round(coded.width * max(aspect, 1.0)), round(coded.height / min(aspect, 1.0))
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_CUBIC).clip(0, 255)
    return np.ascontiguousarray(upright_pixels(pixels, orientation))


def _orientation(coded: VideoFrame) -> int:
    """From the display matrix itself, since its angle alone takes a mirroring for half a turn."""
    matrix = coded.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return 1
    (a, b, _), (c, d, _), _ = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3).tolist()
    # A stored pixel x, y is shown at ax + cy, bx + dy.
    return orientation_of(True, c < 0, b < 0) if abs(b) > abs(a) else orientation_of(False, a < 0, d < 0)


class Recording:
    """A video that has an end. Each frame keeps its number, whatever damage comes before it."""

    def __init__(self, container: InputContainer, name: object, past_damage: bool) -> None:
        self._container, self._stream = container, video_stream(container, name)
        self._name, self._past_damage = name, past_damage
        self._is_avi, self._indexed_at_first = container.format.name == "avi", len(self._stream.index_entries)
        # AVI has no times of its own, and FFmpeg's guesses are out of order where there are B-frames.
        self._timed = not (self._is_avi and self._stream.cctx.has_b_frames)
        self._damaged, self._end = 0, 0.0

    def frames(self, white_level: float | None = None) -> Frames:
        """All that can be decoded, and then an error if that was not all."""
        display, clock, period = Display(self._stream, white_level), Clock(), period_of(self._stream)
        last, seconds = 0, 0.0
        for number, coded in self.decoded():
            ticks = coded.pts if self._timed else coded.dts
            stamp = None if ticks is None else float(ticks * self._stream.time_base)
            seconds = clock.seconds(stamp, (number - (last or 1)) * period)
            last = number
            yield Frame(number, seconds, period, display.pixels(coded))
        if not last:
            raise GloamError(f"Cannot read {self._name} (it has no frames). Replace or remove the file.")
        if self._is_cut(last, max(self._end, seconds) + max(period, 0.1)):
            raise GloamError(f"{self._name} breaks off after {last} frames. Copy it again.")
        if self._damaged:
            damaged = counted(self._damaged, "damaged frame")
            raise GloamError(f"{self._name} has {damaged}, which gloam skipped. Copy it again.")

    def _is_cut(self, frames: int, seconds: float) -> bool:
        """Such a file often just ends, with no error. A trimmed one lists frames that it does not show."""
        stream = self._stream
        if self._is_avi and (stream.duration or 0) < stream.frames:  # FFmpeg scales it by the bytes missing
            return True
        if self._is_avi and len(stream.index_entries) == self._indexed_at_first:  # the index comes last
            return False
        stated = _stated_seconds(stream)
        return (frames < stream.frames or not stream.frames) and stated - seconds > min(0.02 * stated, 2)

    def decoded(self) -> Iterator[tuple[int, VideoFrame]]:
        from av import FFmpegError

        # After a damaged packet, a decoder may drop in silence any that is shown before the next key frame.
        doubtful: list[float] = []  # their times, as a heap
        number, doubt_until = 0, -math.inf
        for packet, missed in self._packets():
            if packet.is_keyframe and packet.pts is not None:
                doubt_until = min(doubt_until, packet.pts)
            try:
                decoded, failed = packet.decode(), False
            except FFmpegError:
                if not self._past_damage:
                    raise
                decoded, failed = [], True
            self._damaged += failed + missed
            if packet.pts is not None and not packet.is_discard:
                # Order stands in for time only where frames are stored in order.
                if failed and (self._timed or not self._stream.cctx.has_b_frames):
                    doubt_until = math.inf
                for time in [packet.pts - 0.5] * missed + [packet.pts] * (failed or packet.pts < doubt_until):
                    heapq.heappush(doubtful, time)
            for coded in decoded:
                while doubtful and coded.pts is not None and doubtful[0] <= coded.pts:
                    number += heapq.heappop(doubtful) != coded.pts
                number += 1
                yield number, coded

    def _packets(self) -> Iterator[tuple[Packet[VideoStream], int]]:
        """Each with how many are missing before it. AVI's reader steps over damage, but its index tells."""
        entries = self._stream.index_entries if self._is_avi else ()
        listed = 0
        for index, packet in enumerate(self._container.demux(self._stream)):
            first = listed
            while listed < len(entries) and entries[listed].pos <= (packet.pos or -1):
                listed += 1
            if listed > first and packet.dts is not None:
                late = entries[listed - 1].timestamp - packet.dts
                packet.dts, packet.pts = (
                    packet.dts + late,
                    packet.pts if packet.pts is None else packet.pts + late,
                )
            if self._is_avi and self._timed and packet.pts is not None:
                packet.pts = packet.dts  # FFmpeg's own guess is wrong where the first frame is damaged
            if packet.size and packet.pts is not None:
                self._end = max(self._end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            self._timed = self._timed and bool(index or packet.pts is not None)  # a raw stream is not
            if packet.size and not self._timed:
                packet.pts = index
            yield packet, max(listed - first - 1, 0)


def _stated_seconds(stream: VideoStream) -> float:
    if tag := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):  # Matroska's
        return 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3])
    return float(stream.duration * stream.time_base) if stream.frames and stream.duration else 0
