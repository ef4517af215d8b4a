"""XML label files, in and out."""

import re
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from gloam.data.entries import bytes_of
from gloam.support.errors import GloamError

_DECLARED = re.compile(rb"""<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")


def read_xml(file: Path) -> Element:
    """With its tags in lower case, and without their namespaces."""
    data = bytes_of(file).lstrip()
    try:
        # The parser itself knows no encoding of several bytes but Unicode's.
        declared = _DECLARED.match(data)
        root = ElementTree.fromstring(data.decode(declared[1].decode()) if declared else data)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise GloamError(
            f"{file} is not valid XML ({error}). Repair it, or save it again as UTF-8."
        ) from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return root


def text_of(element: Element, path: str) -> str:
    return element.findtext(path, "").strip()


def add_texts(parent: Element, **texts: object) -> None:
    for tag, text in texts.items():
        SubElement(parent, tag).text = str(text)


def write_xml(file: Path, root: Element) -> None:
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(file, encoding="utf-8")
