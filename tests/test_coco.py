import hashlib

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

import gloam
from gloam import GloamError
from gloam.data.coco.writing import write_labels
from gloam.data.formats import open_dataset
from gloam.data.leaks import partition
from gloam.data.training_splits import for_training
from gloam.support import rle
from tests.support import (
    coco_content,
    noise,
    real_data,
    save_coco,
    save_image,
    save_json,
    save_text,
    save_video,
    voc_xml,
)


def objects(dataset):
    return [[(dataset.classes[one.label], one.box) for one in sample.instances] for sample in dataset.samples]


CLEAN = [[("cat", (5, 10, 35, 50)), ("dog", (40, 10, 70, 50))]] * 2


@pytest.mark.parametrize(
    ("file", "images", "split"),
    [
        ("labels.json", ".", None),
        ("labels.JSON", "images", None),
        ("annotations/instances_val2017.json", "val2017", "val"),
        ("annotations/instances_train2017.json", "images/train2017", "train"),
        ("annotations/instances_default.json", "images", None),
        ("valid/_annotations.coco.json", "valid", "val"),
        ("Train.json", "train", "train"),
        ("annotations/train.json", "train2017", "train"),
        ("latest.json", "images", None),
    ],
)
def test_layouts(tmp_path, file, images, split):
    save_coco(tmp_path / file, image_folder=tmp_path / images)
    for source in (tmp_path, tmp_path / file):
        dataset = open_dataset(source)
        assert objects(dataset) == CLEAN
        assert {sample.split for sample in dataset.samples} == {split}


def test_splits_that_share_file_names_and_number_classes_differently(tmp_path):
    save_coco(tmp_path / "annotations/train.json", image_folder=tmp_path / "train")
    swapped = coco_content()
    swapped["categories"] = [{"id": 3, "name": "cat"}, {"id": 17, "name": "dog"}]
    for annotation in swapped["annotations"]:
        annotation["category_id"] = 20 - annotation["category_id"]
    save_coco(tmp_path / "annotations/val.json", swapped, tmp_path / "val")
    dataset = open_dataset(tmp_path)
    assert objects(dataset) == CLEAN * 2
    assert all(sample.path.parent.name == sample.split for sample in dataset.samples)


@pytest.mark.parametrize("spelling", [float, str, lambda number: f"{number}.0"])
def test_ids_in_any_spelling(tmp_path, spelling):
    content = coco_content()
    for annotation in content["annotations"]:
        annotation.update({key: spelling(annotation[key]) for key in ("id", "image_id", "category_id")})
    assert objects(open_dataset(save_coco(tmp_path / "a.json", content))) == CLEAN


@pytest.mark.parametrize("nothing", [None, [], [[]], {}, [[1, 2]], rle.empty(80, 60)])
def test_every_way_of_writing_no_mask(tmp_path, nothing):
    content = coco_content()
    content["annotations"][0]["segmentation"] = nothing
    dataset = open_dataset(save_coco(tmp_path / "a.json", content))
    assert objects(dataset) == CLEAN
    assert dataset.samples[0].mask_of(dataset.samples[0].instances[0]) is None


def test_one_mask_as_polygon_string_and_list(tmp_path):
    polygon = [[0, 0, 2, 0, 2, 60, 0, 60]]
    string = rle.from_coco(polygon, 80, 60)
    content = coco_content()
    for annotation, mask in zip(
        content["annotations"], (polygon, string, {"size": [60, 80], "counts": [0, 120, 4680]}), strict=False
    ):
        annotation["segmentation"] = mask
    samples = open_dataset(save_coco(tmp_path / "a.json", content)).samples
    assert [sample.mask_of(one) for sample in samples for one in sample.instances] == [string] * 3 + [None]


@pytest.mark.parametrize(("stated", "box"), [((60, 80), (5, 10, 35, 50)), ((80, 60), (10, 5, 50, 35))])
def test_the_stated_size_tells_whether_labels_are_upright(tmp_path, stated, box):
    save_image(tmp_path / "0.png", noise(80, 60), orientation=6)
    content = coco_content(1)
    content["images"][0].update(width=stated[0], height=stated[1])
    content["annotations"][0]["segmentation"] = [[5, 10, 35, 10, 35, 50, 5, 50]]
    (sample,) = open_dataset(save_coco(tmp_path / "a.json", content)).samples
    assert (sample.width, sample.height, sample.instances[0].box) == (60, 80, box)
    assert rle.bounds(sample.mask_of(sample.instances[0])) == sample.instances[0].xywh


@pytest.mark.parametrize(
    ("table", "change", "cause"),
    [
        ("annotations", {"bbox": [1, 2, 3]}, "bbox"),
        ("annotations", {"bbox": [1, 2, 3, float("nan")]}, "finite"),
        ("annotations", {"category_id": 5}, "category_id 5"),
        ("annotations", {"image_id": 99}, "99"),
        ("annotations", {"segmentation": {"size": [60, 80], "counts": "zzzz"}}, "mask"),
        ("annotations", {"segmentation": {"size": [60, 80], "counts": [10**6]}}, "mask"),
        ("annotations", {"segmentation": [[0, 0, 1e12, 0, 5, 5]]}, "polygon"),
        ("images", {"width": 160}, "160x60"),
        ("images", {"id": 1}, "id 1"),
    ],
)
def test_bad_entries_name_the_file_and_the_cause(tmp_path, table, change, cause):
    content = coco_content()
    content[table][0].update(change)
    with pytest.raises(GloamError, match=rf"bad\.json.*{cause}"):
        open_dataset(save_coco(tmp_path / "bad.json", content))


