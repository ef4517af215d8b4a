"""Line charts, in one style."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from gloam.report.pages import embedded
from gloam.support.files import replacing

_STYLE: Any = {
    "text.parse_math": False,  # a class may have dollar signs in its name
    "svg.fonttype": "none",  # the browser's fonts spell more names than Matplotlib's
    "svg.hashsalt": "gloam",
    "font.family": "sans-serif",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.3,
    "legend.frameon": False,
    "legend.fontsize": "small",
}


@contextmanager
def chart(width: float, height: float) -> Iterator[Figure]:
    """Draw and save within the block."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure((width, height), layout="constrained")


def as_image(figure: Figure) -> str:
    content = io.BytesIO()
    figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
    return embedded(content.getvalue(), "image/svg+xml")


def save_chart(figure: Figure, path: Path) -> None:
    with replacing(path) as scratch:
        figure.savefig(scratch, format="png", dpi=110)
