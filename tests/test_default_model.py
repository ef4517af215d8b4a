import pytest

import gloam
from gloam import GloamError
from gloam.cli.summaries import of_model
from gloam.data.coco.writing import write_labels
from gloam.data.formats import open_dataset
from gloam.weights.model_file import load_model, save_thin_model, weights_digest
from tests.support import noise, real_data, save_coco, save_image, small_model


def test_the_packaged_models_fit_the_wheel():
    assert gloam.models()["default"].file.stat().st_size <= 20e6
    assert sum(file.stat().st_size for file in {model.file for model in gloam.models().values()}) < 85e6


@pytest.mark.parametrize("model", gloam.models().values(), ids=lambda model: model.name)
def test_each_model_detects_carries_its_terms_and_is_described(model):
    detector = gloam.load(model.name)
    assert len(detector(noise() * 0)) == 0
    assert (detector.classes, detector.traits.notes["terms"]) == (model.classes, [model.terms])
    assert all(part in of_model(model) for part in (model.terms, *model.classes, "Night", "Weather", "Day"))


def test_detect_needs_no_flags(tmp_path):
    summary = gloam.detect(save_image(tmp_path / "photo.jpg", noise() * 0))
    assert (summary.images, summary.objects) == (1, {})


def test_small_is_the_defaults_weights_with_less_work():
    small, default = (load_model(name).model for name in ("small", "default"))
    assert weights_digest(small) == weights_digest(default)
    assert small.config.short_side < default.config.short_side
    assert small.config.proposals < default.config.proposals
    # A stopped job must not resume with the other one.
    assert gloam.load("small").finder.digest() != gloam.load().finder.digest()


@pytest.mark.parametrize(
    ("model", "name", "classes", "step", "share"),
    [
        ("default", "exdark", None, 25, 0.99),
        ("default", "dawn", "car", 10, 0.9),  # many of its train pictures are copies of its val ones
        ("default", "coco-people", "person", 15, 0.99),
        ("large", "dawn", "car", 10, 0.9),
    ],
)
def test_it_finds_real_objects_and_was_trained_on_train_alone(model, name, classes, step, share, tmp_path):
    dataset = open_dataset(real_data(name))
    trained_on = set(load_model(model).notes["trained_on"])
    train, val = ({one.fingerprint for one in dataset.split(part).samples} for part in ("train", "val"))
    assert len(trained_on & train) > share * len(train)
    assert not trained_on & val
    write_labels(dataset.having(dataset.split("val").samples[::step]), tmp_path / "some.json")
    assert gloam.evaluate(tmp_path / "some.json", model, size=320, classes=classes)["ap50"] > 0.55


def test_large_was_trained_on_the_defaults_pictures():
    large, default = (load_model(name).notes["trained_on"] for name in ("large", "default"))
    assert large == default


def test_training_starts_from_it_when_asked(tmp_path, notes):
    (tmp_path / "short.toml").write_text("[model]\nshort_side = 64\n[recipe]\nleast_epoch_images = 1")
    data = save_coco(tmp_path / "data/labels.json")
    gloam.train(data, init="default", config=tmp_path / "short.toml", epochs=1, masks="box")
    assert "kept from the --init model: cat, dog" in notes.text


def test_another_backbone_file_is_refused(tmp_path, monkeypatch):
    (tmp_path / "facebook/dinov2-small").mkdir(parents=True)
    (tmp_path / "facebook/dinov2-small/model.safetensors").write_text("something else")
    monkeypatch.setenv("GLOAM_PRETRAINED", str(tmp_path))
    with pytest.raises(GloamError, match="SHA-256"):
        gloam.load()


def test_only_dinov2_can_be_left_out_of_a_file(tmp_path):
    with pytest.raises(GloamError, match="Only a model on DINOv2"):
        save_thin_model(small_model(backbone="resnet50"), tmp_path / "thin", {})
