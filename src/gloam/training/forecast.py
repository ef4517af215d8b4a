"""How the work of a run divides, so that its first phases can tell the time left for the whole."""

import math
from typing import NamedTuple

from gloam.data.training_splits import TrainingSplits
from gloam.training.presets import Preset
from gloam.training.views import View, shown, whole_views

# Rough costs on a CPU, beside that of the frozen backbone on one picture of the usual area.
_USUAL_AREA = 640 * 480
_MASKS, _STEP, _EXACT_FEATURES, _SCORING = 3.0, 0.7, 2.0, 0.7
_WHOLE_STEP = 4.0  # with no cached features


class Forecast(NamedTuple):
    """The work that follows a phase, as a multiple of that phase's."""

    after_masks: float
    after_features: float

    @classmethod
    def of(cls, plan: Preset, splits: TrainingSplits) -> Forecast:
        recipe, train, val = plan.recipe, splits.train.samples, splits.val.samples
        area = math.prod(View(train[0]).size(plan.model)) / _USUAL_AREA
        cached = recipe.cache_features and not plan.model.tile
        pictures = recipe.epochs * recipe.steps_per_epoch(shown(train)) * recipe.batch_size
        step = (recipe.crop**2 / _USUAL_AREA if recipe.crop else area) * (_STEP if cached else _WHOLE_STEP)
        training = pictures * step + recipe.epochs * len(val) * area * _SCORING
        features = area * (
            cached * len(whole_views(train[0], recipe)) * len(train) + _EXACT_FEATURES * len(val)
        )
        masked = min(len(train), recipe.most_masked or len(train))
        return cls((features + training) / (_MASKS * masked), training / features)
