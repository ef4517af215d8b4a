import json
import shutil
from collections import Counter
from dataclasses import asdict, replace

import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file

import gloam
from gloam import GloamError
from gloam.data.formats import open_dataset
from gloam.model.backbones.vit import VisionTransformer
from gloam.training import loop
from gloam.training.cache_room import CacheRoom
from gloam.training.choices import Choices
from gloam.training.feature_cache import FeatureCache
from gloam.training.feeding import Feeder
from gloam.training.optimizer import Optimizer
from gloam.training.presets import PRESETS
from gloam.training.views import View, epoch_plan, whole_views
from gloam.weights.model_file import load_model
from gloam.weights.transfer import transfer
from tests import NARROW
from tests.support import SMALL_SETTINGS, coco_content, noise, save_coco, save_image, small_model


def interrupt_at(monkeypatch, step):
    real, count = Optimizer.step, iter(range(10**6))

    def stopping(self, *arguments):
        if next(count) == step:
            raise KeyboardInterrupt
        return real(self, *arguments)

    monkeypatch.setattr(Optimizer, "step", stopping)


def test_it_learns_and_keeps_the_best_epoch(trained):
    history = [json.loads(line) for line in (trained.folder / "log.jsonl").read_text().splitlines()]
    assert trained.metrics["ap50"] > 0.5
    assert trained.metrics["ap"] == max(entry["val"]["ap"] for entry in history)
    assert "val AP50:95" in (trained.folder / "train.log").read_text()


def test_scoring_the_saved_model_equals_the_training_log(scenes, trained):
    assert gloam.evaluate(scenes, trained.folder, device="cpu") == trained.metrics


@pytest.mark.parametrize("recipe", ["", "optimizer = 'sgd'\nschedule = 'steps'"])
@pytest.mark.usefixtures("narrow")
def test_resuming_mid_epoch_ends_with_an_unbroken_runs_weights(train, tmp_path, monkeypatch, recipe):
    (tmp_path / "settings.toml").write_text(SMALL_SETTINGS + recipe + "\nsave_seconds = 0")
    options = {"epochs": 3, "config": tmp_path / "settings.toml"}
    unbroken = train(out="unbroken", **options)
    interrupt_at(monkeypatch, 10)  # after the rate has dropped
    with pytest.raises(KeyboardInterrupt):
        train(**options)
    resumed = train(resume=True, **options)
    torch.testing.assert_close(*(load_file(run.folder / "last.safetensors") for run in (resumed, unbroken)))
    assert resumed.metrics == unbroken.metrics


@pytest.mark.usefixtures("narrow")
def test_a_worse_score_after_resuming_keeps_the_best_model(train, tmp_path, monkeypatch):
    scores, measure = iter([0.5, 0.1]), loop.measure
    monkeypatch.setattr(loop, "measure", lambda *arguments: measure(*arguments) | {"ap": next(scores)})
    interrupt_at(monkeypatch, 5)
    with pytest.raises(KeyboardInterrupt):
        train(epochs=2)
    best = (tmp_path / "run/model.safetensors").read_bytes()
    run = train(epochs=2, resume=True)
    assert (run.epoch, run.model.read_bytes() == best) == (1, True)


@pytest.mark.usefixtures("narrow")
def test_a_few_held_out_images_do_not_choose_the_epoch(train, scenes, monkeypatch):
    scores, measure = iter([0.5, 0.1]), loop.measure
    monkeypatch.setattr(loop, "measure", lambda *arguments: measure(*arguments) | {"ap": next(scores)})
    assert train(scenes / "train", epochs=2).epoch == 2


def test_an_existing_run_is_never_overwritten(train, trained):
    def contents():
        return {path.name: path.stat().st_mtime_ns for path in trained.folder.glob("[!.]*")}

    before = contents()
    with pytest.raises(GloamError, match="--resume"):
        train(out=trained.folder)
    with pytest.raises(GloamError, match=r"recipe\.epochs was 25, now 1"):
        train(out=trained.folder, resume=True)
    assert train(out=trained.folder, resume=True, epochs=25) == trained
    assert contents() == before


@pytest.mark.usefixtures("narrow")
def test_a_run_resumes_with_its_own_settings_after_its_preset_has_changed(train, tmp_path, monkeypatch):
    unbroken = train(out="unbroken", epochs=2)
    interrupt_at(monkeypatch, 5)
    with pytest.raises(KeyboardInterrupt):
        train(epochs=2)
    fast = PRESETS["fast"]
    monkeypatch.setitem(PRESETS, "fast", replace(fast, recipe=replace(fast.recipe, batch_size=2)))
    resumed = train(epochs=2, resume=True)
    assert resumed.metrics == unbroken.metrics
    torch.testing.assert_close(*(load_file(run.folder / "last.safetensors") for run in (resumed, unbroken)))
    with pytest.raises(GloamError, match="--epochs was 2, now None"):
        train(epochs=None, resume=True)


