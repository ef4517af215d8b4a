"""The files that `gloam detect` writes as it goes: drawings, YOLO labels and crops."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gloam.data.yolo.layout import CLASS_LIST
from gloam.data.yolo.writing import box_row
from gloam.detections import Detections, Style
from gloam.media.drawing import draw_outlines, save_picture
from gloam.media.images import drawing_name
from gloam.media.video import VideoWriter, writing_video
from gloam.pipeline.flow import Picture
from gloam.pipeline.naming import distinct, with_suffix
from gloam.support.files import write_lines
from gloam.support.wording import file_safe

CROPS_NAME = "crops"


class Finished(NamedTuple):
    picture: Picture
    found: Detections
    pixels: np.ndarray
    raw: Detections  # before tracking
    outlines: Sequence[tuple[np.ndarray, str]] = ()
    at_their_best: Collection[int] = ()  # the tracks that have not scored higher before


type Sink = Callable[[Finished], None]


class Drawings:
    """Each image with its detections, and each video as an MP4 file."""

    def __init__(
        self, folder: Path, names: Sequence[str], moving: Collection[str], style: Style, stride: int
    ) -> None:
        targets = distinct(
            names, lambda name: with_suffix(name, ".mp4") if name in moving else drawing_name(name)
        )
        self._files = {name: folder / target for name, target in targets.items()}
        self._style, self._stride = style, stride
        self._open_video = ExitStack()
        self._writer: VideoWriter | None = None

    def draw(self, item: Finished) -> np.ndarray | None:
        """In any thread. An image's drawing is saved, and a frame's is returned for `add_frame`."""
        drawing = item.found.plot(item.pixels, **self._style)
        if item.picture.frame is None:
            save_picture(drawing, self._files[item.picture.name])
            return None
        if item.outlines:
            draw_outlines(drawing, item.outlines)
        return np.asarray(drawing)

    def add_frame(self, picture: Picture, drawing: np.ndarray) -> None:
        assert picture.frame is not None
        if self._writer is None:
            video = writing_video(self._files[picture.name], self._stride * picture.frame.period)
            self._writer = self._open_video.enter_context(video)
        try:
            self._writer.write(drawing, picture.frame.seconds)
        except BaseException as error:  # the file is no longer sound, and must not be kept
            self._writer = None
            self._open_video.__exit__(type(error), error, error.__traceback__)
            raise

    def end_video(self) -> None:
        self._writer = None
        self._open_video.close()


class YoloLabels:
    def __init__(self, folder: Path, names: Sequence[str], moving: Collection[str]) -> None:
        self._folder, self._begun = folder, False
        self._targets = distinct(
            names, lambda name: f"{name}.frames" if name in moving else with_suffix(name, ".txt"), CLASS_LIST
        )

    def __call__(self, item: Finished) -> None:
        found, target = item.found, self._folder / self._targets[item.picture.name]
        if not self._begun:
            write_lines(self._folder / CLASS_LIST, found.classes)
            self._begun = True
        objects = zip(found.labels.tolist(), found.boxes.tolist(), strict=True)
        write_lines(
            target if found.frame is None else target / f"{found.frame:06}.txt",
            (box_row(label, box, found.width, found.height) for label, box in objects),
        )


def save_crops(folder: Path, item: Finished) -> None:
    """Of a followed object, only its best so far."""
    found, folder = item.found, folder / item.picture.name
    if found.track_ids is None:
        frame = "" if found.frame is None else f"{found.frame:06}-"
        stems = [f"{frame}{number}-{file_safe(name)}" for number, name in enumerate(found.names, 1)]
    else:
        stems = [f"track-{number}" for number in found.track_ids if number in item.at_their_best]
        found = found[np.isin(found.track_ids, [*item.at_their_best])]
    for stem, crop in zip(stems, found.crops(item.pixels), strict=True):
        save_picture(crop, folder / f"{stem}.jpg")
