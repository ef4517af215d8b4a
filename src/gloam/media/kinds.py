"""What a file is: a still picture, something that moves, media that gloam cannot read, or none of these."""

import mimetypes
from contextlib import suppress
from pathlib import Path

from gloam.media.animations import count_pages
from gloam.media.images import RAW_REFUSAL, RAW_SUFFIXES, is_image
from gloam.media.video import holds_video, is_video
from gloam.support.errors import GloamError

_VAGUE_SUFFIXES = frozenset({"", ".dat"})  # as recorders and downloads leave them
# Beside what `mimetypes` knows, which differs between systems.
_OTHER_MEDIA = ".braw .cine .dcm .dpx .exr .fits .hdr .insv .jxl .jxr .psd .r3d .seq .svg .yuv"


def is_readable(path: Path) -> bool:
    """By its name, or where that says nothing, by its content."""
    if path.suffix.lower() in _VAGUE_SUFFIXES:
        return path.is_file() and bool(_pages(path) or holds_video(path))
    return is_image(path) or is_video(path)


def is_moving(path: Path) -> bool:
    """Whether its pictures will be frames."""
    if is_video(path):
        return True
    pages = _pages(path)
    return pages > 1 if pages or is_image(path) else holds_video(path)


def why_unread(path: Path) -> str | None:
    """For media that a user would miss."""
    suffix = path.suffix.lower()
    if suffix in RAW_SUFFIXES:
        return f"{path} {RAW_REFUSAL}"
    if is_readable(path):
        return None
    kind = mimetypes.guess_file_type(path)[0] or ""
    if suffix in _OTHER_MEDIA.split() or kind.startswith(("image/", "video/")):
        return f"{path} is in a format that gloam does not read. Convert it to PNG, JPEG or MP4."
    return None


def _pages(path: Path) -> int:
    with suppress(GloamError):  # reported when it is read
        return count_pages(path)
    return 0
