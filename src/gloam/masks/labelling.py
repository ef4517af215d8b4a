"""Giving every box of a data set a mask."""

import math
from collections import Counter
from collections.abc import Container, Iterable, Mapping
from dataclasses import replace

import numpy as np
import torch

from gloam.data.dataset import Dataset, Instance, Sample
from gloam.data.pixels import PixelSource
from gloam.masks.cache import MaskCache, box_key
from gloam.masks.sam import REPOSITORY, Guess, Segmenter
from gloam.media.orientation import Box
from gloam.support import rle
from gloam.support.console import log, progress
from gloam.support.defaults import MaskSource
from gloam.support.devices import memory_explained
from gloam.support.team import ALONE, Team

_LEAST_FILL = 0.05  # of the box's area
_LEAST_SPAN = 0.5  # of the box's width and of its height
_LEAST_CONFIDENCE = 0.3


def with_masks(
    dataset: Dataset,
    source: MaskSource,
    device: torch.device,
    team: Team = ALONE,
    then: float = 0,
    most_images: int | None = None,
) -> Dataset:
    """The same images and boxes. An object whose made mask is implausible is left with none.

    SAM sees `most_images`, chosen by their content so that any run finds the same ones in the cache.
    `then` is as in `progress`.
    """
    shown = None
    if most_images is not None:
        lacking = {one.digest for one in dataset.samples if any(_lacks_mask(one, source))}
        shown = set(sorted(lacking)[:most_images])
    with memory_explained(device, "Close other programs, or train with --masks box, which needs no SAM."):
        own, tally = _masked_instances(
            progress(team.share(dataset.samples), "Masks", then=then), source, device, shown
        )
    tally = sum(team.gather([tally]), Counter())
    log.info("Masks: %s", ", ".join(f"{count} {origin}" for origin, count in tally.items()) or "none")
    return dataset.having(
        replace(sample, instances=instances) if instances else sample
        for sample, instances in zip(dataset.samples, team.gather(own), strict=True)
    )


def _lacks_mask(sample: Sample, source: MaskSource) -> list[bool]:
    """For each of its instances."""
    return [not (one.ignored or (source == "auto" and sample.mask_of(one))) for one in sample.instances]


def _masked_instances(
    samples: Iterable[Sample], source: MaskSource, device: torch.device, shown: Container[str] | None
) -> tuple[list[tuple[Instance, ...]], Counter[str]]:
    """Each sample's objects, and how many masks came from where."""
    segmenter, cache, pixels = Segmenter(device), MaskCache(REPOSITORY), PixelSource()
    tally: Counter[str] = Counter()
    masked = []
    for sample in samples:
        instances = list(sample.instances)
        wanted: dict[int, Box] = {}
        for index, (instance, lacks) in enumerate(zip(instances, _lacks_mask(sample, source), strict=True)):
            if instance.ignored:
                continue
            if not lacks:
                tally["given in the labels"] += 1
                continue
            instances[index] = _masked(instance, None)
            if source != "none" and (box := sample.visible_box(instance)):
                wanted[index] = box
        asks_sam = source != "box" and (shown is None or sample.digest in shown)
        guesses = _guesses(sample, wanted, segmenter, cache, pixels) if asks_sam else {}
        for index, box in wanted.items():
            if source == "box":
                origin, mask = "shaped like their boxes", _box_mask(box, sample)
            elif not asks_sam:
                origin, mask = "not made, to save time (their boxes stay)", None
            elif is_plausible(guess := guesses[box_key(box)], box):
                origin, mask = "model-labelled by SAM 2.1", guess.mask
            else:
                origin, mask = "left out as implausible (their boxes stay)", None
            tally[origin] += 1
            instances[index] = _masked(instances[index], mask)
        masked.append(tuple(instances))
    pixels.close()
    return masked, tally


def is_plausible(guess: Guess, box: Box) -> bool:
    """A box is drawn tight, so its object reaches most of the way across it and fills some of it."""
    width, height = box[2] - box[0], box[3] - box[1]
    _, _, mask_width, mask_height = rle.bounds(guess.mask)
    return (
        guess.confidence >= _LEAST_CONFIDENCE
        and rle.area(guess.mask) >= _LEAST_FILL * width * height
        and min(mask_width / width, mask_height / height) >= _LEAST_SPAN
    )


def _masked(instance: Instance, mask: rle.Rle | None) -> Instance:
    return replace(instance, mask=mask, model_labelled=mask is not None)


def _guesses(
    sample: Sample, boxes: Mapping[int, Box], segmenter: Segmenter, cache: MaskCache, pixels: PixelSource
) -> dict[str, Guess]:
    known = cache.read(sample.digest) if boxes else {}
    if missing := {box_key(box): box for box in boxes.values() if box_key(box) not in known}:
        known.update(zip(missing, segmenter(pixels.loader(sample)(), list(missing.values())), strict=True))
        cache.write(sample.digest, known)
    return known


def _box_mask(box: Box, sample: Sample) -> rle.Rle:
    left, top, right, bottom = (math.floor(edge + 0.5) for edge in box)
    return rle.encode(np.ones((bottom - top, right - left), bool), left, top, sample.width, sample.height)
