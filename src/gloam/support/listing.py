"""The files below a folder that are the user's own."""

import os
import re
from pathlib import Path

from gloam.support.defaults import (
    CURVES_NAME,
    DETECTIONS_NAME,
    PICTURES_NAME,
    RUN_LOG_NAME,
    STRESS_CHART_NAME,
    STRESS_NAME,
)
from gloam.support.files import RUNS

# A result that gloam writes -> the pictures that it draws beside it.
_DRAWINGS = {DETECTIONS_NAME: PICTURES_NAME, RUN_LOG_NAME: CURVES_NAME, STRESS_NAME: STRESS_CHART_NAME}


def visible_files(folder: Path) -> list[Path]:
    """Every file below `folder`, sorted, without hidden files, macOS's litter and our own results."""
    found: list[Path] = []
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited:  # a link back up the tree
            folders.clear()
            continue
        visited.add(real)
        ours = {drawing for result, drawing in _DRAWINGS.items() if result in names}
        if Path(parent).name == RUNS.name:  # these two jobs also leave photos and labels there
            ours.update(name for name in folders if re.fullmatch(r"(demo|detect)(-\d+)?", name))
        folders[:] = sorted(name for name in {*folders} - ours if not name.startswith((".", "__MACOSX")))
        found += (Path(parent, name) for name in names if not name.startswith(".") and name not in ours)
    return sorted(found)
