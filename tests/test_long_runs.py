"""What happens to a training that is killed, stopped or starved."""

import errno
import json
import resource
import shutil
import signal
import tomllib
from functools import partial
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import gloam
from gloam import GloamError
from gloam.model.htc import HTC
from gloam.pipeline import sinks
from gloam.training import loop
from gloam.training.cache_room import CacheRoom
from gloam.training.feature_cache import FeatureCache
from gloam.training.optimizer import Optimizer
from gloam.training.presets import PRESETS
from gloam.training.recipe import Recipe
from gloam.weights.model_file import load_model
from tests.narrow import NARROW_PRESET
from tests.support import SMALL_SETTINGS, coco_content, noise, save_coco, save_image, small_model
from tools import kills

pytestmark = pytest.mark.usefixtures("narrow")


@pytest.fixture(scope="module")
def finished(scenes, small_settings, narrow_weights, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(PRESETS, "fast", NARROW_PRESET)
        return gloam.train(scenes, out=out, config=small_settings, epochs=2, masks="box", device="cpu")


@pytest.fixture(scope="module")
def unbroken(finished):
    return load_file(finished.folder / "last.safetensors")


def before_call(monkeypatch, owner, name, number, action):
    real, calls = getattr(owner, name), iter(range(10**6))

    def acting(*arguments, **options):
        if next(calls) == number:
            action()
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, acting)


def saved_step():
    return load_model("run/last.safetensors").notes["progress"]["step"]


def test_kills_at_random_moments_end_in_the_same_run(scenes, tmp_path):
    # Its processes have the whole trunk, so a save lasts long enough for a kill to land in it.
    (tmp_path / "often.toml").write_text(SMALL_SETTINGS + "save_seconds = 0")
    arguments = [scenes, "--config", "often.toml", "--masks", "box", "--epochs", 4, "--device", "cpu"]
    steps, difference = kills.survive(arguments, tmp_path, kills=3, seed=2)
    assert steps
    assert difference <= 1e-5
    names = [sorted(path.name for path in Path(run).iterdir()) for run in ("killed", "unbroken")]
    assert names[0] == names[1]


@pytest.mark.parametrize(
    ("number", "stop", "owner", "name", "call", "step"),
    [
        (signal.SIGINT, KeyboardInterrupt, Optimizer, "step", 1, 2),
        (signal.SIGTERM, SystemExit, Optimizer, "step", 5, 6),
        (signal.SIGTERM, SystemExit, loop, "from_model", 0, 4),
    ],
)
def test_a_signal_saves_every_step_taken(train, unbroken, monkeypatch, number, stop, owner, name, call, step):
    before_call(monkeypatch, owner, name, call, lambda: signal.raise_signal(number))
    with pytest.raises(stop):
        train(epochs=2)
    assert saved_step() == step
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    train(epochs=2, resume=True)
    torch.testing.assert_close(load_file("run/last.safetensors"), unbroken, atol=1e-5, rtol=0)


