"""Detecting in files and folders, and writing the results."""

import os
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from gloam.console import log, progress
from gloam.data.coco.writing import image_entry, write_detections
from gloam.defaults import DETECTIONS_NAME, PICTURES_NAME, SCORE
from gloam.errors import GloamError
from gloam.files import PathLike, output_folder, visible_files
from gloam.inference.detector import Detector, Prepared, load
from gloam.media.drawing import draw, save_picture
from gloam.media.images import IMAGE_SUFFIXES, is_image, read_image
from gloam.threads import prefetch


@dataclass
class DetectionSummary:
    folder: Path
    images: int = 0
    objects: Counter[str] = field(default_factory=Counter)
    unreadable: list[Path] = field(default_factory=list)


def detect(
    sources: PathLike | Sequence[PathLike],
    *,
    model: PathLike | Detector | None = None,
    out: PathLike | None = None,
    score: float = SCORE,
    masks: bool = False,
    pictures: bool = True,
    device: str | None = None,
) -> DetectionSummary:
    """Writes detections.json and pictures for image files and folders. Unreadable files are skipped."""
    names = _named_images([sources] if isinstance(sources, str | os.PathLike) else sources)
    with output_folder(out, "detect", [DETECTIONS_NAME, PICTURES_NAME]) as folder:
        detector = model if isinstance(model, Detector) else load(model, device=device)
        return _detect_into(folder, names, detector, score, masks, pictures)


def _detect_into(
    folder: Path, names: dict[Path, str], detector: Detector, score: float, masks: bool, pictures: bool
) -> DetectionSummary:
    summary = DetectionSummary(folder)
    waiting: deque[tuple[Path, np.ndarray]] = deque()

    def decode(path: Path) -> tuple[Path, np.ndarray, Prepared] | GloamError:
        try:
            pixels = read_image(path)
        except GloamError as error:
            return error
        return path, pixels, detector.prepare_pixels(pixels)

    def readable() -> Iterator[Prepared]:
        for path, decoded in zip(progress(names, "Detecting"), prefetch(decode, names), strict=True):
            if not isinstance(decoded, GloamError):
                waiting.append(decoded[:2])
                yield decoded[2]
            elif len(names) == 1:
                raise decoded
            else:
                log.error("%s", decoded)
                summary.unreadable.append(path)

    file = folder / DETECTIONS_NAME
    results = []
    for found in detector.run(readable(), score, masks):
        path, pixels = waiting.popleft()
        results.append((image_entry(path, names[path], found.width, found.height, file), found.to_coco()))
        summary.images += 1
        summary.objects.update(found.names)
        if pictures:
            save_picture(draw(pixels, found), folder / PICTURES_NAME / names[path])
    write_detections(file, dict(enumerate(detector.classes, 1)), results)
    return summary


def _named_images(sources: Sequence[PathLike]) -> dict[Path, str]:
    """Each image with its path below the sources' common folder, so that no two share a name."""
    images: list[Path] = []
    roots = []
    for source in sources:
        path = Path(os.path.abspath(source))
        if not path.exists():
            raise GloamError(f"{source} does not exist. Check the path.")
        roots.append(path if path.is_dir() else path.parent)
        found = list(filter(is_image, visible_files(path))) if path.is_dir() else [path]
        if not found:
            raise GloamError(
                f"{source} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))}). Check the path."
            )
        images += found
    if not images:
        raise GloamError("There is nothing to detect in. Give at least one image or folder.")
    root = os.path.commonpath(roots)
    return {path: path.relative_to(root).as_posix() for path in images}
