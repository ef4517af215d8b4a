"""What a file is: a still picture, something that moves, media that gloam cannot read, or none of these."""

import mimetypes
from contextlib import suppress
from pathlib import Path

from gloam.media.animations import count_pages
from gloam.media.images import RAW_REFUSAL, RAW_SUFFIXES, is_image, opened
from gloam.media.video import holds_video, is_run_of_jpegs, is_video, looks_like_still
from gloam.support.errors import GloamError

# Not worth opening: labels and the like come by the thousand, and a playlist would repeat its segments.
_NO_MEDIA = ".csv .ffconcat .json .log .m3u .m3u8 .mpd .npy .npz .py .pyc .sdp .txt .xml .yaml .yml"
# Beside what `mimetypes` knows, which differs between systems.
_OTHER_MEDIA = ".braw .cine .dcm .dpx .exr .fits .hdr .insv .jxl .jxr .psd .r3d .seq .svg .yuv"
_MEDIA = ("image/", "video/")
# Pillow takes other files for its formats that have a weak signature, and opens some that it cannot decode.
_SIGNED_FORMATS = "AVIF BMP DDS GIF HEIF ICO JPEG JPEG2000 MPO PNG PPM PSD QOI SGI SUN TIFF WEBP"


def is_readable(path: Path) -> bool:
    """By its name, or else by its content, since recorders and downloads leave any suffix."""
    if is_image(path) or is_video(path):
        return True
    return _is_worth_opening(path) and (_holds_picture(path) or holds_video(path))


def is_moving(path: Path) -> bool:
    """Whether its pictures will be frames."""
    if is_video(path):
        return True
    if (pages := _pages(path)) > 1 or is_image(path):
        return pages > 1
    return is_run_of_jpegs(path) if _holds_picture(path) else holds_video(path)


def why_unread(path: Path) -> str | None:
    """For media that a user would miss."""
    suffix = path.suffix.lower()
    if suffix in RAW_SUFFIXES:
        return f"{path} {RAW_REFUSAL}"
    if is_readable(path):
        return None
    if not suffix and path.is_symlink() and not path.exists():  # as to a disk that is not mounted
        return f"{path} is a link that leads nowhere. Mend or remove it."
    named = suffix in _OTHER_MEDIA.split() or (mimetypes.guess_file_type(path)[0] or "").startswith(_MEDIA)
    if named or (_is_worth_opening(path) and looks_like_still(path)):
        return f"{path} is in a format that gloam does not read. Convert it to PNG, JPEG or MP4."
    return None


def _is_worth_opening(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix not in _NO_MEDIA.split() and suffix not in RAW_SUFFIXES and path.is_file()


def _holds_picture(path: Path) -> bool:
    with suppress(GloamError), opened(path) as image:
        return image.format in _SIGNED_FORMATS.split()
    return False


def _pages(path: Path) -> int:
    with suppress(GloamError):  # reported when it is read
        return count_pages(path)
    return 0