def test_a_full_disk_leaves_the_last_good_state(train, unbroken, monkeypatch):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    before_call(
        monkeypatch,
        Optimizer,
        "step",
        6,
        lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**7, usual[1])),
    )
    try:
        with pytest.raises(GloamError, match=r"safetensors.*disk space"):
            train(epochs=2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert (saved_step(), [*Path("run").glob(".*partial")]) == (4, [])
    train(epochs=2, resume=True)
    torch.testing.assert_close(load_file("run/last.safetensors"), unbroken, atol=1e-5, rtol=0)


def test_a_full_disk_only_ends_the_caching(monkeypatch, notes):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    cache = FeatureCache(small_model(backbone="dinov2-small"), mixed_precision=False, room=CacheRoom())
    monkeypatch.setattr(Path, "write_bytes", fail)
    assert cache.features(noise(seed=99), exact=True).shape == (4, 6, 1152)
    assert "cache is full" in notes.text


def test_out_of_memory_names_a_remedy_that_works(train, monkeypatch):
    real = HTC.loss_terms

    def two_images_at_most(self, images, *rest):
        if len(images.pixels) > 2:
            torch.empty(2**60, dtype=torch.uint8)
        return real(self, images, *rest)

    monkeypatch.setattr(HTC, "loss_terms", two_images_at_most)
    with pytest.raises(GloamError, match=r"out of memory\. Add --resume --accumulate 2"):
        train()
    train(resume=True, accumulate=2)
    assert saved_step() == 4


def test_weights_that_overflow_are_never_saved(train, monkeypatch):
    real = Optimizer.step

    def overflowing(self, *arguments):
        losses = real(self, *arguments)
        self.model.rpn.hidden.bias.data[0] = torch.inf
        signal.raise_signal(signal.SIGINT)
        return losses

    monkeypatch.setattr(Optimizer, "step", overflowing)
    with pytest.raises(GloamError, match="diverged by step 1"):
        train()
    assert not [*Path("run").glob("*.safetensors")]


def test_other_data_is_refused_by_name(train, tmp_path):
    data = save_coco(tmp_path / "data/labels.json", coco_content(4))
    train(data)
    save_image(tmp_path / "data/0.png", noise(seed=50))
    with pytest.raises(GloamError, match=r"data\.(train|val) was \d images"):
        train(data, resume=True)


def test_a_run_inside_its_data_is_not_read_as_more_of_it(train, tmp_path):
    for number in range(4):
        save_image(tmp_path / f"{number}.png", noise(seed=number))
        (tmp_path / f"{number}.txt").write_text("0 0.5 0.5 0.5 0.5")
    (tmp_path / "classes.txt").write_text("cat")
    run = train(".", out="runs/train")
    gloam.detect(".", model=run, yolo=True)
    assert (run.folder / "curves.png").exists()
    assert train(".", out="runs/train", resume=True).metrics == run.metrics


@pytest.mark.parametrize(
    ("name", "damage", "advice"),
    [
        ("last.safetensors", Path.unlink, "--init"),
        ("last.safetensors", lambda file: file.write_bytes(file.read_bytes()[:999]), "--init"),
        ("last.safetensors", lambda file: shutil.copy("run/model.safetensors", file), "--init"),
        (
            "settings.json",
            lambda file: file.write_text(file.read_text().replace('"flip"', '"flop"')),
            "edited",
        ),
        ("model.safetensors", Path.unlink, "last.safetensors instead"),
    ],
)
def test_a_damaged_run_is_refused_with_a_way_on(train, finished, name, damage, advice):
    damage(shutil.copytree(finished.folder, Path("run")) / name)
    with pytest.raises(GloamError, match=advice):
        train(epochs=2, resume=True)


def test_the_time_between_saves_may_change(train):
    settings = tomllib.loads(SMALL_SETTINGS)
    first = train(config=settings)
    settings["recipe"]["save_seconds"] = 5
    assert train(config=settings, resume=True).metrics == first.metrics


def test_float16_skips_a_step_that_overflows_and_keeps_its_scale(train, monkeypatch):
    monkeypatch.setattr(Recipe, "dtype_on", lambda *_: torch.float16)
    monkeypatch.setattr(torch, "GradScaler", partial(torch.GradScaler, init_scale=2.0**60))
    train()
    assert load_model("run/last.safetensors").notes["progress"]["scaler"]["scale"] == 2.0 ** (60 - 4)


def test_a_failed_evaluation_leaves_no_file_and_a_failed_drawing_keeps_the_detections(
    untrained_file, monkeypatch
):
    def no_room(*_):
        raise GloamError("Free some disk space.")

    data = save_coco(Path("data/labels.json"))
    monkeypatch.setattr("gloam.analysis.evaluate.write_report", no_room)
    with pytest.raises(GloamError, match="disk space"):
        gloam.evaluate(data, untrained_file, out="scores")
    assert not [*Path("scores").iterdir()]
    before_call(monkeypatch, sinks, "save_picture", 1, no_room)
    with pytest.raises(GloamError, match="so far are in found"):
        gloam.detect("data", model=untrained_file, out="found")
    assert len(json.loads(Path("found/detections.json").read_text())["images"]) == 2
