"""ExDark as downloaded: an image tree, a tree of bbGt label files, and imageclasslist.txt."""

import math
import re
from pathlib import Path
from typing import NamedTuple

from gloam.data.dataset import Dataset, Id, Instance, Sample
from gloam.data.entries import bad_line
from gloam.data.pairing import bare_stem, by_stem
from gloam.data.problems import Kind, Problems
from gloam.data.sizes import stored_frame
from gloam.data.source import Source
from gloam.media.images import is_image
from gloam.media.orientation import Header, upright_box
from gloam.support.errors import GloamError
from gloam.support.files import read_lines

CLASSES = (
    *("Bicycle", "Boat", "Bottle", "Bus", "Car", "Cat"),
    *("Chair", "Cup", "Dog", "Motorbike", "People", "Table"),
)
_LABELS = {name.lower(): label for label, name in enumerate(CLASSES)}
_CATEGORIES: dict[Id, int] = {label + 1: label for label in range(len(CLASSES))}
_LIGHT_NAMES = "Low Ambient Object Single Weak Strong Screen Window Shadow Twilight"
_LIGHTS = dict(enumerate(_LIGHT_NAMES.split(), 1))
_PLACES = {1: "indoor", 2: "outdoor"}
_SPLITS = {1: "train", 2: "val", 3: "test"}
_LIST_NAME = "imageclasslist.txt"


class _Listing(NamedTuple):
    split: str | None
    conditions: dict[str, str]


def read(source: Source, problems: Problems) -> Dataset | None:
    """None if the folder has no ExDark_Annno."""
    folder, files = source.path, source.files
    if not any(entry.name.lower().startswith("exdark_ann") for entry in folder.glob("*/")):
        return None
    images = by_stem([path for path in files if is_image(path) and _in_class_folder(path)])
    labels = by_stem([path for path in files if path.suffix.lower() == ".txt" and _in_class_folder(path)])
    list_file = next((path for path in files if path.name.lower() == _LIST_NAME), None)
    if list_file is None:
        # Without it, the official test images would be trained on.
        raise GloamError(f"{folder} has no {_LIST_NAME}, which gives ExDark's splits. Download it to there.")
    listings = _read_list(list_file)

    for stem in sorted(labels.keys() - images.keys()):
        problems.orphan(labels[stem], len(_rows(labels[stem])))
    for stem, path in images.items():
        if stem not in labels:
            problems.unlabelled(path)
        elif stem not in listings:
            problems.unlabelled(path, f"no row in {_LIST_NAME}", len(_rows(labels[stem])))
    samples = []
    for stem, listing in listings.items():
        if stem not in images or stem not in labels:
            continue
        path, header, instances = images[stem], stored_frame(images[stem], problems), None
        with problems.guard(Kind.UNREADABLE_LABELS, labels[stem]):
            instances = _read_labels(labels[stem], header)
        if instances == ():  # every ExDark image shows an object, so this is no background
            problems.unlabelled(path, f"no box in {labels[stem]}")
            continue
        name, size = path.relative_to(folder).as_posix(), (header.width, header.height)
        number = int(stem[5:]) if re.fullmatch(r"2015_\d+", stem) else stem
        samples.append(Sample(path, name, number, *size, instances or (), _CATEGORIES, *listing))
    return Dataset(folder, CLASSES, tuple(samples), "ExDark")


def _in_class_folder(path: Path) -> bool:
    return path.parent.name.lower() in _LABELS


def _rows(path: Path) -> list[tuple[int, list[str]]]:
    """Line number and fields of each line that is not blank or a comment."""
    lines = enumerate(read_lines(path), 1)
    rows = [(number, re.findall(r'[^\s,;|"]+', line)) for number, line in lines]
    return [(number, fields) for number, fields in rows if fields and fields[0][0] not in "%#"]


def _read_list(path: Path) -> dict[str, _Listing]:
    listings: dict[str, _Listing] = {}
    for number, fields in _rows(path):
        if not listings and not is_image(Path(fields[0])):  # the header, or a title above it
            continue
        try:
            name, _, light, place, split = fields
            conditions = {"light": _LIGHTS[int(light)], "place": _PLACES[int(place)]}
            listing = _Listing(_SPLITS[int(split)], conditions)
        except (ValueError, KeyError) as error:
            fault = "expected a name, class, light (1-10), place (1-2) and split (1-3)"
            raise bad_line(path, number, " ".join(fields), fault) from error
        if listings.setdefault(bare_stem(name), listing) != listing:
            raise GloamError(f"{path}, line {number}: {name} is listed twice, differently. Keep one row.")
    return listings


def _read_labels(path: Path, header: Header) -> tuple[Instance, ...]:
    instances = []
    for number, fields in _rows(path):
        try:
            label = _LABELS[fields[0].lower()]
            left, top, width, height = map(float, fields[1:5])
            # Any other count of fields means that a decimal comma split a number.
            if len(fields) not in (5, 12) or not math.isfinite(left + top + width + height):
                raise ValueError
        except (ValueError, KeyError) as error:
            fault = "expected an ExDark class, left, top, width and height, then seven more fields or none"
            raise bad_line(path, number, " ".join(fields), fault) from error
        # ExDark was labelled on the stored pixels, whatever their EXIF orientation.
        instances.append(Instance(upright_box((left, top, left + width, top + height), header), label))
    return tuple(instances)
