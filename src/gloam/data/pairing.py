"""Pairing label files with images, for the formats that have one file for each image."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from gloam.support.errors import GloamError

# Folders that only say which of the two a file is.
_ROLES = re.compile(r"(jpeg|png)?(image|img)s?|annotations?|annots?|labels?|xmls?|jsons?")


def plain(name: str) -> str:
    """File systems and archives differ in letter case, and in how they compose accents."""
    return unicodedata.normalize("NFC", name).casefold()


def bare_stem(name: str) -> str:
    """An image, its label file and its row in a list may disagree on the suffix and its case."""
    return plain(name).partition(".")[0]


def by_stem(paths: Iterable[Path]) -> dict[str, Path]:
    """For the data sets whose files each have a name of their own."""
    found: dict[str, Path] = {}
    for path in paths:
        if (other := found.setdefault(bare_stem(path.name), path)) != path:
            raise GloamError(f"{other} and {path} stand for the same image. Move one out of the data folder.")
    return dict(sorted(found.items()))


def _place(path: Path) -> tuple[str, ...]:
    folders = map(plain, path.parent.parts)
    return *(folder for folder in folders if not _ROLES.fullmatch(folder)), plain(path.stem)


class Partners:
    """Finds the files that belong with a file of the other kind, such as labels/a.txt with images/a.jpg."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._by_place: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for file in files:
            self._by_place[_place(file)].append(file)
            self._by_stem[plain(file.stem)].append(file)

    def beside(self, file: Path) -> Sequence[Path]:
        """Of the same stem, in the same or the twin folder. The same spelling comes before a likeness."""
        found = self._by_place.get(_place(file), ())
        return [partner for partner in found if partner.stem == file.stem] or found

    def anywhere(self, file: Path) -> Sequence[Path]:
        return self._by_stem.get(plain(file.stem), ())
