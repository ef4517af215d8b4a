"""An upload's state, as the page shows it."""

import base64
from collections import Counter
from functools import partial
from pathlib import Path
from typing import TypedDict
from urllib.parse import quote

import jinja2

from gloam.app.lane import Lane
from gloam.app.upload import Run, Upload
from gloam.support.wording import counted

ASSETS = Path(__file__).with_name("assets")
FILES_ROUTE = "/files"
templates = jinja2.Environment(loader=jinja2.FileSystemLoader(ASSETS), autoescape=True)
templates.filters["most_first"] = lambda counts: Counter(counts).most_common()


class View(TypedDict):
    state: str  # working, stoppable, stopped or done
    status: str
    share: float | None  # of the work that is done
    results: str  # HTML
    stale: bool  # whether they are from earlier settings


def view_of(upload: Upload) -> View:
    run, finished = upload.run, upload.finished
    if not run:
        return View(state="working", status="Starting", share=None, results="", stale=False)
    render = partial(
        templates.get_template("results.html").render,
        address=lambda file: f"{FILES_ROUTE}/{quote(file.relative_to(upload.folder.parent).as_posix())}",
        glimpse=_glimpse,
    )
    if run is finished:
        state, status = _ending(run)
        return View(state=state, status=status, share=None, results=render(run=run), stale=False)
    done, total = run.pace.done, run.pace.total
    total = min(total, run.pace.last_frame or total)
    loading = [model for model in run.settings.models if not upload.shelf.is_loaded(model)]
    if upload.stopping:
        status = "Stopping"
    elif loading:
        status = f"Loading {' and '.join(loading)}"
    else:
        status = f"{done} of {total} frames" if total > 1 else "Detecting"
    # A redraw is soon done, and the picture should not jump meanwhile.
    earlier = finished if finished and (total <= 1 or _redraws(run, finished)) else None
    return View(
        state="stoppable" if total > 1 and not upload.stopping else "working",
        status=status,
        share=done / total if total > 1 else None,
        results=render(run=earlier) if earlier else render(run=run, live=True) if total > 1 else "",
        stale=bool(earlier),
    )


def _redraws(run: Run, earlier: Run) -> bool:
    return (run.settings.seen, run.pace.last_frame) == (earlier.settings.seen, earlier.pace.last_frame)


def _ending(run: Run) -> tuple[str, str]:
    read = [lane for lane in run.lanes if not lane.error]
    if not read:
        return "done", "No result"
    frames = read[0].totals["frames"]
    if not read[0].whole:
        return "stopped", f"Stopped after {frames} of {run.pace.total} frames"
    return "done", counted(frames, "frame") if frames else "Photo"


def _glimpse(lane: Lane) -> str | None:
    jpeg = lane.glimpse()
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}" if jpeg else None
