"""XML label files, in and out."""

import codecs
import re
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from gloam.data.entries import bytes_of
from gloam.support.errors import GloamError

_DECLARED = re.compile(rb"""<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")
_AS_WINDOWS_WRITES = {"gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932", "euc_kr": "cp949"}


def read_xml(file: Path) -> Element:
    """With its tags in lower case, and without their namespaces."""
    data = bytes_of(file).removeprefix(codecs.BOM_UTF8).lstrip()
    try:
        # The parser itself knows no encoding of several bytes but Unicode's.
        declared = _DECLARED.match(data)
        root = ElementTree.fromstring(_decoded(data, declared[1].decode()) if declared else data)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise GloamError(
            f"{file} is not valid XML ({error}). Repair it, or save it again as UTF-8."
        ) from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return root


def _decoded(data: bytes, declared: str) -> str:
    """Editors save a file as UTF-8, and leave its declaration as it was."""
    with suppress(UnicodeDecodeError):
        # A legacy encoding's pair of bytes can pass for one letter of UTF-8, but hardly three of them.
        if (text := data.decode()).isascii() or max(text) >= "\u0800":
            return text
    return data.decode(_AS_WINDOWS_WRITES.get(codecs.lookup(declared).name, declared))


def text_of(element: Element, path: str) -> str:
    return element.findtext(path, "").strip()


def add_texts(parent: Element, **texts: object) -> None:
    for tag, text in texts.items():
        SubElement(parent, tag).text = str(text)


def write_xml(file: Path, root: Element) -> None:
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(file, encoding="utf-8")
