import logging

import pytest

import gloam
from gloam.support.console import log
from gloam.weights.model_file import save_model
from tests.scenes import write_scenes
from tests.support import SMALL_SETTINGS, small_model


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
def trained(scenes, small_settings, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return gloam.train(scenes, out=out, config=small_settings, epochs=25, masks="box", device="cpu")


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