def test_a_run_whose_config_names_a_backbone_resumes_with_its_own_settings():
    choices = Choices(None, {"model": {"backbone": "dinov2-base"}}, None, "box", None)
    stored = asdict(choices.plan(None, None)[0]) | {"masks": "box"}
    stored["recipe"]["batch_size"] = 3
    assert choices.plan(None, stored)[0].recipe.batch_size == 3


def test_an_image_has_two_views_which_differ_in_flip_and_scale(scenes):
    samples, fast = open_dataset(scenes).samples, PRESETS["fast"]
    shown = {
        (view.sample.path, view.flipped, view.scale)
        for epoch in range(3)
        for batch in epoch_plan(samples, fast.model, fast.recipe, 0, epoch)
        for view in batch
    }
    cached = {
        (one.path, view.flipped, view.scale) for one in samples for view in whole_views(one, fast.recipe)
    }
    assert (shown, len(shown)) == (cached, 2 * len(samples))
    assert {view[1:] for view in shown} == {(False, 1), (True, 1), (False, 0.8), (True, 0.8)}


def test_a_folder_of_other_files_or_in_use_is_refused(train, tmp_path):
    (tmp_path / "run").mkdir()
    with FileLock(tmp_path / "run/.lock"), pytest.raises(GloamError, match="Another gloam command"):
        train()
    (tmp_path / "run/model.safetensors").write_text("mine")
    with pytest.raises(GloamError, match="not empty"):
        train(resume=True)


def test_bad_boxes_are_named_and_the_held_out_split_can_be_scored_again(train, tmp_path, notes):
    content = coco_content(6)
    for index, box in (
        (0, [0, 0, 0, 0]),
        (2, [30, 30, -10, 5]),
        (4, [500, 500, 9, 9]),
        (6, [70, 50, 99, 99]),
    ):
        content["annotations"][index]["bbox"] = box
    data = save_coco(tmp_path / "data/labels.json", content)
    run = train(data, masks="none")
    reports = " ".join(line for line in notes.messages if "inverted" in line)
    assert [f"{number}.png" in reports for number in range(4)] == [True, True, True, False]
    assert gloam.load(run).classes == ("cat", "dog")
    assert gloam.evaluate(data, run, split="val", device="cpu") == run.metrics


@pytest.mark.usefixtures("narrow")
def test_divergence_names_its_images_and_saves_nothing(train, tmp_path):
    (tmp_path / "wild.toml").write_text(SMALL_SETTINGS.replace("0.002", "1e20"))
    with pytest.raises(GloamError, match=r"diverged.*scene-"):
        train(config=tmp_path / "wild.toml")
    assert not list((tmp_path / "run").glob("*.safetensors"))


def test_init_keeps_the_classes_whose_names_match(trained):
    source = load_model(trained).model
    model = transfer(source, source.config, ["Crate", "yeti", "kite", "ball"])
    for name in ("cascade.box_stages.2.logits.weight", "semantic.logits.weight"):
        assert model.get_parameter(name)[[0, 3, 4]].equal(source.get_parameter(name)[[2, 0, 3]])
    name = "cascade.mask_stages.1.logits.weight"
    assert model.get_parameter(name)[[0, 3]].equal(source.get_parameter(name)[[2, 0]])
    assert model.rpn.hidden.weight.equal(source.rpn.hidden.weight)


def test_init_gives_each_new_anchor_the_outputs_of_the_nearest_old_one():
    source = small_model(backbone=NARROW, anchor_scales=(3.0, 8.0))
    model = transfer(source, replace(source.config, anchor_scales=(2.0, 4.0, 6.0)), source.classes)
    level = [torch.rand(1, source.config.channels, 1, 1)] * len(source.strides)
    for old, new in zip(source.rpn(level)[0][1:], model.rpn(level)[0][1:], strict=True):
        torch.testing.assert_close(new[0], old[0, [0, 0, 1, 2, 2, 3, 4, 4, 5]])


