"""A YOLO folder's class names and splits: from data.yaml, or from Darknet's obj.names and lists."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from gloam.data.dataset import UNSPLIT, joins_train_and_val, split_in, split_name
from gloam.data.entries import bytes_of, tidy
from gloam.data.locating import Finder, tails
from gloam.data.problems import Kind, Problems
from gloam.data.source import Source
from gloam.media.images import is_image
from gloam.support.console import log, some_of
from gloam.support.errors import GloamError
from gloam.support.files import read_lines
from gloam.support.listing import visible_files

YAML_SUFFIXES = (".yaml", ".yml")
CLASS_LIST = "classes.txt"
_MOST_CLASSES = 100_000


class Layout(NamedTuple):
    file: Path  # the one that names the classes
    root: Path
    names: dict[int, str]
    splits: dict[Path, set[str]]  # image -> the splits that list it
    keypoints: bool = False  # rows go on past the box with a pose, not with a polygon
    lists_images: bool = False  # it names splits, even if none of them is found


def find_layout(source: Source, problems: Problems) -> Layout | None:
    """None if nothing in `source` gives YOLO classes."""
    candidates = _shallowest(source.ending_in(*YAML_SUFFIXES))
    described = {file: content for file in candidates if (content := _read_yaml(file))}
    described = {file: one for file, one in described.items() if _names_splits(one)} or described
    if len(described) > 1:
        raise GloamError(
            f"{source.path} holds several YOLO files ({some_of(list(described))}). Give one as DATA."
        )
    if described:
        return _from_yaml(*described.popitem(), problems)
    if not (lists := _class_lists(source.files)):
        return None
    names = _listed_names(lists)
    root = Path(os.path.abspath(source.path))
    entries = defaultdict(list)
    for file in sorted(root.glob("[!.]*.[tT][xX][tT]")):
        if (split := split_in(file.stem)) and not joins_train_and_val(file.stem) and _lists_images(file):
            entries[split].append(file.name)
    return Layout(lists[0], root, dict(enumerate(names)), _listed(lists[0], entries, [root], problems))


def _class_lists(files: Iterable[Path]) -> list[Path]:
    return [
        file
        for file in files
        if file.suffix.lower() in (".names", ".labels") or file.name.lower() == CLASS_LIST
    ]


def _listed_names(lists: Sequence[Path]) -> list[str]:
    names, *others = ([tidy(line) for line in read_lines(file) if line.strip()] for file in lists)
    if any(other != names for other in others):
        raise GloamError(f"{some_of(lists)} name different classes. Make them agree, or keep one.")
    return names


def _lists_images(file: Path) -> bool:
    """test.txt may instead be test.jpg's labels."""
    return any(is_image(Path(line.strip().strip('"'))) for line in read_lines(file))


def _shallowest(files: Sequence[Path]) -> list[Path]:
    depth = min((len(file.parts) for file in files), default=0)
    return [file for file in files if len(file.parts) == depth]


