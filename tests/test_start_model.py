import json

import pytest

import gloam
from gloam.data.formats import open_dataset
from gloam.weights.model_file import load_model
from tests.support import real_data, save_coco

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
def test_another_architecture_starts_from_nothing(briefly, options):
    assert start_of(briefly(**options)) == "nothing"


def test_a_run_that_began_from_nothing_resumes_as_it_began(briefly):
    run = briefly(out="run", init="none")
    assert briefly(out="run", resume=True) == run
    assert json.loads((run.folder / "settings.json").read_text())["init"] is None


def test_it_has_seen_only_the_train_split_of_coco():
    dataset, notes = open_dataset(real_data("coco-people")), load_model("coco").notes
    assert {*notes["trained_on"]} <= {one.fingerprint for one in dataset.split("train").samples}
    assert len(notes["trained_on"]) > 2000
    assert "taught_by" not in notes
