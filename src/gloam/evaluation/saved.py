"""An evaluation's matches on disk, from which `gloam compare` works without the data or the model."""

import hashlib
import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gloam.evaluation.matching import Coverage, Matches
from gloam.evaluation.precision import Ranking
from gloam.evaluation.scores import units_of
from gloam.evaluation.subject import Subject
from gloam.support.errors import GloamError, nothing_at
from gloam.support.files import check_version, replacing

FORMAT_VERSION = 1
MATCHES_NAME = "matches.npz"


class SavedMatches(NamedTuple):
    split: str
    classes: dict[str, int]  # the scored ones, with their labels
    images: list[str]  # a digest of each image's file name and labels
    conditions: list[dict[str, str]]
    units: np.ndarray
    ranking: Ranking
    names: list[str]  # of the images
    coverage: Sequence[int]
    subject: Subject | None = None
    unscored_classes: Sequence[str] = ()


def save_matches(matches: Matches, subject: Subject, unscored_classes: list[str], folder: Path) -> None:
    dataset, images = matches.dataset, []
    for sample in dataset.samples:
        labels = [
            (dataset.classes[one.label], [round(edge) for edge in one.box], one.ignored)
            for one in sample.instances
        ]
        images.append(
            hashlib.sha256(repr((sample.path.name, sample.frame, sorted(labels))).encode()).hexdigest()[:16]
        )
    header = {
        "format_version": FORMAT_VERSION,
        "split": subject["split"],
        "classes": {name: label for label, name in matches.classes.items()},
        "images": images,
        "conditions": [dict(sample.conditions) for sample in dataset.samples],
    }
    # Apart from the header, so that 0.2.0 can still read the file.
    about = {
        "names": [sample.name for sample in dataset.samples],
        "coverage": matches.coverage.tolist(),
        "subject": subject,
        "unscored_classes": unscored_classes,
    }
    arrays = {"units": units_of(dataset.samples), **matches.ranking()._asdict()}
    with replacing(folder / MATCHES_NAME) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, header=_packed(header), about=_packed(about), **arrays)


def _packed(content: object) -> np.ndarray:
    return np.frombuffer(json.dumps(content).encode(), np.uint8)


def load_matches(folder: Path) -> SavedMatches:
    file = folder / MATCHES_NAME
    if not folder.exists():
        raise nothing_at(folder)
    if not file.is_file():
        raise GloamError(
            f"{folder} has no {MATCHES_NAME}. Give a folder that 'gloam eval' wrote; for an older one, run "
            f"'gloam eval DATA --detections {folder / 'detections.json'}' first."
        )
    try:
        with np.load(file, allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].tobytes())
            check_version(file, header.pop("format_version"), FORMAT_VERSION)
            count = len(header["images"])
            unnamed = {"names": [""] * count, "coverage": [Coverage.SEARCHED] * count}
            about = json.loads(arrays["about"].tobytes()) if "about" in arrays else unnamed
            return SavedMatches(
                **header,
                **about,
                units=arrays["units"],
                ranking=Ranking(*(arrays[name] for name in Ranking._fields)),
            )
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError, TypeError) as error:
        raise GloamError(f"{file} is damaged. Run 'gloam eval' again.") from error
