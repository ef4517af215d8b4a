"""The files below a folder that are the user's own."""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gloam.support.console import log, some_of
from gloam.support.defaults import (
    CURVES_NAME,
    DETECTIONS_NAME,
    PICTURES_NAME,
    RUN_LOG_NAME,
    STRESS_CHART_NAME,
    STRESS_NAME,
)
from gloam.support.files import RUNS
from gloam.support.wording import printable

_UNFINISHED, _CROPS = ".gloam-detect", "crops"
_HEAD = 1 << 16  # bytes; enough for a long list of classes and the first image


class Listing(NamedTuple):
    files: list[Path]  # sorted
    unreadable: list[tuple[Path, str]]  # folders, each with a message


def listing(folder: Path, enter: Callable[[Path], bool] = lambda _: True) -> Listing:
    """Without hidden files, macOS's litter, gloam's own output, and folders that `enter` turns down."""
    files: list[Path] = []
    ours: list[Path] = []
    failures: list[OSError] = []
    visited = set()
    for parent, folders, names in os.walk(folder, onerror=failures.append, followlinks=True):
        here, real = Path(parent), os.path.realpath(parent)
        if real in visited:  # a link back up the tree
            folders.clear()
            continue
        visited.add(real)
        output = _output_in(here, {*folders, *names})
        wanted = sorted(
            name for name in folders if not name.startswith((".", "__MACOSX")) and enter(here / name)
        )
        ours += (here / name for name in (*wanted, *names) if name in output)
        folders[:] = (name for name in wanted if name not in output)
        files += (here / name for name in names if not name.startswith(".") and name not in output)
    if ours:
        log.info("Passing over gloam's own output: %s", some_of(ours))
    return Listing(sorted(files), [(Path(failure.filename), _explained(failure)) for failure in failures])


def visible_files(folder: Path) -> list[Path]:
    files, unreadable = listing(folder)
    for _, message in unreadable:
        log.warning("%s", message)
    return files


def _explained(failure: OSError) -> str:
    return (
        f"Cannot read the folder {printable(failure.filename)} ({failure.strerror}). Check its permissions."
    )


def _output_in(folder: Path, entries: set[str]) -> set[str]:
    """A name proves nothing, since other programs also write runs/detect/ and detections.json."""
    output = set()
    if _UNFINISHED in entries:
        output |= {PICTURES_NAME, _CROPS}
    elif DETECTIONS_NAME in entries and (head := _our_detections(folder)):
        output |= {name for name in (PICTURES_NAME, _CROPS) if not _holds_the_source(folder / name, head)}
        if not _first_is_drawn(folder / PICTURES_NAME, head):
            output.discard(PICTURES_NAME)
    if RUN_LOG_NAME in entries and '"format_version"' in _head(folder / "settings.json"):
        output.add(CURVES_NAME)
    if STRESS_NAME in entries and '"format_version"' in _head(folder / STRESS_NAME):
        output.add(STRESS_CHART_NAME)
    if folder.name == RUNS.name:  # these two jobs also leave photos and labels there
        jobs = (name for name in entries if re.fullmatch(r"(demo|detect)(-\d+)?", name))
        output.update(name for name in jobs if _is_our_job(folder / name))
    return output


def _is_our_job(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in (_UNFINISHED, "demo.jpg")) or bool(
        _our_detections(folder)
    )


def _our_detections(folder: Path) -> str:
    head = _head(folder / DETECTIONS_NAME)
    return head if _first("generator", head) == "gloam" else ""


def _holds_the_source(folder: Path, head: str) -> bool:
    source = _first("path", head)
    return bool(source) and (folder.parent / source).resolve().is_relative_to(folder.resolve())


def _first_is_drawn(pictures: Path, head: str) -> bool:
    """Results may have been copied beside other pictures. A camera's have no path to tell by."""
    drawing = pictures / _first("file_name", head)
    with suppress(OSError):
        return not _first("path", head) or any(
            name.startswith(drawing.stem) for name in os.listdir(drawing.parent)
        )
    return False


def _first(key: str, head: str) -> str:
    with suppress(ValueError):
        if found := re.search(rf'"{key}":\s*("(?:[^"\\]|\\.)*")', head):
            return str(json.loads(found[1]))
    return ""


def _head(file: Path) -> str:
    with suppress(OSError), file.open("rb") as opened:
        return opened.read(_HEAD).decode(errors="replace")
    return ""
