"""Matching one list of class names to another."""

import re
import unicodedata
from collections.abc import Sequence

_SYNONYMS = {
    "people": "person",
    "pedestrian": "person",
    "motorbike": "motorcycle",
    "diningtable": "table",
    "aeroplane": "airplane",
    "sofa": "couch",
    "tvmonitor": "tv",
}


def match_classes(source: Sequence[str], target: Sequence[str]) -> dict[int, int]:
    """Index in `source` -> index in `target`, one to one. An exact name beats a looser likeness."""
    pairs: dict[int, int] = {}
    for spelling in (str, _plain, _meaning):
        taken = set(pairs.values())
        free = {spelling(name): index for index, name in enumerate(target) if index not in taken}
        for index, name in enumerate(source):
            if index not in pairs and spelling(name) in free:
                pairs[index] = free.pop(spelling(name))
    return dict(sorted(pairs.items()))


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def _meaning(name: str) -> str:
    return _SYNONYMS.get(_plain(name), _plain(name))
