"""Finding the file that a label file names, though it was written on another machine."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath, PureWindowsPath

from gloam.data.dataset import split_in, split_name, split_of_folder
from gloam.data.pairing import plain
from gloam.data.problems import Kind, Problems
from gloam.support.console import some_of


def tails(written: str, keep_split: bool = True) -> list[str]:
    """Where a path from another machine may lead below a folder here, the longest first."""
    parts = [part for part in PurePosixPath(written).parts if part not in ("/", "..")]
    # A tail that has lost the split's name could lead to another split's images.
    splits = (index for index, part in enumerate(parts) if keep_split and split_name(part))
    return ["/".join(parts[start:]) for start in range(max(splits, default=len(parts) - 1) + 1)]


class Finder:
    """Looks for paths as Windows and macOS do, whatever their letter case and Unicode form."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, list[Path]]] = {}
        self._folders: dict[Path, list[Path]] = {}

    def first(self, places: Sequence[Path], folders_too: bool = False) -> list[Path]:
        """The first place that exists as spelt or, failing all, whatever fits the first that has a fit."""
        exists = os.path.exists if folders_too else os.path.isfile
        if exact := next(filter(exists, places), None):
            return [exact]
        return next(filter(None, (list(filter(exists, self._fits(place))) for place in places)), [])

    def image(
        self, file: Path, name: str, folders: Sequence[Path], problems: Problems, also: Sequence[Path] = ()
    ) -> Path | None:
        """The image that `file` lists as `name`. `also` are places to try first."""
        places = [*also, *(folder / name for folder in folders)]
        if ".." in name.split("/") or PureWindowsPath(name).root:  # perhaps a path on another computer
            places += (folder / tail for tail in tails(name) for folder in folders)
        found = self.first(places)
        if len(found) == 1:
            return found[0]
        fault = (
            f"could be any of {some_of(found)}. Spell it as one of them is"
            if found
            else f"is not in {some_of(folders)}. Put the images beside the file, or in images/ next to it"
        )
        problems.add(Kind.MISSING_IMAGE, folders[0] / name, f"{file} lists the image {name}, which {fault}.")
        return None

    def _fits(self, place: Path) -> list[Path]:
        if (folders := self._folders.get(place.parent)) is None:
            absolute = place.parent.absolute()
            folders = [Path(absolute.anchor)]
            for part in absolute.parts[1:]:
                exact = [folder / part for folder in folders if os.path.isdir(folder / part)]
                folders = exact or self._named(part, folders)
            self._folders[place.parent] = folders
        return self._named(place.name, folders)

    def _named(self, name: str, folders: Sequence[Path]) -> list[Path]:
        for folder in folders:
            if folder not in self._listings:
                listing = self._listings[folder] = defaultdict(list)
                with suppress(OSError):
                    for entry in sorted(folder.iterdir()):
                        listing[plain(entry.name)].append(entry)
        return [entry for folder in folders for entry in self._listings[folder].get(plain(name), ())]


def split_of(file: Path) -> str | None:
    """From a word of the file's name (instances_val2017.json), or from its folder (valid/)."""
    return split_in(file.stem) or split_of_folder(file.absolute().parent)


def image_folders(file: Path) -> list[Path]:
    """The folders that the image names in a label file may be relative to, the most specific first."""
    beside = file.absolute().parent
    own_names = {file.stem, file.stem.partition("_")[2]}
    bases = [beside, *_subfolders(beside, {"images", "data"})]
    if beside.name.lower().startswith(("annot", "label")):
        bases += [*_subfolders(beside.parent, {"images", "data"}), beside.parent]
    same_split = [
        folder
        for base in bases
        for folder in base.glob("*/")
        if folder.name in own_names or (split_of_folder(folder) or "") == split_of(file)
    ]
    same_split.sort(key=lambda folder: folder.name not in own_names)
    return [
        *same_split,
        *(inner for folder in same_split for inner in _subfolders(folder, {"images"})),
        *bases,
    ]


def _subfolders(folder: Path, names: set[str]) -> list[Path]:
    return sorted(entry for entry in folder.glob("*/") if entry.name.lower() in names)
