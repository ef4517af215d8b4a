"""Writing labels in the VOC devkit's layout."""

from collections.abc import Iterator
from pathlib import Path

from gloam.data.dataset import Dataset
from gloam.data.voc.annotation import write_annotation
from gloam.data.voc.labels import CLASS_LIST
from gloam.support.files import write_lines


def image_folder(split: str | None) -> str:
    return "JPEGImages"


def write(dataset: Dataset, folder: Path) -> Iterator[tuple[int, str]]:
    (folder / "Annotations").mkdir()
    for sample in dataset.samples:
        write_annotation(folder / "Annotations" / f"{sample.path.stem}.xml", sample, dataset.classes)
    for split in dataset.splits:
        stems = (sample.path.stem for sample in dataset.split(split).samples)
        write_lines(folder / "ImageSets" / "Main" / f"{split}.txt", stems)
    write_lines(folder / CLASS_LIST, (f"{name}:::" for name in dataset.classes))

    instances = [instance for sample in dataset.samples for instance in sample.instances]
    yield sum(instance.mask is not None for instance in instances), "masks are left out"
    yield sum(instance.crowd for instance in instances), "crowd regions become 'difficult' objects"
    merged = len(dataset.classes) - len({name.casefold() for name in dataset.classes})
    yield merged, "classes differ from another only in letter case, and gloam reads such VOC names as one"
    fractional = sum(any(abs(edge - round(edge)) > 0.01 for edge in instance.box) for instance in instances)
    yield fractional, "boxes are rounded to whole pixels"
