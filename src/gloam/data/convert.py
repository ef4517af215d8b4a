"""Writing a data set, images and all, in another format."""

import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from gloam.data.coco import writing as coco
from gloam.data.conditions import CONDITIONS_NAME, write_conditions
from gloam.data.dataset import Dataset, Sample, image_folder
from gloam.data.formats import open_with_warnings
from gloam.data.pairing import plain
from gloam.data.pixels import loaders
from gloam.data.voc import writing as voc
from gloam.data.yolo import writing as yolo
from gloam.media.images import is_image, to_bytes
from gloam.support.console import progress
from gloam.support.errors import GloamError
from gloam.support.files import PathLike, new_folder


class _Target(NamedTuple):
    image_folder: Callable[[str | None], str]  # for a split
    write: Callable[[Dataset, Path], Iterator[tuple[int, str]]]  # yields how many things met which fate
    holds_conditions: bool = False


_TARGETS = {
    "coco": _Target(image_folder, coco.write, holds_conditions=True),
    "yolo": _Target(image_folder, yolo.write),
    "voc": _Target(voc.image_folder, voc.write),
}


@dataclass(frozen=True)
class Conversion:
    folder: Path
    images: int
    boxes: int
    changes: list[str]  # what was left out, or what the format could not hold


def convert(data: PathLike, to: str, out: PathLike, *, stride: int = 1) -> Conversion:
    """Copies `data` into the new folder `out` as coco, yolo or voc. It appears whole, or not at all."""
    if (target := _TARGETS.get(to.lower())) is None:
        raise GloamError(f"There is no format '{to}'. Choose from {', '.join(_TARGETS)}.")
    if Path(out).resolve().is_relative_to(Path(data).resolve()):
        raise GloamError(
            f"{out} is inside {data}, where it would be read as more labels. Choose another --out."
        )
    with new_folder(Path(out)) as folder:
        source, changes = open_with_warnings(data, need_images=True, stride=stride)
        dataset = source.having(_copy_images(source, folder, target))
        changes += [f"{count} {fate}" for count, fate in target.write(dataset, folder) if count]
        if not target.holds_conditions and any(sample.conditions for sample in dataset.samples):
            write_conditions(dataset, folder / CONDITIONS_NAME)
            changes.append(f"the images' conditions go to {CONDITIONS_NAME}, for 'gloam eval --conditions'")
    if source.may_resplit and to.lower() != "voc":
        changes.append("every image is in the test split: gloam divides such a list for training only as VOC")
    pairs = zip(source.samples, dataset.samples, strict=True)
    if renamed := sum(old.path.name != new.path.name for old, new in pairs if not old.video):
        changes.append(f"{renamed} images are renamed, so that each has a plain name of its own")
    boxes = sum(len(sample.instances) for sample in dataset.samples)
    return Conversion(Path(out), len(dataset.samples), boxes, changes)


def _copy_images(dataset: Dataset, folder: Path, target: _Target) -> Iterator[Sample]:
    """Image files are copied byte for byte, and frames become JPEG files."""
    taken: dict[str, int] = {}
    for sample, load in zip(progress(dataset.samples, "Copying"), loaders(dataset.samples), strict=True):
        # The name comes from the file that was found, so no label file can steer it out of the folder.
        stem = re.sub(r'^[\s.]+|\s+$|[\\"\x00-\x1f]', "_", sample.path.stem)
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
