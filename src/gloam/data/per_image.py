"""A data set from label files that each describe one image, as VOC's and LabelMe's do."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from gloam.data.dataset import Dataset, Sample, splits_by_folder
from gloam.data.pairing import Partners, plain
from gloam.data.problems import Kind, Problems
from gloam.data.shapes import Annotation, Classes, name_unread
from gloam.data.sizes import label_frame
from gloam.data.source import Source
from gloam.data.split_lists import listed_splits
from gloam.support.console import some_of


def assemble(
    source: Source,
    format_name: str,
    annotations: Mapping[Path, Annotation],
    classes: Classes,
    problems: Problems,
    last_resort: Callable[[Path], Path | None] = lambda file: None,
) -> Dataset:
    """`last_resort` may find the image of a label file that has none in the folder."""
    folder = source.path
    images = [file for file in source.images if not file.parent.name.startswith("Segmentation")]
    pairs = _pair(annotations, images, problems)
    by_file, by_image = (
        splits_by_folder([paths.get(file, file).relative_to(folder) for file in annotations])
        for paths in ({}, pairs)
    )
    splits = {file: one or other for file, one, other in zip(annotations, by_file, by_image, strict=True)}
    splits |= listed_splits(source.files, list(annotations), problems)

    samples: list[Sample] = []
    for file, annotation in annotations.items():
        image = pairs.get(file)
        with problems.guard(Kind.UNREADABLE_LABELS, file):
            image = image or last_resort(file)
        if image is None and (problems.need_images or not all(annotation.size)):
            problems.orphan(file, len(annotation.shapes))
            continue
        header = label_frame(file, annotation.size, image, problems)
        place = pairs.get(file) or file.with_suffix(Path(annotation.image_name).suffix or ".jpg")
        labels = classes.instances(file, annotation, header, problems), classes.categories
        name, size = place.relative_to(folder).as_posix(), (header.width, header.height)
        samples.append(Sample(image or place, name, len(samples) + 1, *size, *labels, splits[file]))
    faulty = Partners(problem.file for problem in problems.found if problem.kind == Kind.UNREADABLE_LABELS)
    for image in sorted(set(images) - set(pairs.values())):
        if not faulty.beside(image):
            problems.unlabelled(image)
    name_unread(annotations.items(), problems)
    return Dataset(folder, classes.names, tuple(samples), format_name, has_ids=False)


def _pair(
    annotations: Mapping[Path, Annotation], images: Sequence[Path], problems: Problems
) -> dict[Path, Path]:
    """By the label file's own name first: the name in it is often one from before a renaming."""
    partners = Partners(images)
    near = {file: partners.beside(file) for file in annotations}
    taken = {image for found in near.values() for image in found}
    owners: dict[Path, Path] = {}
    for file, annotation in annotations.items():
        stated = Path(annotation.image_name)
        found = near[file] or [
            image for image in partners.anywhere(file) or partners.anywhere(stated) if image not in taken
        ]
        if len(found) > 1:
            route = os.path.abspath(file.parent / stated)
            found = (
                [image for image in found if os.path.abspath(image) == route]
                or [image for image in found if plain(image.name) == plain(stated.name)]
                or found
            )
        if len(found) > 1:
            message = f"{file} could belong to any of {some_of(found)}. Keep one, or rename the others."
            problems.add(Kind.UNREADABLE_LABELS, file, message)
        if found and (other := owners.setdefault(found[0], file)) != file:
            problems.add(Kind.UNREADABLE_LABELS, file, f"{other} and {file} both label {found[0]}. Keep one.")
        taken.update(found[:1])
    return {file: image for image, file in owners.items()}
