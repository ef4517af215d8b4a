"""Where a COCO data set keeps its annotation files."""

import re
from pathlib import Path
from typing import Any

from gloam.data.coco.fields import is_data_set
from gloam.data.dataset import UNSPLIT, joins_train_and_val
from gloam.data.entries import bytes_of
from gloam.data.locating import split_of
from gloam.data.problems import Kind, Problems
from gloam.data.source import Source
from gloam.support.console import log, some_of
from gloam.support.defaults import DETECTIONS_NAME
from gloam.support.errors import GloamError
from gloam.support.files import read_json

GENERATOR = "gloam"
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")


def annotation_files(source: Source, problems: Problems) -> dict[Path, dict[str, Any]]:
    """The file itself, or a folder's one file for each split, with their content."""
    path = source.path
    if path.is_file():
        if is_data_set(content := read_json(path)):
            return {path: content}
        raise GloamError(
            f"{path} is not a COCO data set, which has lists of 'images', 'annotations' and 'categories'. "
            "Export the labels as COCO JSON or, for LabelMe's files, give their folder."
        )

    nearby = sorted([*path.glob("[!.]*.[jJ][sS][oO][nN]"), *path.glob("[!.]*/[!.]*.[jJ][sS][oO][nN]")])
    found = {file: content for file in nearby if (content := _labels_in(file, source))}
    # A file from `gloam masks`, saved beside its source, is not more labels.
    covered = {split_of(file) for file, content in found.items() if not written_by_gloam(content)}
    found = {
        file: content
        for file, content in found.items()
        if not (written_by_gloam(content) and covered and split_of(file) in {*covered, None})
    }
    apart = {file: content for file, content in found.items() if not joins_train_and_val(file.stem)}
    found = apart if "train" in map(split_of, apart) else found
    chosen = {
        file: content for file, content in found.items() if split_of(file) or UNSPLIT in file.stem
    } or found
    if len({split_of(file) for file in chosen}) < len(chosen):
        raise GloamError(
            f"{path} holds several COCO files ({some_of(list(chosen))}). Give one file as DATA, or keep "
            "one for each split with train, val or test in its name."
        )
    for file in sorted(found.keys() - chosen.keys()):
        problems.add(
            Kind.UNREAD_LABELS,
            file,
            f"Not reading {file}: no split in the name. Put train, val or test in it.",
        )
    return chosen


def _labels_in(file: Path, source: Source) -> dict[str, Any] | None:
    """None for the other JSON files that a data folder collects."""
    if file.name.startswith(_OTHER_TASKS):
        return None
    try:
        content = read_json(file)
    except GloamError as error:
        if source.partners.beside(file):  # about one image, so another format's
            return None
        named = split_of(file) or re.search("annot|label|instances|coco", file.name.lower())
        if named and not _is_other_json(file):
            raise
        log.warning("Skipping a file: %s", error)
        return None
    if not is_data_set(content):
        if isinstance(content, dict) and "images" in content:
            log.warning("Not reading %s: it lacks 'annotations' or 'categories'", file)
        return None
    entries = content["annotations"]
    scored = all(isinstance(entry, dict) and "score" in entry for entry in entries)
    scored = scored and bool(entries or file.name == DETECTIONS_NAME)
    return None if scored and written_by_gloam(content) else content  # detections are not truth


def _is_other_json(file: Path) -> bool:
    """Of one that does not parse, such as train_log.json with a record on each line."""
    content = bytes_of(file)
    keys = rb'"(images|annotations|categories|info|licenses)"'
    return bool(re.match(rb'\W*"[^"]*"\s*:', content)) and not re.search(keys, content)


def written_by_gloam(content: dict[str, Any]) -> bool:
    return isinstance(content.get("info"), dict) and content["info"].get("generator") == GENERATOR
