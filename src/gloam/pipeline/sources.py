"""The pictures in the files, folders and patterns that a user names."""

import glob
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gloam.media.images import read_image
from gloam.media.kinds import is_moving, is_readable, why_unread
from gloam.media.levels import check_white_level
from gloam.media.video import count_frames, read_frames
from gloam.pipeline.flow import Picture
from gloam.support.addresses import is_address, is_live, may_hold_secret
from gloam.support.errors import GloamError, nothing_at
from gloam.support.files import PathLike
from gloam.support.listing import Listing, listing
from gloam.support.threads import prefetch

_MOST_NAMED = 5


class Sources(NamedTuple):
    names: dict[Path, str]  # each file's path below the sources' common folder, so that no two share a name
    live: list[str | int]
    unread: list[tuple[Path, str]]  # what a user would miss, and why


def find_sources(sources: Sequence[PathLike | int]) -> Sources:
    """Expands folders and glob patterns; a path that exists is no pattern. Something must be readable."""
    files: list[Path] = []
    live: list[str | int] = []
    unread: dict[Path, str] = {}
    roots = []
    for source in sources:
        if isinstance(source, int) or (isinstance(source, str) and is_live(source)):
            live.append(source)
            continue
        if not isinstance(source, str | os.PathLike):
            raise GloamError("detect reads files and cameras. Pass pictures in memory to gloam.load()(...).")
        root, readable, missed = _expanded(source)
        roots.append(root)
        files += readable
        unread |= missed
    if not (files or live):
        messages, more = [*unread.values()][:_MOST_NAMED], len(unread) - _MOST_NAMED
        raise GloamError(
            " ".join(messages + [f"So it is with {more} more."] * (more > 0))
            or "There is nothing to detect in. Give at least one image, video, folder or camera."
        )
    common = os.path.commonpath(roots) if roots else ""
    return Sources({path: path.relative_to(common).as_posix() for path in files}, live, [*unread.items()])


def _expanded(source: PathLike) -> tuple[Path, list[Path], dict[Path, str]]:
    """The folder that names start from, the files to read, and those that cannot be."""
    path = Path(os.path.abspath(source))
    if os.path.isdir(path):
        root, (files, unreadable) = path, listing(path)
    elif os.path.exists(path):  # tried whatever its name, since it was asked for
        reason = why_unread(path) if not is_moving(path) else None
        return (path.parent, [], {path: reason}) if reason else (path.parent, [path], {})
    elif is_address(os.fspath(source)):
        raise nothing_at(source)
    else:
        root = next(parent for parent in path.parents if os.path.isdir(parent))
        if not glob.has_magic(os.fspath(pattern := path.relative_to(root))):
            if os.access(root, os.X_OK):
                raise nothing_at(source)
            raise GloamError(f"Cannot read the folder {root}. Check its permissions.")
        files, unreadable = _matches(root, pattern)
    readable_files, missed = [], dict(unreadable)
    for file in files:
        if is_readable(file):
            readable_files.append(file)
        elif reason := why_unread(file):
            missed[file] = reason
    if not (readable_files or missed):
        if root != path and may_hold_secret(os.fspath(source)):  # an address's ? makes it a pattern
            raise nothing_at(source)
        verb = "holds" if root == path else "matches"
        raise GloamError(f"{source} {verb} no images or videos. Check the path.")
    return root, readable_files, missed


def _matches(root: Path, pattern: Path) -> Listing:
    """Through `listing`, so that a pattern passes over and reports just what a folder does."""
    fixed_depth = [*itertools.takewhile(lambda part: part != "**", pattern.parts)]

    def may_hold_some(folder: Path) -> bool:
        return all(map(fnmatch, folder.relative_to(root).parts, fixed_depth, strict=False))

    def is_matched(file: Path) -> bool:
        inner = file.relative_to(root)
        return any(place.full_match(pattern) for place in (inner, *inner.parents[:-1]))

    files, unreadable = listing(root, may_hold_some)
    return Listing([*filter(is_matched, files)], unreadable)


def count_pictures(names: Iterable[Path], stride: int) -> int:
    total = 0
    for path in names:
        total += 1
        with suppress(GloamError):  # reported when its turn comes
            total += max(count_frames(path) - 1, 0) // stride if is_moving(path) else 0
    return total


def pictures_in(
    names: Mapping[Path, str], stride: int, white_level: float | None = None
) -> Iterator[Picture]:
    """A video that breaks off gives its good frames, and then a picture that fails to load."""
    check_white_level(white_level)
    for path, name in names.items():
        if not is_moving(path):
            yield Picture(partial(read_image, path, None, white_level), path, name)
            continue
        try:
            with (
                closing(read_frames(path, stride, past_damage=True, white_level=white_level)) as frames,
                # Decoding goes on in a thread while the network runs.
                closing(prefetch(partial(next, frames), itertools.repeat(None), workers=1)) as ahead,  # type: ignore[type-var]
            ):
                for frame in ahead:
                    if frame is None:
                        break
                    yield Picture(frame.pixels, path, name, frame)
        except GloamError as error:
            yield Picture(partial(_fail, error), path, name)


def _fail(error: GloamError) -> np.ndarray:
    raise error
