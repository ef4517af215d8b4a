import json
import shutil

import pytest

import gloam
from gloam import GloamError
from gloam.data.classes import match_classes
from gloam.data.formats import open_dataset
from gloam.data.splits import for_scoring
from gloam.data.training_splits import for_training
from tests.support import coco_content, noise, save_coco, save_image, save_json


def digests(dataset):
    return {sample.digest for sample in dataset.samples}


def test_a_missing_val_split_is_seeded_announced_and_never_the_test_split(tmp_path, notes):
    save_coco(tmp_path / "train/labels.json", coco_content(30))
    save_coco(tmp_path / "test/labels.json", coco_content(5), seed=100)
    dataset = open_dataset(tmp_path)
    train, val, seen_images = for_training([dataset], seed=0)
    assert "no val split" in notes.text
    assert (len(train.samples), len(val.samples)) == (27, 3)
    assert digests(train) | digests(val) == digests(dataset.split("train"))
    assert (
        for_training([dataset], seed=0).seen_images
        == seen_images
        != for_training([dataset], seed=1).seen_images
    )
    assert digests(for_scoring(dataset, "val", seen_images)[1]) == digests(val)
    # Fine-tuning with another seed must not score on what the first run trained on.
    assert digests(for_training([dataset], 1, seen_images).val) == digests(val)


def test_a_val_score_leaves_out_what_the_model_was_trained_on(tmp_path, notes):
    dataset = open_dataset(save_coco(tmp_path / "instances_val2017.json", coco_content(10)))
    train, val, seen_images = for_training([dataset], seed=0)
    assert digests(for_scoring(dataset, None, seen_images)[1]) == digests(val)
    assert "Leaving out 9 images" in notes.text
    with pytest.raises(GloamError, match="trained on every val image"):
        for_scoring(train, "val", seen_images)


def test_each_images_own_split_is_understood_or_refused(tmp_path):
    content = coco_content(3)
    for image, split in zip(content["images"], ("train2017", "Validation", "test-dev"), strict=True):
        image["split"] = split
    samples = open_dataset(save_coco(tmp_path / "a.json", content)).samples
    assert [sample.split for sample in samples] == ["train", "val", "test"]
    content["images"][0]["split"] = "holdout"
    with pytest.raises(GloamError, match="holdout"):
        open_dataset(save_coco(tmp_path / "a.json", content))


def test_a_copy_of_a_val_image_is_named_and_not_trained_on(tmp_path, notes):
    save_coco(tmp_path / "train/labels.json", coco_content(3))
    save_coco(tmp_path / "val/labels.json", seed=100)
    shutil.copy(tmp_path / "val/0.png", tmp_path / "train/2.png")
    assert [sample.name for sample in for_training([open_dataset(tmp_path)], 0).train.samples] == [
        "0.png",
        "1.png",
    ]
    assert "2.png" in notes.text
    for_scoring(open_dataset(tmp_path), "val")
    assert "also in the train split: 0.png" in notes.text


def test_a_folder_of_test_images_is_not_trained_on(tmp_path):
    save_coco(tmp_path / "test/labels.json")
    with pytest.raises(GloamError, match="only test"):
        for_training([open_dataset(tmp_path)], 0)


def test_data_without_splits_is_scored_whole(tmp_path):
    dataset = open_dataset(save_coco(tmp_path / "labels.json"))
    assert for_scoring(dataset, None) == ("all", dataset)
    with pytest.raises(GloamError, match="no split 'test'"):
        for_scoring(dataset, "test")


def test_classes_match_by_name_one_to_one():
    assert match_classes(["person", "Dining Table", "yeti", "CAT"], ["Cat", "Table", "People"]) == {
        0: 2,
        1: 1,
        3: 0,
    }
    assert match_classes(["people", "person"], ["person"]) == {1: 0}


@pytest.mark.usefixtures("narrow")
def test_a_score_on_data_without_splits_says_how_much_of_it_trained_the_model(tmp_path, train):
    data = save_coco(tmp_path / "data/labels.json", coco_content(images=4))
    assert "3 that the model was trained on" in gloam.evaluate(data, train(data))["split_note"]


def test_a_plain_list_for_another_split_is_refused(tmp_path):
    content = coco_content()
    for image, split in zip(content["images"], ("val", "test"), strict=True):
        image["split"] = split
    results = save_json(tmp_path / "r.json", [content["annotations"][-1] | {"score": 0.9}])
    with pytest.raises(GloamError, match="another --split"):
        gloam.evaluate(save_coco(tmp_path / "labels.json", content), detections=results)


def with_rare_classes(images, owners):
    """`owners` gives the images of each further class."""
    content = coco_content(images)
    for key, numbers in enumerate(owners, 100):
        content["categories"].append({"id": key, "name": f"rare {key}"})
        content["annotations"] += [{"image_id": n, "category_id": key, "bbox": [1, 1, 9, 9]} for n in numbers]
    return content


def test_no_draw_leaves_a_rare_class_out_of_train(tmp_path):
    owners = [[0], [1], [2], [3], [4, 5], [5, 6], [7, 8, 9]]
    dataset = open_dataset(save_coco(tmp_path / "labels.json", with_rare_classes(20, owners)))
    for seed in range(40):
        train, val, _ = for_training([dataset], seed, drop_lookalikes=False)
        ids = {sample.id for sample in train.samples}
        assert len(val.samples) == 2
        assert all(2 * len(ids.intersection(numbers)) >= len(numbers) for numbers in owners)


def test_a_rare_class_is_not_lost_to_a_lookalike_of_its_held_out_image(tmp_path):
    for number in (0, 1):
        save_image(tmp_path / f"{number}.png", noise() // 2 + number)
    content = with_rare_classes(6, [[0, 1], [2], [3], [4], [5]])
    train, val, _ = for_training([open_dataset(save_coco(tmp_path / "labels.json", content))], 0)
    assert (len(train.samples), val.samples[0].id < 2) == (5, True)


def test_where_every_image_is_the_last_of_a_class_the_remedy_is_named(tmp_path):
    dataset = open_dataset(save_coco(tmp_path / "labels.json", with_rare_classes(2, [[0], [1]])))
    with pytest.raises(GloamError, match=r"rare 100, rare 101.*add a val split"):
        for_training([dataset], 0)


@pytest.mark.usefixtures("narrow")
def test_a_run_from_an_earlier_release_resumes_with_its_own_split(tmp_path, train, monkeypatch):
    data = save_coco(tmp_path / "data/labels.json", with_rare_classes(4, [[0]]))
    rare = frozenset([open_dataset(data).samples[0].fingerprint])
    with monkeypatch.context() as earlier:  # which could hold out a class's only image
        earlier.setattr("gloam.data.training_splits._hold_out", lambda *_: rare)
        first = train(data)
    with pytest.raises(GloamError, match=r"data\.train was"):
        train(data, resume=True)
    settings = json.loads((first.folder / "settings.json").read_text())
    del settings["data"]["split_rules"]
    save_json(first.folder / "settings.json", settings)
    assert train(data, resume=True).metrics == first.metrics
