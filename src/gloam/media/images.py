"""Any picture as upright RGB pixels."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import TiffImageFile

from gloam.media.orientation import Header, upright_pixels
from gloam.support.errors import GloamError

if TYPE_CHECKING:
    from torch import Tensor

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp"})

# Pictures that are not read, and that a user would miss.
OTHER_IMAGE_SUFFIXES = frozenset({".avif", ".dng", ".gif", ".heic", ".heif", ".jp2", ".jxl", ".pgm", ".ppm"})

MOST_PIXELS = 178_956_970  # where Pillow stops by default

_opening = threading.Lock()
_OVERSHOOT = 0.25  # resampling rings a little past black and white

type ImageSource = str | os.PathLike[str] | Image.Image | np.ndarray | Tensor


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def drawing_name(name: str) -> str:
    """The name under which a still picture's drawing can be written."""
    path = PurePosixPath(name)
    return name if path.suffix.lower() in IMAGE_SUFFIXES else str(path.with_suffix(".jpg"))


def read_header(path: Path) -> Header:
    with _explained(path), _opened(path) as image:
        width, height = image.size[::-1] if _turn_needed(image) >= 5 else image.size
        return Header(width, height, _orientation(image))


def read_image(
    source: ImageSource, least_side: int | None = None, white_level: int | None = None
) -> np.ndarray:
    """(H, W, 3) RGB from 0 to 255: uint8, or float32 where the source has more than 8 bits.

    With `least_side`, a JPEG file may come shrunk as far as that, which is several times quicker.
    """
    if isinstance(source, str | os.PathLike):
        with _explained(source), _opened(source) as image:
            if least_side:
                image.draft("RGB", (least_side, least_side))
            return _from_pillow(image)
    if isinstance(source, Image.Image):
        with _explained(getattr(source, "filename", "") or "the picture"):
            return _from_pillow(source)
    if hasattr(source, "detach"):  # a tensor, told apart without importing torch
        tensor = source.detach().cpu()
        pixels = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
        channels_first = pixels.ndim == 3 and pixels.shape[0] in (1, 3, 4)
        return _from_array(pixels.transpose(1, 2, 0) if channels_first else pixels)
    if isinstance(source, np.ndarray):
        return _from_array(source)
    raise GloamError(f"Cannot read a {type(source).__name__} as a picture. Pass a path, PIL image or array.")


def to_bytes(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.dtype == np.uint8 else pixels.round().astype(np.uint8)


def _opened(path: str | os.PathLike[str]) -> Image.Image:
    """Pillow warns of an attack from half its limit up. The lock is for `warnings`, which threads share."""
    with _opening, warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return Image.open(path)


@contextmanager
def _explained(path: object) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise GloamError(f"{path} does not exist. Check the path.") from error
    except Image.DecompressionBombError as error:
        raise GloamError(f"{path} has over {MOST_PIXELS:,} pixels. Scale it down or cut it up.") from error
    except (OSError, SyntaxError, ValueError, GloamError) as error:
        reason = "not a known image format" if isinstance(error, Image.UnidentifiedImageError) else error
        raise GloamError(f"Cannot read {path} ({reason}). Replace or remove the file.") from error


def _orientation(image: Image.Image) -> int:
    # PNG's own getexif decodes the pixels in search of a late tag, which browsers ignore.
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    return int(orientation) if orientation in range(1, 9) else 1


def _turn_needed(image: Image.Image) -> int:
    return 1 if image.format == "TIFF" else _orientation(image)  # both decoders turn a TIFF themselves


def _from_pillow(image: Image.Image) -> np.ndarray:
    turn = _turn_needed(image)
    deep = any(";16" in str(tile.args) for tile in getattr(image, "tile", ()))
    if isinstance(image, TiffImageFile):
        _check_tiff(image)
    if deep and image.mode in ("RGB", "RGBA") and image.format != "BMP":
        pixels = _read_deep_colour(image)
    else:
        _load_unmapped(image)
        if image.mode == "P":
            image = image.convert("RGBA")  # straight to RGB warns about transparency
        kept_as_is = image.mode.startswith(("I", "F")) or image.mode in ("RGB", "RGBA")
        pixels = np.asarray(image if kept_as_is else image.convert("RGB"))
    return _from_array(upright_pixels(pixels, turn))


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


def _read_deep_colour(unloaded: Any) -> np.ndarray:
    """Pillow would keep only the high byte of 16-bit colour, so OpenCV decodes its open file."""
    unloaded.fp.seek(0)
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    pixels = cv2.imdecode(np.frombuffer(unloaded.fp.read(), np.uint8), flags)
    if pixels is None:
        raise ValueError("damaged pixel data")
    return pixels[..., ::-1]


def _from_array(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size:
        raise GloamError(f"A picture has shape (H, W), (H, W, 3) or (H, W, 4), not {pixels.shape}.")
    pixels = pixels.repeat(3, axis=2) if pixels.shape[2] == 1 else pixels[..., :3]
    if pixels.dtype == np.uint8:
        return np.ascontiguousarray(pixels)
    if (
        pixels.dtype.kind not in "uif"
        or not -_OVERSHOOT * pixels.max() <= pixels.min() <= pixels.max() <= 65535
    ):
        raise GloamError("Pixel values must be numbers from 0 to 1, 255 or 65535. Undo any normalisation.")
    scaled = (pixels.astype(np.float32, order="C") * np.float32(255 / _white_level(pixels))).clip(0, 255)
    # An 8-bit picture in a wider type goes back to bytes, and so gives the very same detections.
    rounded = to_bytes(scaled)
    return rounded if np.abs(scaled - rounded).max() < 1e-3 else scaled


def _white_level(pixels: np.ndarray) -> int:
    """Cameras store 10, 12 or 14 bits in 16 without saying so: take the least depth that fits."""
    brightest = pixels.max()
    if pixels.dtype.kind == "f":
        for level in (1, 255):
            if brightest <= level * (1 + _OVERSHOOT):
                return level
    elif brightest > 255 and not (pixels % 257).any():  # 8 bits stretched to 16
        return 65535
    return next(level for level in (255, 1023, 4095, 16383, 65535) if brightest <= level)
