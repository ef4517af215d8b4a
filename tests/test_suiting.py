from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import gloam
from gloam.cli.summaries import of_own_model
from gloam.data.formats import open_dataset
from gloam.masks.labelling import with_masks
from gloam.training.choices import Choices
from gloam.training.feeding import Feeder
from gloam.training.presets import PRESETS
from gloam.training.suiting import suited, with_rare_repeated
from gloam.training.views import epoch_plan
from gloam.weights.model_file import load_model, save_model
from tests import NARROW
from tests.support import CPU, small_model

FAST = PRESETS["fast"]


def samples_like(like, count, width, height, side):
    instance = replace(like.instances[0], box=(0, 0, side, side))
    return count * [replace(like, width=width, height=height, instances=(instance,))]


@pytest.mark.parametrize(
    ("data", "size", "tile", "crop", "epochs"),
    [
        ((40, 720, 480, 15), 600, False, None, 4),  # there is no more to see, so it grows by the least
        ((40, 720, 480, 24), 480, False, None, 4),
        ((500, 4000, 3000, 400), 480, False, None, 10),
        ((500, 1280, 720, 20), 720, False, 256, 3),
        ((500, 3840, 2160, 28), 480, 480, None, 10),
    ],
)
def test_size_tiles_crops_and_epochs_follow_from_the_data(scenes, data, size, tile, crop, epochs):
    samples = samples_like(open_dataset(scenes).samples[0], *data)
    fast = replace(FAST, model=replace(FAST.model, long_side=1000))
    plan, _ = suited(fast, samples, keep_size=False)
    assert (plan.model.short_side, plan.model.tile, plan.recipe.crop, plan.recipe.epochs) == (
        size,
        tile,
        crop,
        epochs,
    )
    assert plan.model.windowed == ("finely" if crop else False)
    assert suited(fast, samples, keep_size=True)[0].model == fast.model


@pytest.mark.parametrize(
    ("count", "masks", "config", "masked"),
    [
        (40, "auto", None, 8),
        (9000, "auto", None, 200),
        (5, "auto", None, None),
        (40, "sam", None, None),
        (40, "auto", {"recipe": {"most_masked": 30}}, 30),
    ],
)
def test_a_start_with_masks_spares_sam_most_pictures(scenes, count, masks, config, masked):
    samples = samples_like(open_dataset(scenes).samples[0], count, 640, 480, 100)
    choices = Choices(None, config, None, masks, None)
    assert choices.plan(FAST.model, None, samples=samples)[0].recipe.most_masked == masked
    if not config:
        for start in (None, replace(FAST.model, mask_heads=False)):
            assert choices.plan(start, None, samples=samples)[0].recipe.most_masked is None


@pytest.mark.parametrize(
    ("usual", "width", "share"),
    [(True, 640, 1), (False, 640, 0.25), (False, 1280, 1)],  # the last gets crops
)
def test_the_rate_is_lowered_only_for_a_start_that_has_little_to_learn(scenes, usual, width, share):
    samples = samples_like(open_dataset(scenes).samples[0], 40, width, width * 3 // 4, 20)
    plan, _ = Choices(None, None, None, "auto", None).plan(FAST.model, None, (), samples, usual)
    assert plan.recipe.learning_rate == share * FAST.recipe.learning_rate


def test_a_rare_class_is_shown_more(scenes):
    dataset = open_dataset(scenes)
    common, rare = (
        replace(dataset.samples[0], instances=(replace(dataset.samples[0].instances[0], label=label),))
        for label in (0, 1)
    )
    repeated = with_rare_repeated(dataset.having(45 * [common] + [rare]), 0.2)
    assert Counter(one.instances[0].label for one in repeated.samples) == {0: 45, 1: 3}


def test_a_crop_has_the_whole_pictures_features_labels_and_masks_and_finds_false_alarms(scenes):
    model = small_model(("ball", "cone", "crate"), short_side=192)
    samples = with_masks(open_dataset(scenes / "train"), "box", CPU).samples[:2]
    recipe = replace(FAST.recipe, crop=96, least_epoch_images=4, second_scale=1, batch_size=1)
    feeder = Feeder(model, recipe)
    for (view,) in epoch_plan(samples, model.config, recipe, 0, 0):
        (cut,), (whole,) = feeder.batches([[view], [view._replace(crop=None)]])
        left, top, right, bottom = view.crop
        assert cut.images.pixels.equal(whole.images.pixels[..., top:bottom, left:right])
        assert cut.images.frozen.equal(
            whole.images.frozen[..., top // 16 : bottom // 16, left // 16 : right // 16]
        )
        back = cut.targets.boxes[cut.targets.valid] + torch.tensor(2 * [left, top])
        expected = whole.targets.boxes[0].clamp(
            torch.tensor(2 * [left, top]), torch.tensor(2 * [right, bottom])
        )
        assert all((expected == box).all(1).any() for box in back)
        inside = whole.targets.semantic[..., top // 16 : bottom // 16, left // 16 : right // 16]
        assert ((cut.targets.semantic == inside) | (cut.targets.semantic < 0)).all()

    def share_in_corner(alarms):
        plan = epoch_plan(
            samples, model.config, replace(recipe, least_epoch_images=200, flip=0), 0, 0, alarms
        )
        return np.mean([view.crop[:2] == (160, 96) for (view,) in plan])

    assert share_in_corner({one.digest: [[255, 191]] for one in samples}) > share_in_corner({}) + 0.2


def test_terms_pass_down_and_false_alarms_are_mined(train, notes):
    # Untrained, and kept so by the rate: it sees objects everywhere.
    save_model(
        small_model(("ball", "cone", "crate"), backbone=NARROW), Path("start"), {"terms": ["Not for sale"]}
    )
    Path("crops.toml").write_text("[recipe]\nleast_epoch_images = 1\nlearning_rate = 1e-9\ncrop = 32")
    child = train(out="child", init="start", config="crops.toml", epochs=2)
    assert load_model(child.folder / "last.safetensors").notes["progress"]["false_alarms"]
    assert "inherits these terms: Not for sale" in notes.text
    card = of_own_model("mine", gloam.load(train(out="grandchild", init=child, config="crops.toml")).traits)
    assert "Not for sale" in card
    assert "child/model.safetensors" in card
