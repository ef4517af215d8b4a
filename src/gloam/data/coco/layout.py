"""Where a COCO data set keeps its annotation files and its images."""

import re
from pathlib import Path
from typing import Any

from gloam.console import log, some_of
from gloam.data.coco.fields import is_data_set
from gloam.data.dataset import split_name
from gloam.errors import GloamError
from gloam.files import read_json

GENERATOR = "gloam"
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")


def annotation_files(path: Path) -> dict[Path, dict[str, Any]]:
    """The file itself, or a folder's one file for each split, with their content."""
    if path.is_file():
        if not is_data_set(content := read_json(path)):
            raise GloamError(
                f"{path} is not a COCO data set, which has lists of 'images', 'annotations' and "
                "'categories'. Export the labels as COCO JSON."
            )
        return {path: content}

    nearby = sorted([*path.glob("[!.]*.[jJ][sS][oO][nN]"), *path.glob("[!.]*/[!.]*.[jJ][sS][oO][nN]")])
    contents = ((file, read_json(file)) for file in nearby if not file.name.startswith(_OTHER_TASKS))
    found = {file: content for file, content in contents if is_data_set(content)}
    # gloam's own results, saved beside the labels, are not more labels.
    found = {file: content for file, content in found.items() if not _written_by_gloam(content)} or found
    chosen = {file: content for file, content in found.items() if split_of(file)} or found
    if len({split_of(file) for file in chosen}) < len(chosen):
        raise GloamError(
            f"{path} holds several COCO files ({some_of(list(chosen))}). Give one file as DATA, or keep "
            "one for each split with train, val or test in its name."
        )
    if unused := [file for file in found if file not in chosen]:
        log.warning("Not reading %s: no split in the name", some_of(unused))
    return chosen


def split_of(file: Path) -> str | None:
    """From a word of the file's name (instances_val2017.json), or from its folder (valid/)."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", file.stem)
    named = [split for split in map(split_name, words) if split]
    return named[-1] if named else split_name(file.absolute().parent.name.rstrip("0123456789"))


def image_folders(file: Path) -> list[Path]:
    """The folders that the file's `file_name`s may be relative to, the most specific first."""
    beside = file.absolute().parent
    own_names = {file.stem, file.stem.partition("_")[2]}
    bases = [beside, *_subfolders(beside, {"images", "data"})]
    if beside.name.lower().startswith(("annot", "label")):
        bases += [*_subfolders(beside.parent, {"images", "data"}), beside.parent]
    same_split = [
        folder
        for base in bases
        for folder in base.glob("*/")
        if folder.name in own_names or (split_name(folder.name) or "") == split_of(file)
    ]
    return [
        *same_split,
        *(inner for folder in same_split for inner in _subfolders(folder, {"images"})),
        *bases,
    ]


def _subfolders(folder: Path, names: set[str]) -> list[Path]:
    return sorted(entry for entry in folder.glob("*/") if entry.name.lower() in names)


def _written_by_gloam(content: dict[str, Any]) -> bool:
    return isinstance(content.get("info"), dict) and content["info"].get("generator") == GENERATOR