def test_two_label_files_for_the_same_split_are_not_guessed_between(tmp_path):
    save_coco(tmp_path / "a.json"), save_coco(tmp_path / "b.json")
    with pytest.raises(GloamError, match=r"a\.json.*b\.json"):
        open_dataset(tmp_path)


def test_real_labels_survive_being_written_elsewhere(tmp_path):
    dataset = open_dataset(real_data("coco-masks"))
    write_labels(dataset, tmp_path / "copy.json")
    again = open_dataset(tmp_path / "copy.json")
    assert [(s.split, s.id, s.digest) for s in again.samples] == [
        (s.split, s.id, s.digest) for s in dataset.samples
    ]
    written = COCO(tmp_path / "copy.json")
    assert len(written.anns) == 852
    original = COCO(real_data("coco-masks") / "annotations/instances_val2017.json")
    for key, annotation in original.anns.items():
        assert all(
            written.anns[key][field] == annotation[field] for field in ("bbox", "category_id", "iscrowd")
        )
        np.testing.assert_array_equal(written.annToMask(written.anns[key]), original.annToMask(annotation))


@pytest.mark.parametrize("seed", range(30))
def test_encoding_a_patch_equals_pycocotools_on_the_whole_image(seed):
    random = np.random.default_rng(seed)
    (left, right), (top, bottom) = np.sort(random.choice([0, 0, 3, 40, 50, 50], (2, 2)))
    whole = np.zeros((50, 50), np.uint8, order="F")
    whole[top:bottom, left:right] = random.random((bottom - top, right - left)) < random.choice([0.5, 1])
    mask = rle.encode(whole[top:bottom, left:right] > 0, left, top, 50, 50)
    assert mask["counts"] == coco_mask.encode(whole)["counts"].decode()
    assert rle.length(mask["counts"]) == 2500


def test_cvats_rle_masks_are_objects_and_trainval_is_train(tmp_path):
    content = coco_content(1)
    for annotation in content["annotations"]:
        annotation.update(iscrowd=1, segmentation={"size": [60, 80], "counts": [800, 4000]})
    content["annotations"][0]["attributes"] = {"occluded": False}
    save_coco(tmp_path / "instances_trainval.json", content)
    (sample,) = open_dataset(tmp_path).samples
    assert (sample.split, [one.crowd for one in sample.instances]) == ("train", [False, True])


def roboflows(content):
    content["categories"] = [
        {"id": 0, "name": "cats", "supercategory": "none"},
        *(category | {"supercategory": "cats"} for category in content["categories"]),
    ]
    return content


def test_roboflows_placeholder_is_no_class_unless_it_has_objects(tmp_path):
    content = roboflows(coco_content())
    labels = save_coco(tmp_path / "labels.json", content)
    assert open_dataset(labels).classes == ("cat", "dog")
    found = [one | {"score": 0.5} for one in content["annotations"]]
    results = save_json(tmp_path / "r.json", [*found, found[0] | {"category_id": 0}])
    assert gloam.evaluate(labels, detections=results)["ap"] == 1
    content["annotations"][0]["category_id"] = 0
    assert open_dataset(save_coco(labels, content)).classes == ("cats", "cat", "dog")


@pytest.mark.usefixtures("narrow")
def test_a_run_that_began_with_the_placeholder_as_a_class_resumes(tmp_path, train):
    content = roboflows(coco_content(images=3))
    plain = [{"id": one["id"], "name": one["name"]} for one in content["categories"]]
    labels = save_coco(tmp_path / "data/labels.json", content | {"categories": plain})
    first = train(labels)
    assert train(save_coco(labels, content), resume=True).metrics == first.metrics


@pytest.mark.parametrize(
    ("names", "classes", "labels"),
    [(("Dog", "CAT"), ("cat", "dog"), [1, 0]), (("Cat", "cat"), ("cat", "dog", "Cat"), [2, 0])],
)
def test_letter_case_tells_classes_apart_only_within_a_file(tmp_path, names, classes, labels):
    content = coco_content()
    save_coco(tmp_path / "train/labels.json", content)
    for category, name in zip(content["categories"], names, strict=True):
        category["name"] = name
    save_coco(tmp_path / "val/labels.json", content)
    dataset = open_dataset(tmp_path)
    assert dataset.classes == classes
    assert [one.label for one in dataset.samples[-1].instances] == labels


@pytest.mark.parametrize("name", ["trainval2017", "train_val", "TrainVal", "training-validation"])
def test_a_file_of_train_and_val_together_is_train(tmp_path, name):
    save_coco(tmp_path / f"instances_{name}.json")
    assert open_dataset(tmp_path).splits == ["train"]


