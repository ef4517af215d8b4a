"""Filling a template into one file that needs no network and runs no script."""

import base64
import io
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup, escape
from PIL import Image

from gloam.evaluation.gaps import LEAST_TO_JUDGE, LEAST_TO_SHARE
from gloam.support.files import write_lines
from gloam.support.wording import counted, percent, signed, threshold


def write_page(path: Path, template: str, *filters: Callable[..., str], **content: Any) -> None:
    """The template knows each of `filters` by its name."""
    page = _environment(filters).get_template(template).render(**content)
    write_lines(path, [page.encode(errors="replace").decode()])  # a file name need not be valid text


@cache
def _environment(filters: tuple[Callable[..., str], ...]) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gloam.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    usual = (counted, percent, threshold, _signed, _series)
    environment.filters |= {one.__name__.lstrip("_"): one for one in (*usual, *filters)}
    environment.globals |= {"least_to_judge": LEAST_TO_JUDGE, "least_to_share": LEAST_TO_SHARE}
    return environment


def _signed(fraction: float) -> str:
    return signed(fraction).replace("-", "\N{MINUS SIGN}") if float(signed(fraction)) else "0.0"


def _series(items: Iterable[object], most: int = 12) -> Markup:
    """a, b and c. What a template has marked up stays so, and all else is escaped."""
    words = [escape(item) for item in items]
    if len(words) > most + 1:
        words[most:] = [escape(f"{len(words) - most} more")]
    return Markup(" and ").join(filter(None, [Markup(", ").join(words[:-1]), *words[-1:]]))


def thumbnail(pixels: np.ndarray, side: int) -> str:
    picture, content = Image.fromarray(pixels), io.BytesIO()
    picture.thumbnail((side, side))
    picture.save(content, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
