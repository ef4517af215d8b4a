"""Recognising a label format from a path."""

from pathlib import Path

from gloam.data import cure_tsd, exdark
from gloam.data.coco import labels as coco
from gloam.data.coco.layout import annotation_files, written_by_gloam
from gloam.data.dataset import Dataset
from gloam.data.problems import Kind, Problems
from gloam.data.voc import labels as voc
from gloam.data.yolo import labels as yolo
from gloam.data.yolo.layout import YAML_SUFFIXES
from gloam.media.video import check_stride
from gloam.support.console import log
from gloam.support.errors import GloamError
from gloam.support.files import PathLike
from gloam.support.listing import visible_files


def open_dataset(source: PathLike, need_images: bool = True, stride: int = 1) -> Dataset:
    """Without `need_images`, stated sizes stand in for images that are absent. `stride` thins out videos."""
    dataset, warnings = open_with_warnings(source, need_images, stride)
    for warning in warnings:
        log.warning("%s", warning)
    return dataset


def open_with_warnings(source: PathLike, need_images: bool, stride: int) -> tuple[Dataset, list[str]]:
    problems = Problems(need_images=need_images)
    dataset = read_dataset(source, problems, stride)
    if not dataset.samples:
        reasons = [problem.message for problem in problems.found] or [
            "Check that images and labels are both there."
        ]
        raise GloamError(f"{source} has no labelled images. {reasons[0]}")
    return dataset, list(problems.warnings())


def read_dataset(source: PathLike, problems: Problems, stride: int = 1) -> Dataset:
    path = Path(source)
    if not path.exists():
        raise GloamError(f"{path} does not exist. Check the path.")
    check_stride(stride)
    dataset = _read_folder(path, problems, stride) if path.is_dir() else _read_file(path, problems)
    if dataset is None:
        faults = [problem.message for problem in problems.found if problem.kind == Kind.UNREADABLE_LABELS]
        raise GloamError(
            faults[0]
            if faults
            else f"Found no labels that gloam reads in {path}. Give a COCO JSON file, a YOLO data.yaml, or "
            "the folder that holds both the images and the labels of COCO, YOLO, VOC, ExDark or CURE-TSD "
            "data. YOLO labels need a data.yaml or classes.txt that names the classes."
        )
    if stride > 1 and dataset.format != cure_tsd.FORMAT:
        raise GloamError(f"--stride thins out CURE-TSD's videos, and {path} has none. Leave it out.")
    return dataset


def _read_file(file: Path, problems: Problems) -> Dataset | None:
    if file.suffix.lower() in YAML_SUFFIXES:
        return yolo.read(file, (), problems)
    if file.suffix.lower() == ".json":
        return coco.read(file, annotation_files(file, problems), problems)
    return None


def _read_folder(folder: Path, problems: Problems, stride: int) -> Dataset | None:
    if exdark.recognises(folder):
        return exdark.read(folder, problems)
    files = visible_files(folder)
    if dataset := cure_tsd.read(folder, files, problems, stride):
        return dataset
    return _read_fullest(folder, files, problems)


def _read_fullest(folder: Path, files: list[Path], problems: Problems) -> Dataset | None:
    """A folder may hold several general formats. Only the faults of the one that is read count."""
    in_coco, in_voc, in_yolo = (problems.fresh() for _ in range(3))
    coco_files = annotation_files(folder, in_coco)
    readings = [(voc.read(folder, files, in_voc), in_voc), (yolo.read(folder, files, in_yolo), in_yolo)]
    # A file from `gloam masks` must not stand in for the labels that it was made from.
    derived = all(map(written_by_gloam, coco_files.values())) and any(dataset for dataset, _ in readings)
    if coco_files and not derived:
        readings.insert(0, (coco.read(folder, coco_files, in_coco), in_coco))

    def fullness(reading: tuple[Dataset | None, Problems]) -> tuple[int, int]:
        dataset, faults = reading
        if dataset is None:
            return -1, len(faults.found)
        return sum(bool(sample.instances) for sample in dataset.samples), len(dataset.splits)

    dataset, faults = max(readings, key=fullness)
    problems.found += faults.found
    problems.unplaced_boxes += faults.unplaced_boxes
    for other, _ in readings:
        if dataset and other and other is not dataset:
            message = (
                f"Reading the {dataset.format} labels of {folder}, and not its {other.format} ones, which "
                "cover no more images. To use those, give their file as DATA, or move the others away."
            )
            problems.add(Kind.UNREAD_LABELS, folder, message)
    return dataset
