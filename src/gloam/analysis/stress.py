"""How a model's score falls as its own test pictures get darker, hazier or worse in ten other ways."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gloam.data.dataset import Dataset, Sample
from gloam.data.formats import open_dataset
from gloam.data.leaks import SeenImages
from gloam.data.pixels import loaders
from gloam.data.splits import for_scoring, split_note
from gloam.detectors.opening import ModelSource
from gloam.evaluation.matching import match
from gloam.evaluation.running import as_results, scored_pairs
from gloam.evaluation.scores import measure
from gloam.media.images import to_bytes
from gloam.pipeline.detector import Detector, load
from gloam.pipeline.filters import ClassNames
from gloam.pipeline.flow import Picture, Request
from gloam.report.stress import CLEAN, Cell, Stress, write_stress
from gloam.support.console import log, progress
from gloam.support.defaults import STRESS_CHART_NAME, STRESS_NAME, Precision
from gloam.support.errors import GloamError
from gloam.support.files import PathLike, check_version, new_file, read_json, write_json
from gloam.support.threads import prefetch
from gloam.support.wording import split_title
from gloam.weather.challenges import CHALLENGES, LEVELS, challenged

FORMAT_VERSION = 1
_KEPT_IMAGES = 400
_USUAL_IMAGES = 20
PAGE_NAME = "stress.html"


def stress(
    data: PathLike,
    model: ModelSource | Detector = None,
    *,
    out: PathLike,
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
    """Scores a sample of `data` clean and under each challenge and level. The same call resumes it."""
    if seed < 0 or (images is not None and images < 1):
        raise GloamError("The seed must be 0 or more, and the number of images 1 or more.")
    folder, whole = Path(out), open_dataset(data, stride=stride)
    detector = load(model, size=size, classes=classes, precision=precision, device=device)
    seen_images = SeenImages.from_notes(detector.traits.notes)
    name, part = for_scoring(whole, split, seen_images)
    pairs = scored_pairs(detector, whole, mapping)
    sample = _sample(part, set(pairs.values()), images or _affordable(detector), seed)
    if len(sample.samples) < len(part.samples):
        log.info(
            "Using %d of the %d %s images (seed %d); --images changes that",
            len(sample.samples),
            len(part.samples),
            name,
            seed,
        )
    result = _resumed(
        folder,
        {
            "format_version": FORMAT_VERSION,
            "model": detector.digest(),
            "data": f"{sample.signature()}, classes {pairs}",
            "split": split_title(name, split_note(whole, name, seen_images, stride)),
            "images": len(sample.samples),
            "of_images": len(part.samples),
            "seed": seed,
            "scores": {},
        },
    )
    cells = [(CLEAN, 0), *((kind, level) for kind in CHALLENGES for level in LEVELS)]
    left = [(kind, level) for kind, level in cells if str(level) not in result["scores"].get(kind, {})]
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
        metrics = measure(match(sample, results, list(set(pairs.values()))), name)
        cell: Cell = {"ap": metrics["ap"], "ap50": metrics["ap50"], "ap_interval": metrics["ap_interval"]}
        result["scores"].setdefault(kind, {})[str(level)] = cell
        write_json(folder / STRESS_NAME, result, indent=2)
    # The brightest picture shows the effects best.
    examples = kept[:20] if kept else _seen(detector, sample.samples[:20])
    example = max((detector.finder.fit(pixels).pixels for pixels in examples), key=np.mean)
    write_stress(folder / PAGE_NAME, folder / STRESS_CHART_NAME, result, to_bytes(example))
    return result


def _affordable(detector: Detector) -> int:
    """How many images go through all 61 settings in about 15 minutes. A timing would not be repeatable."""
    return max(2, round(_USUAL_IMAGES / detector.traits.effort) // (5 if detector.traits.tile else 1))


def _sample(part: Dataset, labels: set[int], count: int, seed: int) -> Dataset:
    """Images with something to find come first."""

    def is_empty(index: int) -> bool:
        return not any(one.label in labels and not one.ignored for one in part.samples[index].instances)

    order = sorted(np.random.default_rng(seed).permutation(len(part.samples)).tolist(), key=is_empty)
    drawn = part.having(part.samples[index] for index in sorted(order[:count]))
    # The data set's conditions would only slow the scoring.
    return drawn.having(replace(sample, conditions={}) for sample in drawn.samples)


def _resumed(folder: Path, fresh: Stress) -> Stress:
    if not (file := folder / STRESS_NAME).exists():
        for product in (PAGE_NAME, STRESS_CHART_NAME):
            new_file(folder / product)
        return fresh
    stored: Any = read_json(file)
    if not isinstance(stored, dict) or stored.keys() != fresh.keys():
        raise GloamError(f"{file} is not from 'gloam stress'. Choose another --out.")
    check_version(file, stored["format_version"], FORMAT_VERSION)
    if changed := [key for key, value in fresh.items() if key != "scores" and stored[key] != value]:
        raise GloamError(
            f"{folder} holds a stress test that differs in its {', '.join(changed)}. Choose another --out."
        )
    return fresh | {"scores": stored["scores"]}


def _seen(detector: Detector, samples: Sequence[Sample]) -> Iterator[np.ndarray]:
    """At the size that the model sees, or shrinking a large photo would undo the noise."""
    fitted = not detector.traits.tile
    return prefetch(lambda load: detector.finder.fit(load()).pixels if fitted else load(), loaders(samples))


def _degraded(pixels: np.ndarray, kind: str, level: int, seed: int) -> np.ndarray:
    return pixels if kind == CLEAN else challenged(pixels, kind, level, seed)
