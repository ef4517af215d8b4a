"""The table of label formats, and opening a path as whichever of them it holds."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gloam.data import cure_tsd, exdark
from gloam.data.coco import labels as coco
from gloam.data.coco import writing as to_coco
from gloam.data.cvat import labels as cvat
from gloam.data.cvat import writing as to_cvat
from gloam.data.dataset import Dataset, image_folder
from gloam.data.labelme import labels as labelme
from gloam.data.labelme import writing as to_labelme
from gloam.data.problems import Kind, Problems
from gloam.data.source import Source
from gloam.data.voc import labels as voc
from gloam.data.voc import writing as to_voc
from gloam.data.yolo import labels as yolo
from gloam.data.yolo import writing as to_yolo
from gloam.data.yolo.layout import YAML_SUFFIXES
from gloam.media.video import check_stride
from gloam.support.console import log, some_of
from gloam.support.errors import GloamError, nothing_at
from gloam.support.files import PathLike


class Writer(NamedTuple):
    write: Callable[[Dataset, Path], Iterator[tuple[int, str]]]  # yields how many things met which fate
    image_folder: Callable[[str | None], str] = image_folder  # for a split
    holds_conditions: bool = False


class Format(NamedTuple):
    name: str
    read: Callable[[Source, Problems], Dataset | None]  # None where the source has no such labels
    writer: Writer | None = None
    suffixes: tuple[str, ...] = ()  # of a file that can be DATA by itself
    published: bool = False  # one data set, known by its file names: no other format is then tried


# Between two that label the same images, the earlier is read.
FORMATS = (
    Format("ExDark", exdark.read, published=True),
    Format(cure_tsd.FORMAT, cure_tsd.read, published=True),
    Format("COCO", coco.read, Writer(to_coco.write, holds_conditions=True), (".json",)),
    Format("VOC", voc.read, Writer(to_voc.write, to_voc.image_folder)),
    Format("YOLO", yolo.read, Writer(to_yolo.write), YAML_SUFFIXES),
    Format("LabelMe", labelme.read, Writer(to_labelme.write, to_labelme.image_folder)),
    Format("CVAT", cvat.read, Writer(to_cvat.write), (".xml",)),
)
WRITERS = {one.name.lower(): one.writer for one in FORMATS if one.writer}

_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar")


class _Reading(NamedTuple):
    dataset: Dataset | None
    faults: Problems

    @property
    def fullness(self) -> tuple[int, int]:
        if self.dataset is None:
            return -1, len(self.faults.found)
        return sum(bool(sample.instances) for sample in self.dataset.samples), len(self.dataset.splits)


def open_dataset(source: PathLike, need_images: bool = True, stride: int = 1) -> Dataset:
    """Without `need_images`, stated sizes stand in for images that are absent. `stride` thins out videos."""
    dataset, warnings = open_with_warnings(source, need_images, stride)
    for warning in warnings:
        log.warning("%s", warning)
    return _without_empty_boxes(dataset)


def open_with_warnings(source: PathLike, need_images: bool, stride: int) -> tuple[Dataset, list[str]]:
    """With every box as labelled."""
    problems = Problems(need_images=need_images)
    dataset = read_dataset(source, problems, stride)
    if not dataset.samples:
        reasons = [problem.message for problem in problems.found] or [
            "Check that images and labels are both there."
        ]
        raise GloamError(f"{source} has no labelled images. {_packed(Source(Path(source))) or reasons[0]}")
    return dataset, list(problems.warnings())


def read_dataset(path: PathLike, problems: Problems, stride: int = 1) -> Dataset:
    source = Source(Path(path), stride)
    if not source.path.exists():
        raise nothing_at(path)
    check_stride(stride)
    dataset = _read_fullest(source, problems)
    if dataset is None:
        if faults := [
            problem.message for problem in problems.found if problem.kind == Kind.UNREADABLE_LABELS
        ]:
            raise GloamError(faults[0])
        remedy = _packed(source) or (
            "Give a COCO JSON file, a YOLO data.yaml, a CVAT XML file, or the folder that holds both the "
            f"images and the labels in one of these formats: {', '.join(one.name for one in FORMATS)}. YOLO "
            "labels need a data.yaml or classes.txt that gives the classes."
        )
        raise GloamError(f"Found no labels that gloam reads in {path}. {remedy}")
    if stride > 1 and dataset.format != cure_tsd.FORMAT:
        raise GloamError(f"--stride thins out CURE-TSD's videos, and {path} has none. Leave it out.")
    return dataset


def _read_fullest(source: Source, problems: Problems) -> Dataset | None:
    """A folder may hold several formats. Only the faults of the one that is read count."""
    readings = [_Reading(None, problems.fresh())]
    for one in FORMATS:
        if source.path.is_dir() or source.path.suffix.lower() in one.suffixes:
            faults = problems.fresh()
            readings.append(_Reading(one.read(source, faults), faults))
            if one.published and readings[-1].dataset:
                break
    # A file from `gloam masks` must not stand in for the labels that it was made from.
    originals = [one for one in readings if one.dataset and not one.dataset.stand_in]
    dataset, faults = max(originals or readings, key=lambda reading: reading.fullness)
    problems.found += faults.found
    problems.unplaced_boxes += faults.unplaced_boxes
    for other, _ in originals:
        if dataset and other and other is not dataset:
            message = (
                f"Reading the {dataset.format} labels of {source.path}, and not its {other.format} ones, "
                "which cover no more images. To use those, give their file as DATA, or move the others away."
            )
            problems.add(Kind.UNREAD_LABELS, source.path, message)
    return dataset


def _packed(source: Source) -> str:
    """The remedy where data may still be in archives, or else nothing."""
    if not (archives := source.ending_in(*_ARCHIVES)):
        return ""
    return f"gloam does not look into an archive: unpack {some_of(archives)}, and give the folder as DATA."


def _without_empty_boxes(dataset: Dataset) -> Dataset:
    """No detection can match such a box, so it would count as a miss."""
    samples, names = list(dataset.samples), []
    for index, sample in enumerate(samples):
        if not all(map(sample.is_object, sample.instances)):
            samples[index] = replace(sample, instances=tuple(filter(sample.is_object, sample.instances)))
            names += [sample.name] * (len(sample.instances) - len(samples[index].instances))
    if names:
        log.warning(
            "%d boxes are empty, inverted or outside their image, and are left out: %s",
            *(len(names), some_of(list(dict.fromkeys(names)), 50)),
        )
    return dataset.having(samples)
