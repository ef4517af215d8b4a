"""The default model on real photos: as they are, darkened and hazed."""

from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageOps

from gloam.detections import Detections
from gloam.media.drawing import save_picture
from gloam.pipeline.detector import load
from gloam.support.extras import library
from gloam.support.files import PathLike, new_file, output_folder
from gloam.weather.challenges import challenged

# scikit-image ships these: by NASA (public domain), Stefan van der Walt and Rachel Michetti (both CC0).
_PHOTOS = {"astronaut": "astronaut", "cat": "chelsea", "coffee": "coffee"}
_SHEET_NAME, _PHOTOS_NAME = "demo.jpg", "photos"
_CELL = 480, 360


class Demo(NamedTuple):
    sheet: Path  # every result side by side
    found: dict[str, Detections]


def demo(out: PathLike | None = None, size: int | None = None, device: str | None = None) -> Demo:
    """Also saves the nine pictures, for trying `gloam detect` on."""
    photos = library("skimage.data")
    with output_folder(out, "demo") as folder:
        for product in (_SHEET_NAME, _PHOTOS_NAME):
            new_file(folder / product)
        detector = load(size=size, device=device)
        sheet, found = Image.new("RGB", (3 * _CELL[0], len(_PHOTOS) * _CELL[1])), {}
        for row, (subject, photo) in enumerate(_PHOTOS.items()):
            clean = getattr(photos, photo)()
            versions = {
                "clean": clean,
                "dark": challenged(clean, "darkening", 4, 0),
                "hazy": challenged(clean, "haze", 3, 0),
            }
            for column, (condition, pixels) in enumerate(versions.items()):
                name = f"{subject}-{condition}"
                save_picture(Image.fromarray(pixels), folder / _PHOTOS_NAME / f"{name}.png")
                found[name] = detector(pixels, masks=True)
                cell = ImageOps.pad(found[name].plot(brighten=False), _CELL)
                sheet.paste(cell, (column * _CELL[0], row * _CELL[1]))
        save_picture(sheet, folder / _SHEET_NAME)
        return Demo(folder / _SHEET_NAME, found)