@pytest.mark.parametrize("folder", ["../../studio/upload/3/", "/home/someone/", "C:\\photos\\"])
def test_a_path_from_another_computer_is_found_by_its_end(tmp_path, folder):
    content = coco_content()
    save_coco(tmp_path / "result.json", content, tmp_path / "images")
    for image in content["images"]:
        image["file_name"] = folder + image["file_name"]
    dataset = open_dataset(save_json(tmp_path / "result.json", content))
    assert [one.path for one in dataset.samples] == [tmp_path / f"images/{n}.png" for n in (0, 1)]


@pytest.mark.parametrize(
    ("rotation", "box"),
    [
        (90, [95, 10, 10, 80]),
        ("270.0", [95, 10, 10, 80]),
        (180, [60, 45, 80, 10]),
        (-30, [62.859, 25.670, 74.282, 48.660]),
        ("left", [60, 45, 80, 10]),
    ],
)
def test_cvats_turned_box_is_read_as_drawn(tmp_path, rotation, box):
    content = coco_content(1)
    content["images"][0] |= {"width": 200, "height": 100}
    save_image(tmp_path / "0.png", noise(200, 100))
    turned = {"bbox": [60, 45, 80, 10], "attributes": {"occluded": False, "rotation": rotation}}
    content["annotations"][0] |= turned | {"segmentation": []}
    content["annotations"][1] |= turned | {"segmentation": [[60, 50, 100, 45, 140, 55]]}
    plain, masked = open_dataset(save_coco(tmp_path / "a.json", content)).samples[0].instances
    assert plain.xywh == pytest.approx(box, abs=1e-3)
    assert masked.xywh == [60, 45, 80, 10]


@pytest.mark.parametrize("box", [[0, 0, 0, 0], [10, 10, 0, 20], [30, 30, -5, 10], [90, 0, 10, 10]])
def test_an_empty_box_is_no_object_in_a_score_and_is_named(tmp_path, notes, box):
    content = coco_content()
    results = save_json(tmp_path / "r.json", [one | {"score": 0.9} for one in content["annotations"]])
    content["annotations"].append({"image_id": 1, "category_id": 17, "bbox": box})
    labels = save_coco(tmp_path / "labels.json", content)
    assert gloam.evaluate(labels, detections=results)["ap"] == 1
    assert "left out: 1.png" in notes.text
    assert [problem["kind"] for problem in gloam.check(labels)["problems"]] == ["impossible box"]


@pytest.mark.parametrize(
    ("on_disk", "written"),
    [("Night/IMG_1.JPG", "night/img_1.jpg"), ("cafe\u0301/e\u0301.png", "C:\\shots\\CAF\xc9\\\xe9.png")],
)
def test_a_name_in_another_case_or_unicode_form_is_found(tmp_path, on_disk, written):
    image, content = save_image(tmp_path / "images" / on_disk), coco_content(1)
    content["images"][0]["file_name"] = written
    assert open_dataset(save_json(tmp_path / "a.json", content)).samples[0].path == image


def test_a_name_that_fits_two_files_is_not_guessed_at(tmp_path):
    if save_image(tmp_path / "ab.png").samefile(save_image(tmp_path / "AB.png")):
        pytest.skip("this file system ignores letter case")
    content = coco_content(1)
    content["images"][0]["file_name"] = "AB.png"
    assert open_dataset(save_json(tmp_path / "a.json", content)).samples[0].path.name == "AB.png"
    content["images"][0]["file_name"] = "Ab.png"
    with pytest.raises(GloamError, match=r"any of .*AB\.png, .*ab\.png"):
        open_dataset(save_json(tmp_path / "a.json", content))


@pytest.mark.parametrize("extra", [{}, {"sequence": "clip.mp4"}], ids=["plain", "as 0.2.0 wrote it"])
def test_clips_of_one_name_are_sequences_of_their_own(tmp_path, extra):
    content = coco_content()
    for camera, image in enumerate(content["images"]):
        save_video(tmp_path / f"cam{camera}/clip.mp4", [noise(seed=camera)])
        image |= {"file_name": f"cam{camera}/clip.mp4#1", "path": f"cam{camera}/clip.mp4", "frame": 1} | extra
    dataset = open_dataset(save_json(tmp_path / "a.json", content))
    assert len({sample.video.sequence for sample in dataset.samples}) == 2
    train, val, _ = for_training([dataset], 0)
    assert (len(train.samples), len(val.samples)) == (1, 1)
    listed_by_old_models = {hashlib.sha256(b"clip.mp4").hexdigest()[:16]}
    assert len(partition(dataset, listed_by_old_models)[0].samples) == 2


def test_a_stale_file_from_gloam_masks_does_not_hide_the_labels_that_it_came_from(tmp_path):
    save_text(save_image(tmp_path / "a.png").with_suffix(".xml"), voc_xml())
    write_labels(open_dataset(tmp_path), tmp_path / "masks.json")
    for suffix in (".png", ".xml"):
        (tmp_path / f"a{suffix}").rename(tmp_path / f"b{suffix}")
    assert open_dataset(tmp_path).format == "VOC"
