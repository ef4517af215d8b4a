"""How a model's score falls as its own test pictures get darker, hazier or worse in ten other ways."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gloam.analysis.stress_file import FORMAT_VERSION, continued, finished, in_order, read_stress
from gloam.data.classes import match_classes
from gloam.data.dataset import Dataset, Sample
from gloam.data.formats import open_dataset
from gloam.data.leaks import SeenImages
from gloam.data.pixels import loaders
from gloam.data.splits import for_scoring, split_note
from gloam.detectors.opening import ModelSource
from gloam.evaluation.matching import match
from gloam.evaluation.running import as_results, scored_pairs
from gloam.evaluation.scores import box_scores
from gloam.evaluation.subject import Subject, data_name, options_of
from gloam.media.images import to_bytes
from gloam.pipeline.detector import Detector, load
from gloam.pipeline.filters import ClassNames
from gloam.pipeline.flow import Picture, Request
from gloam.report.stress import CLEAN, Cell, Stress, write_stress
from gloam.support.console import log, progress
from gloam.support.defaults import STRESS_CHART_NAME, STRESS_NAME, Precision
from gloam.support.errors import GloamError
from gloam.support.files import PathLike, new_file, write_json
from gloam.support.threads import prefetch
from gloam.support.wording import split_title
from gloam.weather.challenges import CHALLENGES, LEVELS, challenged
from gloam.weights.locating import exported_file

_KEPT_IMAGES = 400
_USUAL_IMAGES = 20
PAGE_NAME = "stress.html"


def stress(
    data: PathLike,
    model: ModelSource | Detector = None,
    *,
    out: PathLike,
    challenges: str | Iterable[str] | None = None,
    levels: str | int | Iterable[int] | None = None,
    split: str | None = None,
    images: int | None = None,
    mapping: Mapping[str, str] | None = None,
    stride: int = 1,
    seed: int = 0,
    size: int | None = None,
    classes: ClassNames = None,
    precision: Precision = "auto",
    device: str | None = None,
) -> Stress:
    """Scores a sample of `data` clean and under each of `challenges` at each of `levels`, by default all.

    What `out` already holds of the same test is kept, so another call resumes or widens it.
    """
    if seed < 0 or (images is not None and images < 1):
        raise GloamError("The seed must be 0 or more, and the number of images 1 or more.")
    cells = [(CLEAN, 0), *itertools.product(_chosen_challenges(challenges), _chosen_levels(levels))]
    folder, whole = Path(out), open_dataset(data, stride=stride)
    stored = read_stress(folder / STRESS_NAME) if (folder / STRESS_NAME).exists() else None
    for product in () if stored else (PAGE_NAME, STRESS_CHART_NAME):
        new_file(folder / product)
    opened = partial(load, model, size=size, classes=classes, device=device)
    detector = opened(precision=precision)
    began_in: Any = _precision_of(stored, model, detector) if stored else detector.precision
    if precision == "auto" and began_in != detector.precision:
        with suppress(GloamError):  # if the model cannot run so, `continued` says what differs
            detector = opened(precision=began_in)
    seen_images = SeenImages.from_notes(detector.traits.notes)
    name, part = for_scoring(whole, split, seen_images)
    pairs = scored_pairs(detector, whole, mapping)
    count = images or (stored["images"] if stored else _affordable(detector))
    sample = _sample(part, set(pairs.values()), count, seed)
    if len(sample.samples) < len(part.samples):
        log.info(
            "Using %d of the %d %s images (seed %d); --images changes that",
            len(sample.samples),
            len(part.samples),
            name,
            seed,
        )
    subject: Subject = {
        "model": detector.traits.name,
        "precision": detector.precision,
        "options": options_of(detector, mapping, size),
        "notes": [],
        "data": data_name(whole),
        "split": split_title(name, split_note(whole, name, seen_images, stride)),
    }
    result: Stress = {
        "format_version": FORMAT_VERSION,
        "model": detector.digest(),
        "data": f"{sample.signature()}, classes {pairs}",
        "model_name": subject["model"],
        "data_name": subject["data"],
        "precision": detector.precision,
        "split": subject["split"],
        "images": len(sample.samples),
        "of_images": len(part.samples),
        "seed": seed,
        "scores": {},
    }
    if stored:
        result = continued(folder, stored | {"precision": began_in}, result)
    left = [cell for cell in cells if cell not in finished(result)]
    if left:
        log.info("If this is interrupted, the same command with --out %s resumes it", folder)
    seeds = [seed + int(one.digest, 16) for one in sample.samples]
    # Decoded once where they fit in memory: reaching a frame of a video can take longer than detecting in it.
    fits = len(seeds) <= _KEPT_IMAGES // (20 if detector.traits.tile else 1)
    kept = list(_seen(detector, sample.samples)) if fits and left else None
    for kind, level in progress(left, "Stressing", unit="setting"):
        jobs = zip(kept or _seen(detector, sample.samples), seeds, strict=True)
        pictures = (Picture(partial(_degraded, pixels, kind, level, own)) for pixels, own in jobs)
        results = [
            as_results(result.found.resized(one.width, one.height), pairs)
            for one, result in zip(
                sample.samples, detector.run(pictures, Request(detector.traits.least_score)), strict=True
            )
        ]
        scores = box_scores(match(sample, results, set(pairs.values())), name)
        cell: Cell = {"ap": scores["ap"], "ap50": scores["ap50"], "ap_interval": scores["ap_interval"]}
        result["scores"].setdefault(kind, {})[str(level)] = cell
        result = in_order(result)
        write_json(folder / STRESS_NAME, result, indent=2)
    # The brightest picture shows the effects best.
    examples = kept[:20] if kept else _seen(detector, sample.samples[:20])
    example = max((detector.finder.fit(pixels).pixels for pixels in examples), key=np.mean)
    write_stress(folder / PAGE_NAME, folder / STRESS_CHART_NAME, result, subject, to_bytes(example))
    return stored if stored and not left else result


def _chosen_challenges(names: str | Iterable[str] | None) -> list[str]:
    kinds, chosen = [*CHALLENGES], set()
    for name in kinds if names is None else _entries(names):
        if not (pair := match_classes([name], kinds)):  # which passes over case, spaces and hyphens
            raise GloamError(f"--challenges names {name!r}, which is none. Choose from {', '.join(kinds)}.")
        chosen.add(pair[0])
    return [kinds[index] for index in sorted(chosen)]


def _chosen_levels(levels: str | int | Iterable[int] | None) -> list[int]:
    entries = _entries(LEVELS if levels is None else levels)
    for entry in entries:
        if entry not in map(str, LEVELS):
            raise GloamError(
                f"--levels names {entry!r}, which is none. Choose from 1 to 5, as in --levels 1,3,5; the "
                "clean pictures are always scored."
            )
    return sorted({*map(int, entries)})


def _entries(listed: object) -> list[str]:
    """Of a list, of text with commas, or of one value. Choosing nothing is as wrong as an empty name."""
    parts = listed if isinstance(listed, Iterable) and not isinstance(listed, str) else str(listed).split(",")
    return [entry for part in parts if (entry := str(part).strip())] or [""]


def _precision_of(stored: Stress, model: ModelSource | Detector, detector: Detector) -> str:
    """0.2.0 recorded none, since it offered no choice: the export or the device decided."""
    if "precision" in stored:
        return stored["precision"]
    if not callable(model) and exported_file(model):
        return detector.precision
    return "float16" if detector.traits.device.startswith("cuda") else "float32"


def _affordable(detector: Detector) -> int:
    """How many images go through all 61 settings in about 15 minutes. A timing would not be repeatable.

    Fewer settings get no more images, or widening the test would take hours.
    """
    return max(2, round(_USUAL_IMAGES / detector.traits.effort) // (5 if detector.traits.tile else 1))


def _sample(part: Dataset, labels: set[int], count: int, seed: int) -> Dataset:
    """Images with something to find come first."""

    def is_empty(index: int) -> bool:
        return not any(one.label in labels and not one.ignored for one in part.samples[index].instances)

    order = sorted(np.random.default_rng(seed).permutation(len(part.samples)).tolist(), key=is_empty)
    drawn = part.having(part.samples[index] for index in sorted(order[:count]))
    # The data set's conditions would only slow the scoring.
    return drawn.having(replace(sample, conditions={}) for sample in drawn.samples)


def _seen(detector: Detector, samples: Sequence[Sample]) -> Iterator[np.ndarray]:
    """At the size that the model sees, or shrinking a large photo would undo the noise."""
    fitted = not detector.traits.tile
    return prefetch(lambda load: detector.finder.fit(load()).pixels if fitted else load(), loaders(samples))


def _degraded(pixels: np.ndarray, kind: str, level: int, seed: int) -> np.ndarray:
    return pixels if kind == CLEAN else challenged(pixels, kind, level, seed)
