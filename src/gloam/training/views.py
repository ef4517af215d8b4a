"""Which image each training step sees, and in which form."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from gloam.data.dataset import Origin, Sample
from gloam.data.pixels import OPEN_VIDEOS
from gloam.detectors.batching import padded, resize, resized_size
from gloam.detectors.tiling import Window, windows
from gloam.model.config import SIZE_DIVISOR, ModelConfig
from gloam.support.team import cut
from gloam.training.recipe import Recipe
from gloam.weather.challenges import CHALLENGES, LEVELS, challenged

# A tiled model also looks at whole pictures, and most of the tiles that it meets are empty.
_WHOLE_SHARE, _ANY_TILE_SHARE = 0.25, 0.15
# Width over height. They are few, since a card plans its kernels anew for each shape.
_COLLAGE_ASPECTS = (3 / 4, 4 / 3, 5 / 3)
COLLAGE_OBJECTS = 64  # matching costs a whole batch as much as its fullest picture


_OBJECT_SHARE, _FALSE_ALARM_SHARE = 0.55, 0.35  # of the crops; the rest lie anywhere

type FalseAlarms = Mapping[str, Sequence[Sequence[float]]]  # by an image's digest: the x and y of each


class Collage(NamedTuple):
    """A picture of set size, filled with random crops of a view's image and of its partners."""

    width: int
    height: int
    partners: tuple[Sample, ...]  # none or three
    seed: int


class View(NamedTuple):
    """One image as one epoch shows it."""

    sample: Sample
    flipped: bool = False
    scale: float = 1.0
    tile: Window | None = None
    weather: tuple[str, int, int] | None = None  # a challenge, its level and its seed
    collage: Collage | None = None
    crop: Window | None = None  # of its picture, as resized and mirrored

    @property
    def window(self) -> Window:
        return self.tile or Window(0, 0, self.sample.width, self.sample.height)

    @property
    def most_objects(self) -> int:
        if self.collage is None:
            return len(self.sample.instances)
        return min(COLLAGE_OBJECTS, sum(len(one.instances) for one in (self.sample, *self.collage.partners)))

    def size(self, config: ModelConfig) -> tuple[int, int]:
        """The width and height of its picture."""
        if self.collage:
            return self.collage.width, self.collage.height
        if self.crop:
            return self.crop.right - self.crop.left, self.crop.bottom - self.crop.top
        left, top, right, bottom = self.window
        return resized_size(right - left, bottom - top, config, self.scale)

    def picture(self, pixels: np.ndarray, config: ModelConfig) -> np.ndarray:
        """The sample's pixels, as the model is to see them."""
        picture = self.turned(resize(self.window.crop(pixels), config, self.scale))
        return challenged(picture, *self.weather) if self.weather else picture

    def turned(self, picture: np.ndarray) -> np.ndarray:
        return cv2.flip(picture, 1) if self.flipped else picture


def epoch_plan(
    samples: Sequence[Sample],
    config: ModelConfig,
    recipe: Recipe,
    seed: int,
    epoch: int,
    false_alarms: FalseAlarms | None = None,
) -> list[list[View]]:
    """An epoch's batches. They depend on nothing but the arguments, so a run can resume at any step."""
    random = np.random.default_rng([seed, epoch])
    has_videos = any(sample.video for sample in samples)
    rounds = [_round(samples, recipe.batch_size, random) for _ in range(recipe.repeats(shown(samples)))]
    views = [_view(sample, recipe, random.random()) for sample in itertools.chain(*rounds)]
    if config.tile:
        views = [view._replace(tile=_tile(view.sample, config, random)) for view in views]
    if recipe.crop and not (config.tile or recipe.sides):
        views = [_cropped(view, config, recipe.crop, false_alarms or {}, random) for view in views]
    if recipe.weather:
        views = [
            view._replace(weather=_weather(random)) if random.random() < recipe.weather else view
            for view in views
        ]
    if not has_videos:
        # Images of like shape share a batch, which spares padding. A stable sort keeps the shuffle.
        views.sort(key=_shape)
    batches = [views[start : start + recipe.batch_size] for start in range(0, len(views), recipe.batch_size)]
    batches = batches if has_videos else [batches[index] for index in random.permutation(len(batches))]
    if not recipe.sides:
        return batches
    # A video is read forwards only, so its frames cannot be drawn at random as partners.
    stills = _by_origin(sample for sample in samples if not sample.video)
    return [
        _as_collages(batch, recipe, stills if recipe.shows_mosaics(step, len(batches)) else {}, random)
        for step, batch in enumerate(batches, epoch * len(batches))
    ]


def shown(samples: Sequence[Sample]) -> int:
    """How many pictures one round of the samples shows."""
    return sum(_weighted(origin, len(own)) for origin, own in _by_origin(samples).items())


def _round(samples: Sequence[Sample], batch_size: int, random: np.random.Generator) -> list[Sample]:
    """Each sample as often as its set's weight says, shuffled."""
    passes: dict[int, list[Sample]] = defaultdict(list)
    for origin, own in _by_origin(samples).items():
        whole, rest = divmod(_weighted(origin, len(own)), len(own))
        for number in range(whole):
            passes[number] += own
        if rest:
            passes[whole] += [own[index] for index in sorted(random.choice(len(own), rest, replace=False))]
    if any(sample.video for sample in samples):
        return [sample for one in passes.values() for sample in _mixed_videos(one, batch_size, random)]
    drawn = [*itertools.chain(*passes.values())]
    return [drawn[index] for index in random.permutation(len(drawn))]


