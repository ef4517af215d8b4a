"""The files that `gloam detect` writes. Each takes results one at a time, and holds none back."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path, PurePosixPath

import numpy as np

from gloam.data.coco.writing import image_entry, writing_detections
from gloam.data.dataset import frame_name
from gloam.data.pairing import plain
from gloam.data.yolo.layout import CLASS_LIST
from gloam.data.yolo.writing import box_row
from gloam.media.drawing import draw, save_picture
from gloam.media.video import is_video, writing_video
from gloam.pipeline.flow import Result
from gloam.support.files import write_lines, writing_csv

_COLUMNS = ("name", "label", "score", "x1", "y1", "x2", "y2")


Output = Callable[[Result], None]


@contextmanager
def coco_file(file: Path, classes: Sequence[str]) -> Iterator[Output]:
    ids = count(1)
    with writing_detections(file, enumerate(classes, 1)) as add:

        def write(result: Result) -> None:
            (_, path, name, frame), found, _ = result
            name = frame_name(name, frame.number) if frame else name
            entry = {"id": next(ids)} | image_entry(path, name, found.width, found.height, file)
            add(
                entry | {"frame": frame.number, "seconds": round(frame.seconds, 6)} if frame else entry,
                found.to_coco(),
            )

        yield write


@contextmanager
def csv_file(file: Path) -> Iterator[Output]:
    with writing_csv(file) as write_row:

        def write(result: Result) -> None:
            frame = result.picture.frame
            moment = (frame.number, round(frame.seconds, 6)) if frame else ("", "")
            for record in result.found.to_records():
                write_row([result.picture.name, *moment, *(record[column] for column in _COLUMNS)])

        write_row(["file", "frame", "seconds", *_COLUMNS])
        yield write


@contextmanager
def yolo_files(folder: Path, classes: Sequence[str], names: Iterable[str]) -> Iterator[Output]:
    def wanted(name: str) -> str:
        return f"{name}.frames" if is_video(Path(name)) else str(PurePosixPath(name).with_suffix(".txt"))

    targets = _distinct(names, wanted, reserved=CLASS_LIST)
    write_lines(folder / CLASS_LIST, classes)

    def write(result: Result) -> None:
        picture, found, _ = result
        target = folder / targets[picture.name]
        objects = zip(found.labels.tolist(), found.boxes.tolist(), strict=True)
        write_lines(
            target / f"{picture.frame.number:06}.txt" if picture.frame else target,
            (box_row(label, box, found.width, found.height) for label, box in objects),
        )

    yield write


def picture_files(folder: Path, names: Iterable[str]) -> dict[str, Path]:
    """Where each image's drawing goes, and each video's MP4 file."""
    targets = _distinct(
        names, lambda name: str(PurePosixPath(name).with_suffix(".mp4")) if is_video(Path(name)) else name
    )
    return {name: folder / target for name, target in targets.items()}


def drawn(files: Mapping[str, Path], brighten: bool, result: Result) -> Result:
    """Saves an image's drawing, in any thread. A frame's is left in `pixels`, for `videos`."""
    assert result.pixels is not None
    picture = draw(result.pixels, result.found, brighten)
    if result.picture.frame:
        return result._replace(pixels=np.asarray(picture))
    save_picture(picture, files[result.picture.name])
    return result._replace(pixels=None)


@contextmanager
def videos(files: Mapping[str, Path], stride: int) -> Iterator[Output]:
    with ExitStack() as open_video:
        writer = None

        def write(result: Result) -> None:
            nonlocal writer
            (_, _, name, frame), _, pixels = result
            if frame is None or pixels is None:
                return
            if writer is None or frame.number == 1:
                open_video.close()
                writer = open_video.enter_context(
                    writing_video(files[name], stride * frame.period, frame.aspect)
                )
            writer.write(pixels, frame.seconds)

        yield write


def _distinct(names: Iterable[str], wanted: Callable[[str], str], reserved: str = "") -> dict[str, str]:
    """Each name's wanted output; but where a.jpg and a.png both want a.txt, a.jpg.txt and a.png.txt."""
    wishes = {name: wanted(name) for name in names}
    rivals: dict[str, list[str]] = {plain(reserved): [reserved]}
    for name, wish in wishes.items():
        rivals.setdefault(plain(wish), []).append(name)
    taken = set(rivals)
    targets = {}
    for name, wish in wishes.items():
        target = wish
        if len(rivals[plain(wish)]) > 1 and name != wish:
            target = name + PurePosixPath(wish).suffix
            while plain(target) in taken:
                target += PurePosixPath(wish).suffix
            taken.add(plain(target))
        targets[name] = target
    return targets
