import json

import pytest
import torch

import gloam
from gloam.data.formats import open_dataset
from gloam.weights.model_file import load_model, save_model
from gloam.weights.packaged import PackagedModel
from tests import NARROW
from tests.support import real_data, save_coco, small_model
from tests.test_training import interrupt_at

BRIEF = {"model": {"short_side": 64}, "recipe": {"least_epoch_images": 1}}


@pytest.fixture
def briefly(tmp_path):
    data = save_coco(tmp_path / "data/labels.json")
    return lambda **options: gloam.train(data, **{"config": BRIEF, "epochs": 1, "masks": "box"} | options)


def start_of(run):
    return load_model(run).notes.get("started_from", "nothing").split()[0]


def test_training_starts_from_it_even_in_a_run_of_its_name(briefly, notes):
    run = briefly(out="coco")
    assert start_of(run) == "coco"
    assert "kept from the --init model: cat, dog" in notes.text
    assert "non-commercial" not in notes.text
    assert briefly(out="coco", resume=True) == run


@pytest.mark.parametrize(
    "options",
    [
        {"init": "none"},
        {"config": BRIEF | {"model": {"short_side": 64, "box_channels": 16}}},
        {"config": BRIEF | {"model": {"short_side": 64, "bgr": True}}},
    ],
)
@pytest.mark.usefixtures("narrow")
def test_another_architecture_starts_from_nothing(briefly, options):
    assert start_of(briefly(**options)) == "nothing"


@pytest.mark.usefixtures("narrow")
def test_a_run_that_began_from_nothing_resumes_as_it_began(briefly):
    run = briefly(out="run", init="none")
    assert briefly(out="run", resume=True) == run
    assert json.loads((run.folder / "settings.json").read_text())["init"] is None


@pytest.mark.parametrize("noted", [True, False])
def test_a_run_resumes_after_its_packaged_start_got_new_weights(briefly, tmp_path, monkeypatch, noted):
    def release(model):
        save_model(model, tmp_path / "packaged", {"terms": ["Not for sale"]})

    monkeypatch.setattr(PackagedModel, "file", tmp_path / "packaged")
    release(small_model(("cat", "dog"), backbone=NARROW))
    options = {"init": "default", "epochs": 2}
    unbroken = briefly(out="unbroken", **options)
    interrupt_at(monkeypatch, 1)
    with pytest.raises(KeyboardInterrupt):
        briefly(out="run", **options)
    if not noted:  # as 0.2.0 saved it
        model, saved, extras = load_model("run/last.safetensors")
        del saved["started_from"], saved["terms"]
        save_model(model, tmp_path / "run/last.safetensors", saved, extras)
    release(
        small_model(
            ("dog", "cat", "truck"), class_groups=(0, 1, 1), anchor_scales=(2.0, 3.0, 6.0), backbone=NARROW
        )
    )

    with pytest.raises(gloam.GloamError, match="init was"):
        briefly(out="run", epochs=2, resume=True)
    resumed, wanted = load_model(briefly(out="run", resume=True, **options)), load_model(unbroken)
    torch.testing.assert_close(resumed.model.state_dict(), wanted.model.state_dict())
    assert all(resumed.notes[key] == wanted.notes[key] for key in ("started_from", "terms", "trained_on"))


def test_it_has_seen_only_the_train_split_of_coco():
    dataset, notes = open_dataset(real_data("coco-people")), load_model("coco").notes
    assert {*notes["trained_on"]} <= {one.fingerprint for one in dataset.split("train").samples}
    assert len(notes["trained_on"]) > 2000
    assert "taught_by" not in notes
