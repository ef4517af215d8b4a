import os
import sys
from pathlib import Path
from typing import get_type_hints

import numpy as np
import pytest
import supervision
from pycocotools.coco import COCO

import gloam
from gloam import GloamError
from gloam.cli.data import convert
from gloam.data.formats import WRITERS, open_dataset
from gloam.data.training_splits import for_training
from gloam.support import rle
from tests.support import (
    coco_content,
    objects_of,
    real_data,
    save_coco,
    save_image,
    save_json,
    save_text,
    voc_xml,
)

FORMATS = sorted(WRITERS)


def random_data(folder, seed):
    """Any mix of splits, empty images, clashing file names and awkward class names."""
    random = np.random.default_rng(seed)
    names = ["no", "a: <b> & 'c'", "猫", "=1+1", "never used"]
    splits = random.choice(["train", "val", "test", ""], random.integers(1, 5), replace=False)
    images = [
        {
            "id": f"i{n}",
            "file_name": f"{n}/{random.choice(['a.png', 'A.jpg', 'é b.1.png'])}",
            "split": str(random.choice(splits)),
        }
        for n in range(6)
    ]
    annotations = [
        {
            "image_id": f"i{n}",
            "category_id": int(random.integers(4)),
            "bbox": random.integers(1, 30, 4).tolist(),
        }
        for n in random.integers(0, 4, 8)
    ]
    categories = [{"id": key, "name": name} for key, name in enumerate(names)]
    return save_coco(
        folder / "labels.json", {"images": images, "annotations": annotations, "categories": categories}
    )


@pytest.mark.parametrize("seed", range(12))
def test_a_tour_of_the_formats_loses_no_box_image_class_or_split(tmp_path, seed):
    data = random_data(tmp_path / "source", seed)
    source = open_dataset(data)
    for step, target in enumerate(np.random.default_rng(seed).permutation(FORMATS)):
        data = gloam.convert(data, str(target), tmp_path / str(step)).folder
        assert objects_of(open_dataset(data)) == objects_of(source)
        assert open_dataset(data).classes == source.classes


@pytest.mark.parametrize("target", ["coco", "yolo", "voc"])
def test_other_tools_read_the_same_boxes(tmp_path, target):
    source = open_dataset(real_data("rtts"))
    out = gloam.convert(source.source, target, tmp_path / "out").folder
    loaders = {
        "coco": ("images/test", "annotations/instances_test.json"),
        "yolo": ("images/test", "labels/test", "data.yaml"),
        "voc": ("JPEGImages", "Annotations"),
    }
    load = getattr(supervision.DetectionDataset, f"from_{target.replace('voc', 'pascal_voc')}")
    theirs = load(*(str(out / part) for part in loaders[target]))
    by_name = {Path(path).name: found for path, found in theirs.annotations.items()}
    for sample in source.samples:
        found = by_name[sample.path.name]
        # supervision takes one off VOC's far edges too.
        np.testing.assert_allclose(
            found.xyxy, [one.box for one in sample.instances], atol=1.01 if target == "voc" else 0.01
        )
        assert [theirs.classes[i] for i in found.class_id] == [
            source.classes[one.label] for one in sample.instances
        ]


def test_coco_keeps_masks_and_the_others_say_what_they_lose(tmp_path):
    data = real_data("coco-masks")
    assert gloam.convert(data, "coco", tmp_path / "coco").changes == []
    ours, theirs = (COCO(next(root.rglob("instances_val*.json"))) for root in (tmp_path / "coco", data))
    for image in theirs.imgs:
        for new, old in zip(ours.imgToAnns[image], theirs.imgToAnns[image], strict=True):
            assert (ours.annToMask(new) == theirs.annToMask(old)).all()
            assert (new["category_id"], new["iscrowd"]) == (old["category_id"], old["iscrowd"])
    for target in ("yolo", "voc"):
        changes = " ".join(gloam.convert(data, target, tmp_path / target).changes)
        assert ("852 masks" in changes, "10 crowd" in changes) == (True, True)


def test_polygons_survive_yolo(tmp_path):
    content = coco_content()
    for annotation in content["annotations"]:
        x, y, width, height = annotation["bbox"]
        annotation["segmentation"] = [[x, y, x + width, y, x, y + height]]
    conversion = gloam.convert(save_coco(tmp_path / "in/labels.json", content), "yolo", tmp_path / "out")
    assert not any("masks" in change for change in conversion.changes)
    assert open_dataset(conversion.folder).samples[0].instances[0].mask == [[5, 10, 35, 10, 5, 50]]


def test_difficult_survives_coco(tmp_path):
    save_image(tmp_path / "in/a.png")
    save_text(tmp_path / "in/a.xml", voc_xml([("cat", 1, 1, 9, 9, 1)]))
    (instance,) = open_dataset(gloam.convert("in", "coco", "out").folder).samples[0].instances
    assert (instance.difficult, instance.crowd) == (True, False)


def test_no_name_leads_out_of_the_folder_and_nothing_is_overwritten(tmp_path):
    content = coco_content(1)
    content["images"][0]["file_name"] = "../up.png"
    (tmp_path / "in/labels").mkdir(parents=True)
    data = save_coco(tmp_path / "in/labels/labels.json", content)
    gloam.convert(data, "voc", "deep/out")
    assert [path.relative_to("deep").as_posix() for path in Path("deep").rglob("*.png")] == [
        "out/JPEGImages/up.png"
    ]
    with pytest.raises(GloamError, match="not empty"):
        gloam.convert(data, "yolo", "deep/out")
    with pytest.raises(GloamError, match="inside"):
        gloam.convert("in", "yolo", "in/yolo")


