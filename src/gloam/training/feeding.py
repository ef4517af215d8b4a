"""Keeping the model supplied with batches, with cached backbone features where that pays."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from operator import call

import numpy as np

from gloam.data.dataset import Dataset
from gloam.data.pixels import Loader, loaders
from gloam.detectors.batching import padded, stack
from gloam.detectors.speedups import for_inference
from gloam.media.images import read_image
from gloam.model.htc import HTC
from gloam.model.structures import Images
from gloam.support.console import log, progress
from gloam.support.team import ALONE, Team, cut
from gloam.support.threads import prefetch
from gloam.training.batches import PaddedSize, Part, collate
from gloam.training.cache_room import CacheRoom
from gloam.training.examples import load_example
from gloam.training.feature_cache import FeatureCache, features_alone, with_features
from gloam.training.forking import forked
from gloam.training.recipe import Recipe
from gloam.training.views import View, whole_views


class Feeder:
    def __init__(
        self, model: HTC, recipe: Recipe, team: Team = ALONE, accumulate: int = 1, teacher: HTC | None = None
    ) -> None:
        self._frozen_part = for_inference(model)
        self._model, self._recipe, self._team, self._accumulate = model, recipe, team, accumulate
        self._stride = model.backbone.frozen_stride
        self._frozen = model.backbone.record.transformer and not recipe.trunk_rate
        # A ResNet's frozen part is cheap, and an accelerator outruns the disk.
        pays = self._frozen and recipe.cache_features and model.device.type == "cpu"
        room = CacheRoom(team.size) if pays else None
        self._cache, self._teachers_cache = (
            FeatureCache(one, recipe.mixed_precision, room)
            if room and one and one.backbone.record.transformer
            else None
            for one in (model, teacher)
        )

    def prepare(self, train: Dataset, val: Dataset, then: float = 0) -> None:
        """Fills the cache before the first epoch, which keeps the estimate of the time left true."""
        if (cache := self._cache) is None:
            return
        log.info("Backbone features are cached in %s", cache.folder)
        # Tiles are too many to compute in advance: each is cached when it is first drawn.
        trained = () if self._model.config.tile or self._recipe.sides else self._team.share(train.samples)
        scored = self._team.share(val.samples)
        jobs = [(whole_views(sample, self._recipe), False) for sample in trained]
        jobs += [([View(sample)], True) for sample in scored]
        sources = zip(
            progress(jobs, "Backbone features", then=then),
            prefetch(call, loaders([*trained, *scored])),
            strict=True,
        )
        for (views, exact), pixels in sources:
            for view in views:
                cache.fill(picture := view.picture(pixels, self._model.config), exact)
                if self._teachers_cache and not exact:
                    self._teachers_cache.fill(picture, exact)
            if cache.room.full:
                break

    def batches(self, plan: Sequence[Sequence[View]]) -> Iterator[list[Part]]:
        """This process's share of each batch, in up to `accumulate` parts."""

        stills = not any(view.sample.video for views in plan for view in views)  # a video is read in order
        loaded = self._by_processes if self._recipe.loader_processes and stills else self._by_threads
        for views, parts in zip(plan, loaded(plan), strict=True):
            yield [self._with_features(part, views) for part in parts]

    def scoring_batch(self, pictures: Sequence[np.ndarray], exact: bool = True) -> Images:
        if self._cache is None:
            return stack(pictures)
        features = [self._cache.features(one, exact) for one in pictures]
        return with_features(stack(pictures), features, self._stride)

    def _own(self, views: Sequence[View]) -> Sequence[int]:
        return self._team.share(range(len(views))) or [0]

    def _by_threads(self, plan: Sequence[Sequence[View]]) -> Iterator[list[Part]]:
        samples = (views[row].sample for views in plan for row in self._own(views))
        sources = loaders(samples, self._recipe.batch_size)
        jobs = ((views, {row: next(sources) for row in self._own(views)}) for views in plan)
        return prefetch(lambda job: self._load(*job), jobs)

    def _by_processes(self, plan: Sequence[Sequence[View]]) -> Iterator[list[Part]]:
        def load(step: int) -> list[Part]:
            views = plan[step]
            return self._load(
                views, {row: partial(read_image, views[row].sample.path) for row in self._own(views)}
            )

        return forked(load, len(plan), self._recipe.loader_processes, pin=self._model.device.type == "cuda")

    def _load(self, views: Sequence[View], pixels: Mapping[int, Loader]) -> list[Part]:
        config, parts = self._model.config, []
        padded_to, counts = PaddedSize.for_batch(views, config), self._team.rank < len(views)
        for rows in cut(list(pixels), min(self._accumulate, len(pixels))):
            examples = [load_example(views[row], pixels[row](), config, self._recipe.flip) for row in rows]
            uncropped = [example.uncropped for example in examples]
            parts.append(
                Part(*collate(examples, self._model, padded_to), rows[0], len(views), counts, uncropped)
            )
        return parts

    def _with_features(self, part: Part, batch: Sequence[View]) -> Part:
        if not self._frozen:
            return part
        part = part._replace(images=self._seen_through(self._cache, part, batch))
        if self._teachers_cache:
            return part._replace(teacher_frozen=self._seen_through(self._teachers_cache, part, batch).frozen)
        return part

    def _seen_through(self, cache: FeatureCache | None, part: Part, batch: Sequence[View]) -> Images:
        features, dtype = [], self._recipe.dtype_on(self._model.device)
        for view, pixels, whole in zip(batch[part.first :], part.images.pixels, part.uncropped, strict=False):
            width, height = view.size(self._model.config)
            picture = pixels.permute(1, 2, 0)[:height, :width].numpy() if whole is None else whole
            cells = (slice(None), slice(None))
            if crop := view.crop:
                cells = (
                    slice(crop.top // self._stride, padded(crop.bottom) // self._stride),
                    slice(crop.left // self._stride, padded(crop.right) // self._stride),
                )
            if cache:  # a collage, or a picture under random weather, never comes again
                features.append(cache.features(picture, False, not (view.weather or view.collage), cells))
            else:
                features.append(features_alone(self._frozen_part, picture, dtype)[cells])
        return with_features(part.images, features, self._stride)
