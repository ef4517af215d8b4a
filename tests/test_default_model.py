import pytest

import gloam
from gloam import GloamError
from gloam.data.coco.writing import write_labels
from gloam.data.formats import open_dataset
from gloam.weights.model_file import load_model, save_thin_model
from tests.support import noise, real_data, save_coco, save_image, small_model


def test_it_fits_the_package():
    assert gloam.models()["default"].file.stat().st_size <= 20e6


def test_detect_needs_no_flags(tmp_path):
    summary = gloam.detect(save_image(tmp_path / "photo.jpg", noise() * 0))
    assert (summary.images, summary.objects) == (1, {})


def test_it_finds_real_objects_and_was_trained_on_train_alone(tmp_path):
    dataset = open_dataset(real_data("exdark"))
    trained_on = set(load_model("default").notes["trained_on"])
    train, val = ({one.fingerprint for one in dataset.split(name).samples} for name in ("train", "val"))
    assert len(trained_on & train) > 0.99 * len(train)
    assert not trained_on & val
    write_labels(dataset.having(dataset.split("val").samples[::25]), tmp_path / "some.json")
    assert gloam.evaluate(tmp_path / "some.json", size=320)["ap50"] > 0.55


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
