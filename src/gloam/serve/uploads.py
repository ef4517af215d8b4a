"""An uploaded picture as pixels, within limits."""

import io
from typing import BinaryIO

import numpy as np
from PIL import Image
from starlette.exceptions import HTTPException

from gloam.media.images import read_image

MOST_PIXELS = 64_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF")  # Pillow has dozens more, and hands some to other programs


def read_upload(file: BinaryIO) -> np.ndarray:
    try:
        with Image.open(io.BytesIO(file.read()), formats=_FORMATS) as image:
            # A small file can unpack to gigabytes, so its header decides.
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            return read_image(image)
    except Image.DecompressionBombError:
        raise HTTPException(413, f"The picture has over {MOST_PIXELS:,} pixels. Scale it down.") from None
    except MemoryError:
        raise
    except Exception as error:  # each decoder fails in its own way
        raise HTTPException(
            400, "The image is damaged, or is no picture. Send a JPEG, PNG, WebP, BMP or TIFF file."
        ) from error