def _read_yaml(file: Path) -> dict[str, Any] | None:
    """None for the settings files of other tools."""
    text = bytes_of(file).decode("utf-8-sig", "replace")  # another tool's file may be in any encoding
    if not re.search(r"""\b(names|nc)["']?\s*:""", text.replace("\0", ""), re.IGNORECASE):
        return None
    try:
        # Every value stays text, so that a class called "no" or "007" keeps its name.
        content = yaml.load(text.expandtabs(2), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        read_lines(file)  # names the encoding, if that is the cause
        raise GloamError(f"{file} is not valid YAML ({' '.join(str(error).split())}). Correct it.") from error
    content = {key.lower(): value for key, value in content.items()} if isinstance(content, dict) else {}
    if "names" not in content and not ("nc" in content and _names_splits(content)):  # a model's has `nc` too
        return None
    return content


def _names_splits(content: dict[str, Any]) -> bool:
    return any(split_name(key) and value for key, value in content.items())


def _counted_names(file: Path, count: Any) -> list[str]:
    """For a file with `nc` alone: the names in a class list near it, or else class_0, class_1 and so on."""
    if not (isinstance(count, str) and re.fullmatch(r"\d{1,9}", count) and 0 < int(count) <= _MOST_CLASSES):
        raise GloamError(f"{file}: 'nc' must be the number of classes, up to {_MOST_CLASSES:,}. Correct it.")
    lists = _shallowest(_class_lists(visible_files(file.parent)))
    names = _listed_names(lists) if lists else []
    return names if len(names) == int(count) else [f"class_{key}" for key in range(int(count))]


def _from_yaml(file: Path, content: dict[str, Any], problems: Problems) -> Layout:
    read_lines(file)  # now that it is known to be ours, it must be UTF-8
    given = content.get("names") or ("nc" in content and _counted_names(file, content["nc"])) or []
    pairs = list(given.items() if isinstance(given, dict) else enumerate(given))
    named = all(str(key).isdecimal() and isinstance(name, str) and name.strip() for key, name in pairs)
    if isinstance(given, str) or not pairs or not named:
        raise GloamError(f"{file}: 'names' must list the classes, as in names: [cat, dog]. Correct it.")
    names = dict(sorted((int(key), tidy(name)) for key, name in pairs))

    beside = Path(os.path.abspath(file.parent))
    if not isinstance(written := content.get("path", ""), str):
        raise GloamError(f"{file}: 'path' must be one folder. Correct it.")
    written = written.replace("\\", "/")
    roots = [Path(os.path.abspath(beside / written)), beside]
    if not os.path.isdir(roots[0]):  # as on another machine
        places = [roots[0], *(beside / tail for tail in tails(written, keep_split=False))]
        roots[:1] = Finder().first(places, folders_too=True)[:1]
    splits = _listed(file, content, roots, problems)
    holders = (
        root for root in roots if all(image.is_relative_to(root) for image in splits) and os.path.isdir(root)
    )
    root = next(holders, None) or Path(os.path.commonpath([beside, *splits]))
    outside = [image for image in splits if not image.is_relative_to(beside)]
    if outside and any(beside.glob("*/")):
        log.warning("%s leads out of its own folder, to images such as %s", file, outside[0])
    return Layout(file, root, names, splits, "kpt_shape" in content, _names_splits(content))


def _listed(
    file: Path, entries: dict[str, Any], roots: Sequence[Path], problems: Problems
) -> dict[Path, set[str]]:
    members: dict[str, set[Path]] = defaultdict(set)
    finder = Finder()
    from_roboflow = "roboflow" in entries  # which lists every split, exported or not, one folder too high
    for key, value in entries.items():
        for entry in value if isinstance(value, list) else [value]:
            if (split := split_name(key)) is None or entry in ("", "null", "~"):
                continue
            if not isinstance(entry, str):
                raise GloamError(
                    f"{file}: '{key}' must be a folder, a list file, or a list of them. Correct it."
                )
            if place := _locate(entry.removeprefix("../") if from_roboflow else entry, roots, finder):
                members[split].update(_images_of(place, roots, finder, problems))
            elif split == "test" or (split == "val" and from_roboflow):
                log.warning("%s gives '%s' as its %s split, which is not there", file, entry, split)
            else:
                message = (
                    f"{file} gives '{entry}' as its {split} split, which is not there. Correct the path."
                )
                problems.add(Kind.UNREADABLE_LABELS, file, message)
    for repeat, original in (("test", "val"), ("val", "train")):  # the usual way to write "no such split"
        if members[repeat] == members[original]:
            members[repeat] = set()
    splits: dict[Path, set[str]] = defaultdict(set)
    for split, images in members.items():
        for image in images:
            splits[image] |= set() if image.parent.name == UNSPLIT else {split}  # as `gloam convert` writes
    return splits


def _images_of(place: Path, roots: Sequence[Path], finder: Finder, problems: Problems) -> Iterator[Path]:
    if place.is_dir():
        yield from filter(is_image, visible_files(place))
        return
    for number, line in enumerate(read_lines(place), 1):
        if not (line := line.strip().strip('"')):
            continue
        if (image := _locate(line, [place.parent, *roots], finder)) and image.is_file():
            yield image
        else:
            message = f"{place}, line {number}: there is no image '{line}'. Add it, or remove the line."
            problems.add(Kind.MISSING_IMAGE, place.parent / line, message)


def _locate(entry: str, roots: Sequence[Path], finder: Finder) -> Path | None:
    """As written or, since exports carry paths from other machines, by the longest tail that exists."""
    path = entry.replace("\\", "/")
    places = [Path(os.path.abspath(root / path)) for root in roots]
    places += (root / tail for tail in tails(path) for root in roots)
    found = finder.first(places, folders_too=True)
    return found[0] if len(found) == 1 else None
