"""Writing a data set, images and all, in another format."""

import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image

from gloam.data.conditions import CONDITIONS_NAME, write_conditions
from gloam.data.dataset import Dataset, Sample
from gloam.data.formats import WRITERS, Writer, open_with_warnings
from gloam.data.pairing import plain
from gloam.data.pixels import loaders
from gloam.media.images import is_image, to_bytes
from gloam.support.console import progress
from gloam.support.errors import GloamError
from gloam.support.files import PathLike, new_folder

# What XML or a list of names cannot hold: control characters, line breaks, and bytes that were not UTF-8.
_UNWRITABLE = r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]"


@dataclass(frozen=True)
class Conversion:
    folder: Path
    images: int
    boxes: int
    changes: list[str]  # what was left out, or what the format could not hold


def convert(data: PathLike, to: str, out: PathLike, *, stride: int = 1) -> Conversion:
    """Copies `data` into the new folder `out` in the format `to`. It appears whole, or not at all."""
    if (target := WRITERS.get(to.lower())) is None:
        raise GloamError(f"There is no format '{to}'. Choose from {', '.join(WRITERS)}.")
    if Path(out).resolve().is_relative_to(Path(data).resolve()):
        raise GloamError(
            f"{out} is inside {data}, where it would be read as more labels. Choose another --out."
        )
    with new_folder(Path(out)) as folder:
        source, changes = open_with_warnings(data, need_images=True, stride=stride)
        dataset = replace(source, classes=_plain_classes(source)).having(_copy_images(source, folder, target))
        changes += [f"{count} {fate}" for count, fate in target.write(dataset, folder) if count]
        if not target.holds_conditions and any(sample.conditions for sample in dataset.samples):
            write_conditions(dataset, folder / CONDITIONS_NAME)
            changes.append(f"the images' conditions go to {CONDITIONS_NAME}, for 'gloam eval --conditions'")
    if source.may_resplit and to.lower() != "voc":
        changes.append("every image is in the test split: gloam divides such a list for training only as VOC")
    pairs = zip(source.samples, dataset.samples, strict=True)
    if renamed := sum(old.path.name != new.path.name for old, new in pairs if not old.video):
        changes.append(f"{renamed} images are renamed, so that each has a plain name of its own")
    names = zip(source.classes, dataset.classes, strict=True)
    changes += [
        f"the class {old!a} becomes '{new}', which any file can hold" for old, new in names if old != new
    ]
    boxes = sum(len(sample.instances) for sample in dataset.samples)
    return Conversion(Path(out), len(dataset.samples), boxes, changes)


def _plain_classes(dataset: Dataset) -> tuple[str, ...]:
    taken = dict.fromkeys(map(plain, dataset.classes), 1)
    return tuple(
        _unique(re.sub(_UNWRITABLE, "_", name), taken) if re.search(_UNWRITABLE, name) else name
        for name in dataset.classes
    )


def _copy_images(dataset: Dataset, folder: Path, target: Writer) -> Iterator[Sample]:
    """Image files are copied byte for byte, and frames become JPEG files."""
    taken: dict[str, int] = {}
    for sample, load in zip(progress(dataset.samples, "Copying"), loaders(dataset.samples), strict=True):
        # The name comes from the file that was found, so no label file can steer it out of the folder.
        stem = re.sub(rf'^[\s.]+|\s+$|[\\"]|{_UNWRITABLE}', "_", sample.path.stem)
        stem = _unique(f"{stem}_{sample.frame:04}" if sample.video else stem, taken)
        suffix = sample.path.suffix if is_image(sample.path) else ".jpg"
        path = folder / target.image_folder(sample.split) / (stem + suffix)
        path.parent.mkdir(parents=True, exist_ok=True)
        if sample.video:
            Image.fromarray(to_bytes(load())).save(path, quality=95)
        else:
            shutil.copyfile(sample.path, path)
        yield replace(sample, path=path, name=path.name, video=None, frame=0)


def _unique(stem: str, taken: dict[str, int]) -> str:
    """`taken` counts the tries at each stem, so that many files of one name take linear time."""
    chosen = stem
    while plain(chosen) in taken:
        taken[plain(stem)] += 1
        chosen = f"{stem}-{taken[plain(stem)]}"
    taken[plain(chosen)] = 1
    return chosen
