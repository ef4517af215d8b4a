"""Any picture as upright RGB pixels."""

import os
import struct
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
import pillow_heif
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import TiffImageFile

from gloam.media.hdr import HLG, PQ, display_colours
from gloam.media.levels import FULL_SCALE, OVERSHOOT, check_white_level, scaled, white_level_of
from gloam.media.orientation import Header, upright_pixels
from gloam.support.errors import GloamError, nothing_at

if TYPE_CHECKING:
    from torch import Tensor

_WRITTEN = ".bmp .jfif .jpeg .jpg .png .tif .tiff .webp"
_ONLY_READ = """.apng .avif .avifs .dib .gif .heic .heif .hif .j2k .jp2 .jpe .jpf .jpx .mpo .pbm .pcx .pgm
    .pnm .ppm .qoi .ras .sgi .tga"""
_RAW = """.3fr .arw .cr2 .cr3 .crw .dcr .dng .erf .gpr .iiq .kdc .mef .mos .mrw .nef .nrw .orf .pef .raf .raw
    .rw2 .rwl .sr2 .srf .srw .x3f"""
IMAGE_SUFFIXES, RAW_SUFFIXES = frozenset(f"{_WRITTEN} {_ONLY_READ}".split()), frozenset(_RAW.split())
RAW_REFUSAL = "is a camera's RAW file, which gloam does not develop. Export it as a 16-bit TIFF or PNG."

MOST_PIXELS = 178_956_970  # where Pillow stops by default

# Pillow tidies its plugins' errors while it opens a file, but not while it seeks or loads.
_DECODERS_ERRORS = (
    OSError,
    SyntaxError,
    ValueError,
    EOFError,
    RuntimeError,
    LookupError,
    ArithmeticError,
    TypeError,
    struct.error,
)
_opening = threading.Lock()
# Not MPO: a JPEG's further pictures are its preview, depth or gain map.
_PAGED_FORMATS = ("AVIF", "GIF", "HEIF", "PNG", "TIFF", "WEBP")
_PREVIEW_OR_MASK = 0b101  # bits of a TIFF page's NewSubfileType
_SENSOR_VALUES = (32803, 34892)  # a TIFF's PhotometricInterpretation for a colour filter array or linear RAW

pillow_heif.register_heif_opener()

type ImageSource = str | os.PathLike[str] | Image.Image | np.ndarray | Tensor


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def drawing_name(name: str) -> str:
    """The name under which a still picture's drawing can be written."""
    path = PurePosixPath(name)
    return name if path.suffix.lower() in _WRITTEN.split() else str(path.with_suffix(".jpg"))


def read_header(path: Path) -> Header:
    with opened(path) as image:
        width, height = image.size[::-1] if _turn_needed(image) >= 5 else image.size
        return Header(width, height, _orientation(image))


def read_image(
    source: ImageSource, least_side: int | None = None, white_level: float | None = None
) -> np.ndarray:
    """(H, W, 3) RGB from 0 to 255: uint8, or float32 where the source has more than 8 bits.

    With `least_side`, a JPEG file may come shrunk as far as that, which is several times quicker.
    `white_level` stands for white in any source but an 8-bit one. By default it is inferred.
    """
    check_white_level(white_level)
    if isinstance(source, str | os.PathLike):
        with opened(source) as image:
            if least_side and image.format != "HEIF":  # which would give its thumbnail
                image.draft("RGB", (least_side, least_side))
            return from_array(stored_values(image), stated_level(image) or white_level)
    if isinstance(source, Image.Image):
        name = getattr(source, "filename", "") or "the picture"
        _refuse_raw(source, name)
        with _explained(name):
            return from_array(stored_values(source), stated_level(source) or white_level)
    if hasattr(source, "detach"):  # a tensor, told apart without importing torch
        tensor = source.detach().cpu()
        pixels = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
        channels_first = pixels.ndim == 3 and pixels.shape[0] in (1, 3, 4)
        return from_array(pixels.transpose(1, 2, 0) if channels_first else pixels, white_level)
    if isinstance(source, np.ndarray):
        return from_array(source, white_level)
    raise GloamError(f"Cannot read a {type(source).__name__} as a picture. Pass a path, PIL image or array.")