def test_the_command_offers_every_format_that_can_be_written():
    options = get_type_hints(convert, include_extras=True)
    assert sorted(options["to"].__metadata__[0].metavar.split("|")) == FORMATS


def random_object(random):
    """A box with fractions, and any kind of mask, which need not fill it."""
    left, top, width, height = random.uniform(2, 28, 4).round(2).tolist()
    polygons = [random.uniform(0, 60, 2 * random.integers(3, 7)).round(2).tolist() for _ in range(2)]
    bitmap = rle.encode(random.random((9, 12)) < 0.6, *random.integers(0, 50, 2).tolist(), 80, 60)
    mask = [None, polygons[:1], polygons, bitmap][random.integers(4)]
    fitted = mask and random.random() < 0.5
    return {
        "image_id": int(random.integers(2)),
        "category_id": int(random.choice([17, 3])),
        "bbox": None if fitted else [left, top, width, height],
        "segmentation": mask,
        str(random.choice(["iscrowd", "difficult", "other"])): 1,
    }


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("target", ["coco", "labelme", "cvat"])
def test_masks_fractions_and_flags_survive_the_formats_that_hold_them(tmp_path, target, seed):
    def everything(data):
        return [
            (one.label, np.round(one.box, 4).tolist(), one.crowd, one.difficult, sample.mask_of(one))
            for sample in open_dataset(data).samples
            for one in sample.instances
        ]

    random = np.random.default_rng(seed)
    content = coco_content() | {"annotations": [random_object(random) for _ in range(20)]}
    data = save_coco(tmp_path / "in/labels.json", content)
    assert everything(gloam.convert(data, target, tmp_path / "out").folder) == everything(data)


@pytest.mark.parametrize("polygon", [[5, 10, 35, 10, 35, 50, 5, 50], [5, 10, 35, 10, 20, 60]])
def test_a_polygon_that_looks_like_another_kind_of_row_survives_yolo(tmp_path, polygon):
    content = coco_content(1)
    content["annotations"] = [
        {"image_id": 0, "category_id": 3, "segmentation": [polygon], "bbox": [5, 10, 30, polygon[-1] - 10]}
    ]
    gloam.convert(save_coco(tmp_path / "in/labels.json", content), "yolo", "out")
    (sample,) = open_dataset("out").samples
    assert sample.mask_of(sample.instances[0]) == rle.from_coco([polygon], 80, 60)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such file names")
@pytest.mark.parametrize("target", FORMATS)
def test_names_that_no_text_file_can_hold_are_replaced_and_that_is_said(tmp_path, target):
    content = coco_content()
    content["images"][0] |= {"file_name": os.fsdecode(b"caf\xe9.png"), "split": "val"}
    content["images"][1] |= {"file_name": "a\u2028b\uffff.png", "split": "train"}
    content["categories"] = [{"id": 17, "name": "c\udce9t"}, {"id": 3, "name": "c\x01t"}]
    conversion = gloam.convert(save_coco(tmp_path / "in/labels.json", content), target, "out")
    dataset = open_dataset("out")
    assert {(one.path.name, one.split) for one in dataset.samples} == {
        ("caf_.png", "val"),
        ("a_b_.png", "train"),
    }
    assert (dataset.classes, len(conversion.changes)) == (("c_t", "c_t-2"), 3)


@pytest.mark.parametrize("target", ["labelme", "cvat"])
def test_the_newer_formats_train_and_score_like_the_rest(tmp_path, target):
    content = coco_content(3)
    gloam.convert(save_coco(tmp_path / "in/labels.json", content), target, "out")
    ours, theirs = (for_training([open_dataset(data)], 0) for data in ("out", "in"))
    assert (objects_of(ours.train), objects_of(ours.val)) == (
        objects_of(theirs.train),
        objects_of(theirs.val),
    )
    found = [one | {"score": 0.9} for one in content["annotations"]]
    assert (
        gloam.evaluate("out", detections=save_json(tmp_path / "r.json", content | {"annotations": found}))[
            "ap"
        ]
        == 1
    )
    with pytest.raises(GloamError, match="no ids"):
        gloam.evaluate("out", detections=save_json(tmp_path / "r.json", [found[0] | {"image_id": 99}]))


@pytest.mark.parametrize("target", FORMATS)
def test_a_class_name_is_the_same_in_any_unicode_form(tmp_path, target):
    content = coco_content()
    content["categories"][0]["name"] = "caf\xe9 cat"
    gloam.convert(save_coco(tmp_path / "in/labels.json", content), target, "out")
    file = min(
        one
        for one in Path("out").rglob("*")
        if one.is_file() and b" cat" in one.read_bytes() and one.suffix != ".txt"
    )
    text = file.read_text("utf-8").replace("\\u00e9", "\xe9")
    save_text(file, text.replace("\xe9 ", "e\u0301\xa0", 1))
    assert open_dataset("out").classes == ("caf\xe9 cat", "dog")


@pytest.mark.parametrize("target", FORMATS)
def test_avif_and_heic_images_keep_their_labels(tmp_path, target):
    content = coco_content()
    for image, name in zip(content["images"], ("a.avif", "b.HEIC"), strict=True):
        image["file_name"] = name
    source = open_dataset(save_coco(tmp_path / "in/labels.json", content))
    assert objects_of(open_dataset(gloam.convert("in", target, "out").folder)) == objects_of(source)
