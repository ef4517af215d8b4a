import gc
import logging
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from filelock import FileLock
from safetensors.torch import load_file, save_file

import gloam
from gloam.model.backbones import BACKBONES
from gloam.support.console import log
from gloam.support.hub import checked_weights
from gloam.training.presets import PRESETS
from gloam.weights.model_file import save_model
from tests import NARROW
from tests.narrow import NARROW_PRESET
from tests.scenes import write_scenes
from tests.support import SMALL_SETTINGS, small_model

# Workers take files in this order, and then the rest, so that none is left alone with a long one at the end.
# The second needs no `trained`, which it would have to wait for.
SLOWEST = (
    "export",
    "long_runs",
    "mixture",
    "team",
    "training",
    "start_model",
    "default_model",
    "stored",
    "parity",
)


def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        places = {f"test_{name}": place for place, name in enumerate(SLOWEST)}
        items.sort(key=lambda item: places.get(item.path.stem, len(places)))


def pytest_collection_finish():
    """The libraries bring many objects that stay, which each full collection would visit again."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(100_000)


def pytest_unconfigure():
    gc.unfreeze()  # or Triton lists its objects as leaks


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOAM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _scratch_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def notes(caplog):
    """What gloam tells the user."""
    log.addHandler(caplog.handler)
    caplog.handler.setLevel(logging.INFO)
    yield caplog
    log.removeHandler(caplog.handler)


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(folder / "train", 16, seed=0)
    write_scenes(folder / "val", 4, seed=1)
    return folder


@pytest.fixture(scope="session")
def small_settings(tmp_path_factory):
    file = tmp_path_factory.mktemp("settings") / "small.toml"
    file.write_text(SMALL_SETTINGS)
    return file


@pytest.fixture(scope="session")
def narrow_weights(tmp_path_factory):
    """DINOv2-small's first channels, supplied as a user would supply them, beside any that the user does."""
    folder = tmp_path_factory.mktemp("pretrained")
    small, narrow = BACKBONES["dinov2-small"], BACKBONES[NARROW]
    if own := os.environ.get("GLOAM_PRETRAINED"):
        for owner in Path(own).iterdir():
            (folder / owner.name).symlink_to(owner.resolve())
    cuts = {times * small.shape.width: times * narrow.shape.width for times in (1, 4)}
    tensors = {
        name: tensor[tuple(slice(cuts.get(side)) for side in tensor.shape)].contiguous()
        for name, tensor in load_file(checked_weights(small.weights)[0]).items()
    }
    (folder / narrow.weights.repository).mkdir(parents=True)
    save_file(tensors, folder / narrow.weights.repository / "model.safetensors")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOAM_PRETRAINED", str(folder))
        yield


@pytest.fixture
def narrow(narrow_weights, monkeypatch):
    """A cheaper `fast` preset, for tests of how a run is kept and not of what it learns."""
    monkeypatch.setitem(PRESETS, "fast", NARROW_PRESET)


@pytest.fixture(scope="session")
def trained(scenes, small_settings, tmp_path_factory):
    """The first worker that needs it trains it. Each gets a copy, since some tests lock the folder."""
    base = tmp_path_factory.getbasetemp()
    shared = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "trained"
    with FileLock(shared.with_suffix(".lock")):
        run = gloam.train(
            scenes, out=shared, config=small_settings, epochs=25, masks="box", device="cpu", resume=True
        )
        folder = shutil.copytree(shared, tmp_path_factory.mktemp("run"), dirs_exist_ok=True)
    return replace(run, folder=folder, model=folder / run.model.name)


@pytest.fixture(scope="session")
def untrained_file(tmp_path_factory):
    file = tmp_path_factory.mktemp("model") / "model.safetensors"
    save_model(small_model(("cat", "dog")), file, {})
    return file


@pytest.fixture
def train(scenes, small_settings, tmp_path):
    def run(data=scenes, out="run", **options):
        defaults = {"config": small_settings, "epochs": 1, "masks": "box", "device": "cpu"}
        return gloam.train(data, out=tmp_path / out, **defaults | options)

    return run