def to_bytes(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.dtype == np.uint8 else pixels.round().astype(np.uint8)


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[Image.Image]:
    """At its first full picture. What goes wrong in the block is put down to the file."""
    if Path(path).suffix.lower() in RAW_SUFFIXES:
        raise GloamError(f"{path} {RAW_REFUSAL}")
    # Pillow warns of an attack from half its limit up. The lock is for `warnings`, which threads share.
    with (
        _explained(path),
        _opening,
        warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
    ):
        image = Image.open(path)
    with image:
        _refuse_raw(image, path)
        with _explained(path):
            if _is_preview(image):
                image.seek(pages_of(image)[0])
            yield image


def pages_of(image: Image.Image) -> Sequence[int]:
    """The places of its full pictures, for `seek`."""
    pages = range(getattr(image, "n_frames", 1) if image.format in _PAGED_FORMATS else 1)
    if image.format != "TIFF":
        return pages[bool(image.info.get("default_image")) :]  # an APNG's stand-in for old viewers
    full = []
    for page in pages:
        image.seek(page)
        if not _is_preview(image):
            full.append(page)
    return full or [0]


def _is_preview(image: Image.Image) -> bool:
    return isinstance(image, TiffImageFile) and bool(
        image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & _PREVIEW_OR_MASK
    )


def _refuse_raw(image: Image.Image, name: object) -> None:
    """Most RAW formats are TIFF files, of which Pillow would read the preview."""
    if isinstance(image, TiffImageFile) and (
        ExifTags.Base.DNGVersion in image.tag_v2
        or image.tag_v2.get(ExifTags.Base.PhotometricInterpretation) in _SENSOR_VALUES
        or (_is_preview(image) and ExifTags.Base.SubIFDs in image.tag_v2)
    ):
        raise GloamError(f"{name} {RAW_REFUSAL}")


@contextmanager
def _explained(path: object) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise nothing_at(path) from None
    except Image.DecompressionBombError as error:
        raise GloamError(f"{path} has over {MOST_PIXELS:,} pixels. Scale it down or cut it up.") from error
    except (*_DECODERS_ERRORS, GloamError) as error:
        unknown = isinstance(error, Image.UnidentifiedImageError)
        reason = "not a known image format" if unknown else " ".join(str(error).split())
        raise GloamError(f"Cannot read {path} ({reason}). Replace or remove the file.") from error


def _orientation(image: Image.Image) -> int:
    # PNG's own getexif decodes the pixels in search of a late tag, which browsers ignore.
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    return int(orientation) if orientation in range(1, 9) else 1


def _turn_needed(image: Image.Image) -> int:
    return 1 if image.format == "TIFF" else _orientation(image)  # both decoders turn a TIFF themselves


def stored_values(image: Image.Image) -> np.ndarray:
    """(H, W, 3) RGB, upright, and not yet scaled to a white level."""
    turn = _turn_needed(image)
    if isinstance(image, TiffImageFile):
        _check_tiff(image)
    if image.format == "HEIF" and image.info["bit_depth"] > 8 and getattr(image, "filename", ""):
        pixels = _read_deep_heif(image)
    elif image.mode in ("RGB", "RGBA") and _has_deep_colour(image):
        pixels = _read_deep_colour(image)
    else:
        _load_unmapped(image)
        if image.mode == "P":
            image = image.convert("RGBA")  # straight to RGB warns about transparency
        kept_as_is = image.mode.startswith(("I", "F")) or image.mode in ("RGB", "RGBA")
        pixels = np.asarray(image if kept_as_is else image.convert("RGB"))
    return _three_channels(upright_pixels(pixels, turn))


def stated_level(image: Image.Image) -> int | None:
    """HEIF states its depth, and its decoder fills 16 bits."""
    return FULL_SCALE if image.format == "HEIF" else None


def _check_tiff(image: TiffImageFile) -> None:
    """Both decoders get these two layouts wrong without a word."""
    tags = image.tag_v2
    planes = tags.get(ExifTags.Base.PlanarConfiguration) == 2 and len(image.getbands()) > 1
    inverted = tags.get(ExifTags.Base.PhotometricInterpretation) == 0
    if (planes or inverted) and max(tags.get(ExifTags.Base.BitsPerSample, [1])) > 8:
        layout = "its colours in separate planes" if planes else "0 for white"
        raise ValueError(f"a TIFF of over 8 bits with {layout}; as a PNG it would be read")


def _load_unmapped(image: Any) -> None:
    """Given a file's name, Pillow maps an uncompressed one, and then scrambles a TIFF that it must turn."""
    name, image.filename = getattr(image, "filename", ""), ""
    try:
        image.load()
    finally:
        image.filename = name


def _has_deep_colour(image: Any) -> bool:
    if not (tiles := getattr(image, "tile", ())):  # already loaded
        return False
    if image.format == "PPM":
        return tiles[0].codec_name != "raw" and tiles[0].args[-1] > 255
    if image.format == "JPEG2000":  # Pillow does not tell; the SIZ marker does
        image.fp.seek(0)
        marker = image.fp.read(1 << 16).partition(b"\xff\x4f\xff\x51")[2]
        return bool(marker[38:] and marker[38] & 0x7F > 7)
    return image.format != "BMP" and any(";16" in str(tile.args) for tile in tiles)


def _read_deep_colour(unloaded: Any) -> np.ndarray:
    """Pillow would keep only the high byte of 16-bit colour, so OpenCV decodes its open file."""
    unloaded.fp.seek(0)
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    page = unloaded.tell()
    # Mapped, or each page of a long stack would cost a reading of the whole file.
    content = (
        np.memmap(unloaded.fp, mode="r")
        if page and unloaded.filename
        else np.frombuffer(unloaded.fp.read(), np.uint8)
    )
    read, pages = cv2.imdecodemulti(content, flags, range=(page, page + 1))
    if not read:
        raise ValueError("damaged pixel data")
    return pages[0][..., ::-1]


def _read_deep_heif(image: Any) -> np.ndarray:
    """uint16 at full scale, where the plugin gives 8 bits."""
    pixels = _three_channels(
        np.asarray(pillow_heif.open_heif(image.filename, convert_hdr_to_8bit=False)[image.tell()])
    )
    colours = image.info.get("nclx_profile", {})
    if (transfer := colours.get("transfer_characteristics")) not in (PQ, HLG):
        return pixels
    return (257 * display_colours(pixels, transfer, colours["color_primaries"])).round().astype(np.uint16)


def _three_channels(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size:
        raise GloamError(f"A picture has shape (H, W), (H, W, 3) or (H, W, 4), not {pixels.shape}.")
    return pixels.repeat(3, axis=2) if pixels.shape[2] == 1 else pixels[..., :3]


def from_array(pixels: np.ndarray, white_level: float | None) -> np.ndarray:
    pixels = _three_channels(pixels)
    if pixels.dtype == np.uint8:
        return np.ascontiguousarray(pixels)
    if (
        pixels.dtype.kind not in "uif"
        or not -OVERSHOOT * pixels.max() <= pixels.min() <= pixels.max() <= FULL_SCALE
    ):
        raise GloamError("Pixel values must be numbers from 0 to 1, 255 or 65535. Undo any normalisation.")
    exact = scaled(pixels, white_level or white_level_of(pixels))
    # An 8-bit picture in a wider type goes back to bytes, and so gives the very same detections.
    rounded = to_bytes(exact)
    return rounded if np.abs(exact - rounded).max() < 1e-3 else exact