def _weighted(origin: Origin | None, count: int) -> int:
    return max(1, round(origin.weight * count)) if origin else count


def _by_origin(samples: Iterable[Sample]) -> dict[Origin | None, list[Sample]]:
    groups = defaultdict(list)
    for sample in samples:
        groups[sample.origin].append(sample)
    return dict(groups)


def _as_collages(
    views: Sequence[View],
    recipe: Recipe,
    partners: Mapping[Origin | None, list[Sample]],
    random: np.random.Generator,
) -> list[View]:
    """A mosaic keeps to one set, so that the same classes are labelled all over it."""
    left, top, right, bottom = views[0].window
    aspect = min(_COLLAGE_ASPECTS, key=lambda one: abs(math.log(one * (bottom - top) / (right - left))))
    side = recipe.sides[random.integers(len(recipe.sides))]
    width, height = (padded(round(side * max(1, ratio))) for ratio in (aspect, 1 / aspect))
    collages = []
    for view, (draw, seed, *picks) in zip(views, random.random((len(views), 5)).tolist(), strict=True):
        own = partners.get(view.sample.origin) if draw < recipe.mosaic and not view.tile else None
        chosen = tuple(own[int(pick * len(own))] for pick in picks) if own else ()
        collages.append(view._replace(collage=Collage(width, height, chosen, int(seed * 2**32))))
    return collages


def whole_views(sample: Sample, recipe: Recipe) -> list[View]:
    """Every view of the whole image that any epoch can show."""
    return [_view(sample, recipe, draw) for draw in sorted({0, 0.5, recipe.flip} - {1})]


def _view(sample: Sample, recipe: Recipe, draw: float) -> View:
    """One draw decides both flip and scale, so an image has two views to cache and not four.

    Its content says which of the two is rescaled, so that neither direction is always the small one.
    """
    rescaled = (draw < 0.5) != int(sample.digest, 16) % 2
    return View(sample, draw < recipe.flip, recipe.second_scale if rescaled else 1.0)


def _tile(sample: Sample, config: ModelConfig, random: np.random.Generator) -> Window | None:
    """One of the very tiles that detection uses, most often one that holds the centre of an object."""
    tiles, draw = windows(sample.width, sample.height, config.short_side, config.tile), random.random()
    if not tiles or draw < _WHOLE_SHARE:
        return None
    if sample.instances and draw >= _WHOLE_SHARE + _ANY_TILE_SHARE:
        x1, y1, x2, y2 = sample.instances[random.integers(len(sample.instances))].box
        x, y = (x1 + x2) / 2, (y1 + y2) / 2
        tiles = [
            tile for tile in tiles if tile.left <= x < tile.right and tile.top <= y < tile.bottom
        ] or tiles
    return tiles[random.integers(len(tiles))]


def _cropped(
    view: View, config: ModelConfig, side: int, false_alarms: FalseAlarms, random: np.random.Generator
) -> View:
    """On the grid of the backbone's features, which are cached for the whole picture and cut with it."""
    sample, size, draw = view.sample, np.array(view.size(config)), random.random()
    points: Sequence[Sequence[float]] = ()
    if draw < _OBJECT_SHARE:
        points = [np.reshape(one.box, (2, 2)).mean(0).tolist() for one in sample.instances if not one.ignored]
    elif draw < _OBJECT_SHARE + _FALSE_ALARM_SHARE:
        points = false_alarms.get(sample.digest, ())
    x, y = random.choice(points) / (sample.width, sample.height) if points else random.random(2)
    start = np.array([1 - x if view.flipped else x, y]) * size - side * random.uniform(0.25, 0.75, 2)
    last = np.maximum([padded(one) - padded(side) for one in size], 0)
    start = np.clip(np.rint(start / SIZE_DIVISOR) * SIZE_DIVISOR, 0, last).astype(int)
    return view._replace(crop=Window(*start.tolist(), *np.minimum(start + padded(side), size).tolist()))


def _weather(random: np.random.Generator) -> tuple[str, int, int]:
    return str(random.choice(list(CHALLENGES))), int(random.choice(LEVELS)), int(random.integers(2**32))


def _shape(view: View) -> tuple[float, int]:
    left, top, right, bottom = view.window
    return view.scale, round(4 * np.log2((right - left) / (bottom - top)))


def _mixed_videos(samples: Sequence[Sample], batch_size: int, random: np.random.Generator) -> list[Sample]:
    """A shuffle that never goes backwards in a video.

    Each place in the batch has videos of its own, so that a process decodes only those that it trains on.
    """
    videos: dict[Path, list[Sample]] = defaultdict(list)
    for sample in samples:
        videos[sample.path].append(sample)
    ordered = [sorted(frames, key=lambda sample: sample.frame) for frames in videos.values()]
    dealt = [sample for index in random.permutation(len(ordered)) for sample in ordered[index]]
    places = [
        _from_open_videos(run, max(1, OPEN_VIDEOS // batch_size), random) for run in cut(dealt, batch_size)
    ]
    return [sample for batch in itertools.zip_longest(*places) for sample in batch if sample]


def _from_open_videos(
    samples: Sequence[Sample], most_open: int, random: np.random.Generator
) -> Iterator[Sample]:
    waiting = [[*frames][::-1] for _, frames in itertools.groupby(samples, lambda sample: sample.path)]
    lanes: list[list[Sample]] = []
    for draw in random.random(len(samples)).tolist():
        while waiting and len(lanes) < most_open:
            lanes.append(waiting.pop())
        lane = int(draw * len(lanes))
        yield lanes[lane].pop()
        if not lanes[lane]:
            del lanes[lane]