def test_init_starts_from_what_the_model_knew(train, trained, tmp_path):
    (tmp_path / "gentle.toml").write_text("[recipe]\nlearning_rate = 1e-9\nleast_epoch_images = 1")
    run = train(init=trained, config=tmp_path / "gentle.toml")
    assert run.metrics["ap"] == pytest.approx(trained.metrics["ap"], abs=0.01)


def test_paper_r50_trains_from_its_imagenet_backbone(train, tmp_path):
    run = train(save_coco(tmp_path / "data/labels.json"), preset="paper-r50")
    assert load_model(run).model.config.backbone == "resnet50"
    assert json.loads((run.folder / "log.jsonl").read_text())["losses"]["stage3.mask"] > 0


def test_a_small_set_is_repeated_to_fill_an_epoch(scenes):
    samples, recipe = open_dataset(scenes).samples[:15], PRESETS["fast"].recipe
    plan = epoch_plan(samples, PRESETS["fast"].model, recipe, seed=0, epoch=0)
    assert len(plan) == recipe.steps_per_epoch(15) == 34
    assert list(Counter(view.sample.path for batch in plan for view in batch).values()) == [9] * 15


def test_the_papers_schedule():
    rate = PRESETS["paper"].recipe.rate_at
    expected = [2.5e-6, 0.0025, 0.0025, 0.00025, 0.000025]
    assert [rate(step, 750) for step in (0, 500, 7 * 750 - 1, 7 * 750, 9 * 750)] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[recipe]\nlearnig_rate = 1", "learning_rate"),
        ("[recipe]\nbatch_size = 0", "batch_size is 0"),
        ("epochs = 3", r"\[recipe\]"),
        ("[model", "TOML"),
    ],
)
def test_bad_settings_name_the_file_and_the_cause(tmp_path, text, cause):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(GloamError, match=rf"mine\.toml.*{cause}"):
        Choices(None, tmp_path / "mine.toml", None, "auto", None).plan(None, None)


def test_the_feature_cache_evicts_other_runs_entries_and_keeps_to_its_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOAM_CACHE", str(tmp_path))
    monkeypatch.setenv("GLOAM_FEATURE_CACHE_GB", "0.00007")  # two entries
    model = small_model()
    for seeds in ((0, 1), (1, 2, 3)):
        cache = FeatureCache(model, mixed_precision=False, room=(room := CacheRoom()))
        for seed in seeds:
            cache.fill(noise(seed=seed), exact=False)
    assert room.full
    assert set(cache.folder.iterdir()) == {cache._path(noise(seed=seed), False) for seed in (1, 2)}
    stored = cache.features(noise(seed=1), exact=False)
    shutil.rmtree(cache.folder)
    assert cache.features(noise(seed=1), exact=False).equal(stored)


def test_a_teachers_features_are_cached_too_and_teach_the_same(tmp_path, monkeypatch):
    model, teacher = small_model(backbone=NARROW), small_model(backbone=NARROW, windowed=True).eval()
    dataset = open_dataset(save_coco(tmp_path / "labels.json"))
    recipe = replace(PRESETS["fast"].recipe, mixed_precision=False)
    feeder = Feeder(model, recipe, teacher=teacher)
    feeder.prepare(dataset, dataset.having([]))
    optimizer = Optimizer(model, recipe, PRESETS["fast"].loss, teacher=teacher)
    with monkeypatch.context() as patch:
        patch.setattr(VisionTransformer, "forward", lambda *_: pytest.fail("a backbone ran"))
        ((part,),) = feeder.batches([whole_views(dataset.samples[0], recipe)[:1]])
        cached = optimizer.backward([part], 0)[1]
    afresh = optimizer.backward([part._replace(teacher_frozen=None)], 0)[1]
    torch.testing.assert_close(cached, afresh, rtol=0.01, atol=1e-4)
    assert not part.teacher_frozen.allclose(part.images.frozen, atol=0.1)


def test_without_a_cache_a_pictures_features_still_do_not_depend_on_its_batch(tmp_path):
    content = coco_content()
    content["images"][1] |= {"width": 60, "height": 120}
    save_image(tmp_path / "1.png", noise(60, 120))
    wide, tall = map(View, open_dataset(save_coco(tmp_path / "labels.json", content)).samples)
    model = small_model()
    feeder = Feeder(model, replace(PRESETS["fast"].recipe, cache_features=False, mixed_precision=False))
    (alone,), (together,) = feeder.batches([[wide], [wide, tall]])
    expected = model.frozen_features(alone.images)[0]
    assert together.images.frozen.shape[2] > expected.shape[1]
    torch.testing.assert_close(together.images.frozen[0, :, : expected.shape[1]], expected)
