"""Conditions that any data has: how bright each picture is, and how much contrast it has."""

import os
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

import cv2

from gloam.data.conditions import simplified
from gloam.data.dataset import Dataset, Sample
from gloam.data.pixels import Loader, PixelSource
from gloam.media.images import read_image
from gloam.support.console import log, progress, some_of
from gloam.support.errors import GloamError
from gloam.support.team import ALONE, Team
from gloam.support.threads import prefetch

# Each level's upper bound, for the mean and the standard deviation of luma as a fraction of white.
# They are fixed, so that a level means the same in every report.
LEVELS = {
    "brightness": {"very dark": 0.05, "dark": 0.15, "dim": 0.35, "bright": 0.6, "very bright": float("inf")},
    "contrast": {"very low": 0.06, "low": 0.12, "medium": 0.2, "high": float("inf")},
}
_SIDE = 64


def with_brightness(dataset: Dataset, team: Team = ALONE) -> Dataset:
    """The conditions to score by: the data's own, simplified, and the measured ones that it lacks."""
    dataset, source = simplified(dataset), PixelSource()
    own = {column for sample in dataset.samples for column in sample.conditions}

    def loader(sample: Sample) -> Loader | None:
        with suppress(GloamError):  # saved detections can be scored without their pictures
            return source.loader(sample) if sample.video else partial(read_image, sample.path, _SIDE)
        return None

    def measured(load: Loader | None) -> dict[str, str] | None:
        pixels = None
        with suppress(GloamError):
            pixels = load() if load else None
        if pixels is None:
            return None
        luma = (
            cv2.cvtColor(cv2.resize(pixels, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2GRAY)
            / 255
        )
        return {
            column: next(name for name, bound in bounds.items() if value < bound)
            for (column, bounds), value in zip(LEVELS.items(), (luma.mean(), luma.std()), strict=True)
            if column not in own
        }

    with closing(source):
        jobs = map(loader, progress(team.share(dataset.samples), "Measuring light"))
        rows = [
            *zip(
                dataset.samples, team.gather([*prefetch(measured, jobs, os.process_cpu_count())]), strict=True
            )
        ]
    unreadable = [sample.path for sample, levels in rows if levels is None]
    if 0 < len(unreadable) < len(dataset.samples):
        log.warning(
            "Brightness is unknown for %d unreadable images: %s", len(unreadable), some_of(unreadable)
        )
    return dataset.having(
        replace(sample, conditions={**(levels or {}), **sample.conditions}) for sample, levels in rows
    )
