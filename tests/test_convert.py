from pathlib import Path

import numpy as np
import pytest
import supervision
from pycocotools.coco import COCO

import gloam
from gloam import GloamError
from gloam.data.formats import open_dataset
from tests.support import coco_content, objects_of, real_data, save_coco, save_image, save_text, voc_xml

FORMATS = ("coco", "yolo", "voc")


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


@pytest.mark.parametrize("target", FORMATS)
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
