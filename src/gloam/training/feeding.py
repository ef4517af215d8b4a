"""Keeping the model supplied with batches, with cached backbone features where that pays."""

from collections.abc import Iterator, Sequence

import numpy as np

from gloam.console import log, progress
from gloam.data.dataset import Dataset
from gloam.inference.batching import resize, stack
from gloam.media.images import read_image
from gloam.model.backbones.dino import DinoBackbone
from gloam.model.htc import HTC
from gloam.model.structures import Images, Targets
from gloam.threads import prefetch
from gloam.training.batches import View, collate, load_example, mirrored
from gloam.training.feature_cache import FeatureCache, pad_features
from gloam.training.recipe import Recipe


class Feeder:
    def __init__(self, model: HTC, recipe: Recipe) -> None:
        self._model, self._recipe = model, recipe
        # A ResNet's frozen part is cheap, and an accelerator outruns the disk.
        pays = isinstance(model.backbone, DinoBackbone) and model.device.type == "cpu"
        self._cache = FeatureCache(model) if recipe.cache_features and pays else None

    def prepare(self, train: Dataset, val: Dataset) -> None:
        """Fills the cache before the first epoch, which keeps the estimate of the time left true."""
        if (cache := self._cache) is None:
            return
        log.info("Backbone features are cached in %s", cache.folder)
        flips = {self._recipe.flip == 1, self._recipe.flip > 0}
        jobs = [(sample, False) for sample in train.samples] + [(sample, True) for sample in val.samples]
        pictures = prefetch(lambda job: resize(read_image(job[0].path), self._model.config), jobs)
        for (_, exact), picture in zip(progress(jobs, "Backbone features"), pictures, strict=True):
            for flipped in [False] if exact else flips:
                cache.fill(mirrored(picture) if flipped else picture, exact)
            if cache.full:
                break

    def batches(self, plan: Sequence[Sequence[View]]) -> Iterator[tuple[Images, Targets]]:
        def load(views: Sequence[View]) -> tuple[list[np.ndarray], Images, Targets]:
            examples = [load_example(view, self._model) for view in views]
            return [example.picture for example in examples], *collate(examples, self._model)

        for pictures, images, targets in prefetch(load, plan):
            yield self._with_features(images, pictures, exact=False), targets

    def scoring_batch(self, pictures: Sequence[np.ndarray]) -> Images:
        return self._with_features(stack(pictures), pictures, exact=True)

    def _with_features(self, images: Images, pictures: Sequence[np.ndarray], exact: bool) -> Images:
        if self._cache is None:
            return images
        return images._replace(
            frozen=pad_features([self._cache.features(picture, exact) for picture in pictures])
        )
