"""Reading a VOC folder: the devkit's layout, or XML files beside their images."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from gloam.data.dataset import Dataset
from gloam.data.entries import tidy
from gloam.data.per_image import assemble
from gloam.data.problems import Kind, Problems
from gloam.data.shapes import Annotation, Classes
from gloam.data.source import Source, mentions
from gloam.data.voc.annotation import Hand, counted_from_one, read_annotation
from gloam.support.console import progress
from gloam.support.errors import GloamError
from gloam.support.files import read_lines

CLASS_LIST = "labelmap.txt"


def read(source: Source, problems: Problems) -> Dataset | None:
    """None if `source` has no VOC file."""
    found: dict[Path, tuple[Annotation, Hand]] = {}
    for file in progress(source.ending_in(".xml"), "Reading labels"):
        try:
            if content := read_annotation(file):
                found[file] = content
        except GloamError as error:
            claims_to_be = mentions(file, b"<annotation") and not mentions(file, b"<annotations")
            if claims_to_be or source.partners.anywhere(file):
                problems.add(Kind.UNREADABLE_LABELS, file, str(error))
    if not found:
        return None
    # Where most files have fractions, the rest have whole numbers only by chance.
    hands = Counter(hand for annotation, hand in found.values() if annotation.shapes)
    from_one = {
        Hand.WHOLE: hands[Hand.WHOLE] > hands[Hand.FRACTIONS],
        Hand.DECIMALS: not (hands[Hand.FRACTIONS] or hands[Hand.CVAT]),
    }
    annotations = {
        file: counted_from_one(annotation) if from_one.get(hand) else annotation
        for file, (annotation, hand) in found.items()
    }
    classes = Classes(_listed_classes(source, annotations.values()), annotations.values())
    return assemble(source, "VOC", annotations, classes, problems)


def _listed_classes(source: Source, annotations: Iterable[Annotation]) -> Iterable[str]:
    """In CVAT's labelmap.txt. Names that differ only in case are one."""
    has_background = any(shape.name == "background" for one in annotations for shape in one.shapes)
    rows = [line for file in source.files if file.name == CLASS_LIST for line in read_lines(file)]
    spellings: dict[str, str] = {}
    for name in (tidy(row.rsplit(":", 3)[0]) for row in rows if row.strip() and not row.startswith("#")):
        if name != "background" or has_background:
            spellings.setdefault(name.casefold(), name)
    return spellings.values()
