"""Reading a VOC folder: the devkit's layout, or XML files beside their images."""

from collections.abc import Sequence
from pathlib import Path

from gloam.data.dataset import Dataset, Id, Instance, Sample, splits_by_folder
from gloam.data.pairing import Partners, plain
from gloam.data.problems import Kind, Problems
from gloam.data.sizes import label_frame
from gloam.data.voc.annotation import Annotation, read_annotation
from gloam.data.voc.lists import listed_splits
from gloam.media.images import is_image
from gloam.media.orientation import upright_box
from gloam.support.console import progress, some_of
from gloam.support.files import read_lines

CLASS_LIST = "labelmap.txt"


def read(folder: Path, files: Sequence[Path], problems: Problems) -> Dataset | None:
    """None if there is no VOC file among `files`."""
    annotations = {}
    for file in progress([file for file in files if file.suffix.lower() == ".xml"], "Reading labels"):
        with problems.guard(Kind.UNREADABLE_LABELS, file):
            if annotation := read_annotation(file):
                annotations[file] = annotation
    if not annotations:
        return None
    images = [file for file in files if is_image(file) and not file.parent.name.startswith("Segmentation")]
    pairs = _pair(annotations, images, problems)
    by_xml, by_image = (
        splits_by_folder([paths.get(file, file).relative_to(folder) for file in annotations])
        for paths in ({}, pairs)
    )
    splits = {file: one or other for file, one, other in zip(annotations, by_xml, by_image, strict=True)}
    splits |= listed_splits(files, list(annotations), problems)
    classes = _classes(annotations, files)
    labels = {name.casefold(): label for label, name in enumerate(classes)}
    categories: dict[Id, int] = {label + 1: label for label in labels.values()}

    samples: list[Sample] = []
    for file, annotation in annotations.items():
        image = pairs.get(file)
        if image is None and (problems.need_images or not all(annotation.size)):
            problems.orphan(file, len(annotation.objects))
            continue
        header = label_frame(file, annotation.size, image, problems)
        image = image or file.with_suffix(Path(annotation.image_name).suffix or ".jpg")
        instances = tuple(
            Instance(upright_box(box, header), labels[name.casefold()], difficult=difficult)
            for name, box, difficult in annotation.objects
        )
        name, size = image.relative_to(folder).as_posix(), (header.width, header.height)
        samples.append(Sample(image, name, len(samples) + 1, *size, instances, categories, splits[file]))
    faulty = Partners(problem.file for problem in problems.found if problem.kind == Kind.UNREADABLE_LABELS)
    for image in sorted(set(images) - set(pairs.values())):
        if not faulty.beside(image):
            problems.unlabelled(image)
    return Dataset(folder, classes, tuple(samples), "VOC")


def _pair(
    annotations: dict[Path, Annotation], images: Sequence[Path], problems: Problems
) -> dict[Path, Path]:
    """By the XML file's own name first: <filename> often still holds a name from before a renaming."""
    partners = Partners(images)
    near = {file: partners.beside(file) for file in annotations}
    taken = {image for found in near.values() for image in found}
    owners: dict[Path, Path] = {}
    for file, annotation in annotations.items():
        stated = Path(annotation.image_name)
        found = near[file] or [
            image for image in partners.anywhere(file) or partners.anywhere(stated) if image not in taken
        ]
        found = [image for image in found if plain(image.name) == plain(stated.name)] or found
        if len(found) > 1:
            message = f"{file} could belong to any of {some_of(found)}. Keep one, or rename the others."
            problems.add(Kind.UNREADABLE_LABELS, file, message)
        if found and (other := owners.setdefault(found[0], file)) != file:
            problems.add(Kind.UNREADABLE_LABELS, file, f"{other} and {file} both label {found[0]}. Keep one.")
        taken.update(found[:1])
    return {file: image for image, file in owners.items()}


def _classes(annotations: dict[Path, Annotation], files: Sequence[Path]) -> tuple[str, ...]:
    """In the order of CVAT's labelmap.txt, then alphabetical. Names that differ only in case are one."""
    used = sorted(
        {entry.name for annotation in annotations.values() for entry in annotation.objects},
        key=lambda name: (name.casefold(), name.swapcase()),
    )
    rows = [line for file in files if file.name == CLASS_LIST for line in read_lines(file)]
    listed = [row.rsplit(":", 3)[0].strip() for row in rows if row.strip() and not row.startswith("#")]
    spellings: dict[str, str] = {}
    for name in (*listed, *used):
        if name != "background" or name in used:
            spellings.setdefault(name.casefold(), name)
    return tuple(spellings.values())
