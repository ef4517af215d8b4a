"""Writing a LabelMe file beside each image."""

import base64
import io
from collections.abc import Iterator
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gloam.data.dataset import UNSPLIT, Dataset
from gloam.data.labelme.labels import CLASS_LIST
from gloam.data.shapes import Shape, losses, shapes_of
from gloam.support.files import write_json, write_lines

_VERSION = "5.4.0"  # of LabelMe, whose layout of the file this is


def image_folder(split: str | None) -> str:
    return split or UNSPLIT


def write(dataset: Dataset, folder: Path) -> Iterator[tuple[int, str]]:
    for sample in dataset.samples:
        content: dict[str, Any] = {
            "version": _VERSION,
            "flags": {},
            "shapes": list(map(_entry, shapes_of(sample, dataset.classes))),
            "imagePath": sample.path.name,
            "imageData": None,
            "imageHeight": sample.height,
            "imageWidth": sample.width,
        }
        write_json(sample.path.with_suffix(".json"), content, indent=2)
    write_lines(folder / CLASS_LIST, dataset.classes)
    yield from losses(dataset)
    inverted = (min(one.xywh[2:]) < 0 for sample in dataset.samples for one in sample.instances)
    yield sum(inverted), "inverted boxes become ordinary ones, since a rectangle's corners have no order"


def _entry(shape: Shape) -> dict[str, Any]:
    kind, points, mask = "polygon" if shape.outline else "rectangle", shape.outline or shape.box or (), None
    if shape.bitmap:
        pixels, left, top = shape.bitmap()
        Image.fromarray(pixels.astype(np.uint8)).save(png := io.BytesIO(), "PNG")
        kind, mask = "mask", base64.b64encode(png.getvalue()).decode()
        points = [left, top, left + pixels.shape[1] - 1, top + pixels.shape[0] - 1]
    return {
        "label": shape.name,
        "points": list(batched((round(value, 6) for value in points), 2, strict=True)),
        "group_id": shape.group,
        "description": "",
        "shape_type": kind,
        "flags": {name: True for name in ("difficult", "crowd") if getattr(shape, name)},
        "mask": mask,
    }
