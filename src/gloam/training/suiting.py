"""Settings that follow from the data, for a run that starts from a trained model."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gloam.data.dataset import Dataset, Sample
from gloam.detectors.batching import padded, resized_size
from gloam.model.config import ModelConfig
from gloam.training.presets import Preset

_COMFORTABLE_SIDE = 28  # px at the model's input, which three objects in four should reach
_WORTH_GROWING = 1.25
_LARGEST_SIZE = 1088  # past which attention costs more than tiles do
_LEAST_CROP = 256
_FEW_PICTURES = 160
_PASSES, _LEAST_PASSES, _MOST_SHOWN = 10, 4, 30_000
_CROP_EPOCHS, _CROPS_PER_PICTURE, _LEAST_CROPS = 3, 4, 400  # the last two for each epoch
_RARE_SHARE, _MOST_REPEATS = 0.2, 4
_MASKED_SHARE, _LEAST_MASKED, _MOST_MASKED = 0.1, 8, 200  # pictures


def trainable(sets: Sequence[Dataset]) -> list[Sample]:
    """Roughly: val and test images must not choose the settings."""
    samples = [sample for dataset in sets for sample in dataset.samples]
    return [sample for sample in samples if sample.split not in ("val", "test")] or samples


def suited(plan: Preset, samples: Sequence[Sample], keep_size: bool) -> tuple[Preset, list[str]]:
    """The plan, and a sentence for each choice. With `keep_size`, the user has set the size or the tiles."""
    model, reasons = (plan.model, []) if keep_size or plan.model.tile else _sized(plan.model, samples)
    recipe, count = replace(plan.recipe, rare_share=_RARE_SHARE), len(samples)
    if model.short_side > round(_WORTH_GROWING * plan.model.short_side) and (
        crop := _crop_side(model, samples)
    ):
        shown = max(_LEAST_CROPS, min(_CROPS_PER_PICTURE * count, _MOST_SHOWN // _CROP_EPOCHS))
        recipe = replace(recipe, crop=crop, epochs=_CROP_EPOCHS, least_epoch_images=shown)
        reasons.append(
            f"Training on crops of {crop} px round objects and false alarms, since the rest is background"
        )
        model = replace(model, windowed="finely")
        reasons.append("The backbone sees each picture in sixteenths, which is quick and suits small objects")
        if count >= _FEW_PICTURES:
            recipe = replace(recipe, flip=0, second_scale=1)
            reasons.append(
                "Pictures are not mirrored: they are enough, and each view costs a pass of the backbone"
            )
    else:
        passes = _PASSES if count >= _FEW_PICTURES else _LEAST_PASSES
        epochs = max(_LEAST_PASSES, min(passes, _MOST_SHOWN // count))
        recipe = replace(recipe, epochs=epochs, least_epoch_images=_FEW_PICTURES)
    return replace(plan, model=model, recipe=recipe), reasons


def enough_masked(count: int) -> int:
    """Of `count` pictures, how many keep a model's masks in practice. SAM costs more than the training."""
    return min(max(round(_MASKED_SHARE * count), _LEAST_MASKED), _MOST_MASKED)


def with_rare_repeated(dataset: Dataset, rare_share: float) -> Dataset:
    """A class is rare if it is in under `rare_share` as many images as the commonest one is."""
    labels = [{one.label for one in sample.instances if not one.ignored} for sample in dataset.samples]
    counts = Counter(label for own in labels for label in own)
    usual = rare_share * max(counts.values(), default=0)
    repeats = {label: min(round(math.sqrt(usual / count)), _MOST_REPEATS) for label, count in counts.items()}
    return dataset.having(
        sample
        for sample, own in zip(dataset.samples, labels, strict=True)
        for _ in range(max([1, *(repeats[label] for label in own)]))
    )


def _sized(model: ModelConfig, samples: Sequence[Sample]) -> tuple[ModelConfig, list[str]]:
    """Enlarging shows no new detail, but a little gives small objects more of the backbone's patches."""
    sides, zooms = _sides(model, samples)
    if not len(sides):
        return model, []
    small, zoom = float(np.quantile(sides, 0.25)), float(np.median(zooms))
    growth = min(_COMFORTABLE_SIDE / small, max(1 / zoom, _WORTH_GROWING))
    why = (
        f"a quarter of the objects are under {small:.0f} px when pictures are scaled to {model.short_side} px"
    )
    if growth < _WORTH_GROWING:
        return model, [
            f"Pictures are scaled to {model.short_side} px: a larger --size is slower, but may find more"
        ]
    if (size := round(model.short_side * growth)) <= _LARGEST_SIZE:
        return model.at_size(size), [f"Using --size {size}, since {why}"]
    tile = round(model.short_side / (zoom * growth))
    return replace(model, tile=tile), [f"Using --tile-size {tile}, since {why}"]


def _crop_side(model: ModelConfig, samples: Sequence[Sample]) -> int | None:
    """One that holds nearly every object whole, if that still leaves out most of a picture."""
    side = padded(max(_LEAST_CROP, round(2 * np.quantile(_sides(model, samples)[0], 0.98))))
    area = np.median([math.prod(resized_size(one.width, one.height, model)) for one in samples])
    return side if side**2 < area / 2 else None


def _sides(model: ModelConfig, samples: Sequence[Sample]) -> tuple[np.ndarray, np.ndarray]:
    """(objects,) each: its mean side at the model's input, and by how much its picture is scaled."""
    rows = [
        (
            math.sqrt((box[2] - box[0]) * (box[3] - box[1])),
            resized_size(one.width, one.height, model)[0] / one.width,
        )
        for one in samples
        for instance in one.instances
        if not instance.ignored and (box := one.visible_box(instance))
    ]
    sides, zooms = np.reshape(rows, (-1, 2)).T
    return sides * zooms, zooms
