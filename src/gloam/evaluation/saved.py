"""An evaluation's matches on disk, from which `gloam compare` works without the data or the model."""

import hashlib
import json
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gloam.evaluation.matching import Matches
from gloam.evaluation.precision import Ranking
from gloam.evaluation.scores import units_of
from gloam.support.errors import GloamError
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


def save_matches(matches: Matches, split: str, folder: Path) -> None:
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
        "split": split,
        "classes": {name: label for label, name in matches.classes.items()},
        "images": images,
        "conditions": [dict(sample.conditions) for sample in dataset.samples],
    }
    arrays = {"units": units_of(dataset.samples), **matches.ranking()._asdict()}
    with replacing(folder / MATCHES_NAME) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def load_matches(folder: Path) -> SavedMatches:
    file = folder / MATCHES_NAME
    if not folder.exists():
        raise GloamError(f"{folder} does not exist. Check the path.")
    if not file.is_file():
        raise GloamError(
            f"{folder} has no {MATCHES_NAME}. Give a folder that 'gloam eval' wrote; for an older one, run "
            f"'gloam eval DATA --detections {folder / 'detections.json'}' first."
        )
    try:
        with np.load(file, allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].tobytes())
            check_version(file, header.pop("format_version"), FORMAT_VERSION)
            return SavedMatches(
                **header, units=arrays["units"], ranking=Ranking(*(arrays[name] for name in Ranking._fields))
            )
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError, TypeError) as error:
        raise GloamError(f"{file} is damaged. Run 'gloam eval' again.") from error
