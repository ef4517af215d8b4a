"""Filling a template into one file that needs no network and runs no script."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from gloam.support.files import write_lines
from gloam.support.wording import counted, percent, signed, threshold


def write_page(path: Path, template: str, **content: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gloam.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {function.__name__: function for function in (counted, percent, signed, threshold)}
    page = environment.get_template(template).render(**content)
    write_lines(path, [page.encode(errors="replace").decode()])  # a file name need not be valid text


def embedded(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def thumbnail(pixels: np.ndarray, side: int) -> str:
    picture, content = Image.fromarray(pixels), io.BytesIO()
    picture.thumbnail((side, side))
    picture.save(content, "JPEG", quality=88)
    return embedded(content.getvalue(), "image/jpeg")
