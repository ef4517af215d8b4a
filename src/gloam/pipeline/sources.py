"""The pictures in the files and folders that a user names."""

import glob
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gloam.media.images import OTHER_IMAGE_SUFFIXES, is_image, read_image
from gloam.media.live import is_live
from gloam.media.video import is_video, read_frames, read_video_header
from gloam.pipeline.flow import Picture
from gloam.support.errors import GloamError
from gloam.support.files import PathLike
from gloam.support.listing import visible_files


class Sources(NamedTuple):
    names: dict[Path, str]  # each file's path below the sources' common folder, so that no two share a name
    live: list[str | int]
    unread: list[tuple[Path, str]]  # what a user would miss, and why


def find_sources(sources: Sequence[PathLike | int]) -> Sources:
    """Expands folders and glob patterns. A path that exists is no pattern."""
    files: list[Path] = []
    live: list[str | int] = []
    unread: list[tuple[Path, str]] = []
    roots = []
    for source in sources:
        if isinstance(source, int) or (isinstance(source, str) and is_live(source)):
            live.append(source)
            continue
        matches = [source] if os.path.exists(source) else sorted(glob.glob(os.fspath(source), recursive=True))
        if not matches:
            raise GloamError(f"{source} does not exist. Check the path.")
        for path in (Path(os.path.abspath(match)) for match in matches):
            roots.append(path if path.is_dir() else path.parent)
            inside = visible_files(path) if path.is_dir() else []
            files += (
                [file for file in inside if is_image(file) or is_video(file)] if path.is_dir() else [path]
            )
            unread += [
                (file, f"{file} is in a format that gloam does not read.")
                for file in inside
                if file.suffix.lower() in OTHER_IMAGE_SUFFIXES
            ]
    if not (files or live):
        raise GloamError(
            "There is nothing to detect in: it holds no images or videos. Give at least one image, video or folder."
        )
    root = os.path.commonpath(roots) if roots else ""
    return Sources({path: path.relative_to(root).as_posix() for path in files}, live, unread)


def is_moving(path: Path) -> bool:
    """Whether its pictures will be frames."""
    return is_video(path)


def count_pictures(names: Iterable[Path], stride: int) -> int:
    total = 0
    for path in names:
        total += 1
        with suppress(GloamError):  # reported when its turn comes
            total += (read_video_header(path).frames - 1) // stride if is_moving(path) else 0
    return total


def pictures_in(names: Mapping[Path, str], stride: int, white_level: int | None = None) -> Iterator[Picture]:
    """A video that breaks off gives its good frames, and then a picture that fails to load."""
    for path, name in names.items():
        if not is_video(path):
            yield Picture(partial(read_image, path, None, white_level), path, name)
            continue
        try:
            yield from (
                Picture(frame.pixels, path, name, frame)
                for frame in read_frames(path, stride, past_damage=True)
            )
        except GloamError as error:
            yield Picture(partial(_fail, error), path, name)


def _fail(error: GloamError) -> np.ndarray:
    raise error
