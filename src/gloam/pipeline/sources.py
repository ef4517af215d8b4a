"""The pictures in the files and folders that a user names."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from gloam.media.images import IMAGE_SUFFIXES, OTHER_IMAGE_SUFFIXES, is_image, read_image
from gloam.media.video import VIDEO_SUFFIXES, is_video, read_frames
from gloam.pipeline.flow import Picture
from gloam.support.console import log, some_of
from gloam.support.errors import GloamError
from gloam.support.files import PathLike, visible_files


def named_files(sources: Sequence[PathLike]) -> dict[Path, str]:
    """Each image or video with its path below the sources' common folder, so that no two share a name."""
    files: list[Path] = []
    roots = []
    for source in sources:
        path = Path(os.path.abspath(source))
        if not path.exists():
            raise GloamError(f"{source} does not exist. Check the path.")
        roots.append(path if path.is_dir() else path.parent)
        found = _media_in(path) if path.is_dir() else [path]
        if not found:
            suffixes = ", ".join([*sorted(IMAGE_SUFFIXES), *sorted(VIDEO_SUFFIXES)])
            raise GloamError(f"{source} holds no images or videos ({suffixes}). Check the path.")
        files += found
    if not files:
        raise GloamError("There is nothing to detect in. Give at least one image, video or folder.")
    root = os.path.commonpath(roots)
    return {path: path.relative_to(root).as_posix() for path in files}


def _media_in(folder: Path) -> list[Path]:
    files = visible_files(folder)
    if others := [file for file in files if file.suffix.lower() in OTHER_IMAGE_SUFFIXES]:
        log.warning("Skipping pictures in formats that gloam does not read: %s", some_of(others))
    return [file for file in files if is_image(file) or is_video(file)]


def pictures_in(names: Mapping[Path, str], stride: int) -> Iterator[Picture]:
    """A video that breaks off gives its good frames, and then a picture that fails to load."""
    for path, name in names.items():
        if not is_video(path):
            yield Picture(partial(read_image, path), path, name)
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
