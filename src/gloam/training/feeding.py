"""Keeping the model supplied with batches, with cached backbone features where that pays."""

from collections.abc import Iterator, Mapping, Sequence
from operator import call

import numpy as np

from gloam.console import log, progress
from gloam.data.dataset import Dataset
from gloam.data.pixels import Loader, loaders
from gloam.inference.batching import stack
from gloam.model.backbones.dino import DinoBackbone
from gloam.model.htc import HTC
from gloam.model.structures import Images
from gloam.team import ALONE, Team, cut
from gloam.threads import prefetch
from gloam.training.batches import Example, Part, Room, collate, load_example
from gloam.training.feature_cache import FeatureCache, features_alone, with_features
from gloam.training.recipe import Recipe
from gloam.training.views import View, whole_views

_Loaded = tuple[Part, list[View], list[Example]]


class Feeder:
    def __init__(self, model: HTC, recipe: Recipe, team: Team = ALONE, accumulate: int = 1) -> None:
        self._model, self._recipe, self._team, self._accumulate = model, recipe, team, accumulate
        # A ResNet's frozen part is cheap, and an accelerator outruns the disk.
        pays = isinstance(model.backbone, DinoBackbone) and model.device.type == "cpu"
        self._cache = FeatureCache(model, team.size) if recipe.cache_features and pays else None

    def prepare(self, train: Dataset, val: Dataset) -> None:
        """Fills the cache before the first epoch, which keeps the estimate of the time left true."""
        if (cache := self._cache) is None:
            return
        log.info("Backbone features are cached in %s", cache.folder)
        # Tiles are too many to compute in advance: each is cached when it is first drawn.
        trained = () if self._model.config.tile else self._team.share(train.samples)
        scored = self._team.share(val.samples)
        jobs = [(whole_views(sample, self._recipe), False) for sample in trained]
        jobs += [([View(sample)], True) for sample in scored]
        sources = zip(
            progress(jobs, "Backbone features"),
            prefetch(call, loaders([*trained, *scored])),
            strict=True,
        )
        for (views, exact), pixels in sources:
            for view in views:
                cache.fill(view.picture(pixels, self._model.config), exact)
            if cache.full:
                break

    def batches(self, plan: Sequence[Sequence[View]]) -> Iterator[list[Part]]:
        """This process's share of each batch, in up to `accumulate` parts."""

        def own(views: Sequence[View]) -> Sequence[int]:
            return self._team.share(range(len(views))) or [0]

        sources = loaders(
            (views[row].sample for views in plan for row in own(views)), self._recipe.batch_size
        )
        jobs = ((views, {row: next(sources) for row in own(views)}) for views in plan)
        for loaded in prefetch(lambda job: self._load(*job), jobs):
            yield [self._with_features(*one) for one in loaded]

    def scoring_batch(self, pictures: Sequence[np.ndarray]) -> Images:
        if self._cache is None:
            return stack(pictures)
        return with_features(stack(pictures), [self._cache.features(one, exact=True) for one in pictures])

    def _load(self, views: Sequence[View], pixels: Mapping[int, Loader]) -> list[_Loaded]:
        config, loaded = self._model.config, []
        room, counts = Room.for_batch(views, config), self._team.rank < len(views)
        for rows in cut(list(pixels), min(self._accumulate, len(pixels))):
            examples = [load_example(views[row], pixels[row](), config) for row in rows]
            part = Part(*collate(examples, self._model, room), rows[0], len(views), counts)
            loaded.append((part, [views[row] for row in rows], examples))
        return loaded

    def _with_features(self, part: Part, views: Sequence[View], examples: Sequence[Example]) -> Part:
        if not isinstance(self._model.backbone, DinoBackbone):
            return part
        # A picture under random weather never comes again.
        features = [
            self._cache.features(example.picture, exact=False, keep=not view.weather)
            if self._cache
            else features_alone(self._model, example.picture, self._recipe.dtype_on(self._model.device))
            for view, example in zip(views, examples, strict=True)
        ]
        return part._replace(images=with_features(part.images, features))
