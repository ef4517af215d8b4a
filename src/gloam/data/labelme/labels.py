"""Reading LabelMe's files, whose points are positions in the upright image."""

import base64
import hashlib
import io
import math
import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gloam.data.coco.fields import identifier
from gloam.data.dataset import Dataset
from gloam.data.entries import class_name, flag, number, reading, tidy
from gloam.data.geometry import bounds, ellipse
from gloam.data.per_image import assemble
from gloam.data.problems import Kind, Problems
from gloam.data.shapes import Annotation, Classes, Shape
from gloam.data.source import Source, mentions
from gloam.detections import MaskPatch
from gloam.support.console import progress
from gloam.support.errors import GloamError
from gloam.support.files import cache_root, read_json, read_lines, replacing

CLASS_LIST = "labels.txt"
_NO_CLASSES = ("__ignore__", "_background_")
# The last two are X-AnyLabeling's, which writes the same format.
_AREAS = ("polygon", "rectangle", "circle", "mask", "oriented_rectangle", "rotation", "quadrilateral")


def read(source: Source, problems: Problems) -> Dataset | None:
    """None if `source` has no LabelMe file."""
    files = source.ending_in(".json")
    if not any(mentions(file, b'"shapes"') for file in files):
        return None
    annotations = {}
    for file in progress(files, "Reading labels"):
        if source.partners.beside(file) or mentions(file, b'"shapes"'):
            with problems.guard(Kind.UNREADABLE_LABELS, file):
                if annotation := _read_annotation(file):
                    annotations[file] = annotation
    if not annotations:
        return None
    used = {shape.name for annotation in annotations.values() for shape in annotation.shapes}
    classes = Classes(_listed_classes(source, used), annotations.values())
    return assemble(source, "LabelMe", annotations, classes, problems, _image_elsewhere)


def _listed_classes(source: Source, used: set[str]) -> list[str]:
    """From the file that LabelMe's --labels takes. One that has none of the names in use is another thing."""
    for file in (file for file in source.files if file.name.lower() == CLASS_LIST):
        names = [name for name in map(tidy, read_lines(file)) if name and name not in _NO_CLASSES]
        if not used or used.intersection(names):
            return names
    return []


def _read_annotation(file: Path) -> Annotation | None:
    """None for JSON of another kind."""
    content = read_json(file)
    if not isinstance(content, dict) or "shapes" not in content:
        return None
    with reading(file, "it"):
        name = str(content.get("imagePath") or "").replace("\\", "/")
        width, height = (round(number(content.get(key) or 0, key)) for key in ("imageWidth", "imageHeight"))
        entries = list(content["shapes"])
    shapes, unread = [], []
    for position, entry in enumerate(entries, 1):
        with reading(file, f"shape number {position}"):
            kind = (
                str(entry.get("shape_type") or "polygon").strip().lower()
            )  # the first releases had no other
            label = class_name(entry["label"], "its label")
            if label in _NO_CLASSES or kind not in _AREAS:
                unread.append(label if label in _NO_CLASSES else kind)
            else:
                shapes.append(_shape(entry, label, kind))
    return Annotation(name, (width, height), shapes, unread)


def _shape(entry: dict[str, Any], label: str, kind: str) -> Shape:
    points = entry["points"]
    if not points or not all(isinstance(point, list) and len(point) == 2 for point in points):
        raise ValueError("its points must be a list of [x, y]")
    if len(points) != 2 and (kind == "circle" or (kind == "rectangle" and len(points) != 4)):
        raise ValueError(f"a {kind} has two points, not {len(points)}")
    outline = [number(value, "a coordinate") for point in points for value in point]
    marks = entry | (entry.get("flags") or {})
    shape = Shape(
        label,
        bounds(outline),
        group=None if entry.get("group_id") is None else identifier(entry["group_id"]),
        difficult=flag(marks.get("difficult"), "'difficult'"),
        crowd=flag(marks.get("crowd"), "'crowd'"),
    )
    if kind == "circle":  # its centre, and a point on its rim
        x, y, radius = *outline[:2], math.dist(outline[:2], outline[2:])
        box, outline = ellipse((x - radius, y - radius, x + radius, y + radius))
        return shape._replace(box=box, outline=outline)
    if kind == "mask":
        left, top = map(round, bounds(outline)[:2])
        return shape._replace(box=None, bitmap=partial(_bitmap, entry["mask"], left, top))
    return shape._replace(outline=outline) if kind == "polygon" and len(points) > 2 else shape


def _bitmap(encoded: str, left: int, top: int) -> MaskPatch:
    try:
        with Image.open(io.BytesIO(base64.b64decode(encoded)), formats=["PNG"]) as image:
            return MaskPatch(np.asarray(image.getchannel(0)) > 0, left, top)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError("its mask must be a PNG file in base64") from error


def _image_elsewhere(file: Path) -> Path | None:
    """Outside the folder, or inside the label file. That one is unpacked into the cache."""
    content = read_json(file)
    stated = Path(str(content.get("imagePath") or "").replace("\\", "/"))
    if ".." in stated.parts and os.path.isfile(file.parent / stated):
        return file.parent / stated
    if not content.get("imageData"):
        return None
    try:
        data = base64.b64decode(content["imageData"])
    except (ValueError, TypeError) as error:
        raise GloamError(f"{file}: its imageData is not base64. Put the image beside the file.") from error
    suffix = ".png" if data.startswith(b"\x89PNG") else ".jpg"  # LabelMe embeds no other kind
    image = cache_root() / "embedded" / hashlib.sha256(data).hexdigest()[:32] / (file.stem + suffix)
    if not image.exists():
        with replacing(image) as scratch:
            scratch.write_bytes(data)
    return image
