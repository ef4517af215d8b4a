import base64
import io

import numpy as np
import pytest
from PIL import Image

import gloam
from gloam import GloamError
from gloam.data.formats import open_dataset
from gloam.support import rle
from tests.support import noise, save_image, save_json, save_text


def shape(kind="rectangle", points=((5, 10), (35.5, 50)), label="cat", **more):
    return {"label": label, "points": points, "group_id": None, "shape_type": kind, "flags": {}} | more


def save_labelme(file, shapes=None, **more):
    content = {"version": "5.5.0", "flags": {}, "shapes": [shape()] if shapes is None else shapes}
    content |= {"imagePath": f"{file.stem}.png", "imageData": None, "imageHeight": 60, "imageWidth": 80}
    return save_json(file, content | more)


def read(folder, *shapes):
    save_labelme(save_image(folder / "a.png").with_suffix(".json"), shapes)
    return open_dataset(folder).samples[0]


def encoded(pixels):
    Image.fromarray(pixels).save(png := io.BytesIO(), "PNG")
    return base64.b64encode(png.getvalue()).decode()


@pytest.mark.parametrize(
    ("drawn", "box", "area"),
    [
        (shape(), (5, 10, 35.5, 50), None),
        (shape(points=[[35.5, 10], [5, 50]]), (5, 10, 35.5, 50), None),
        (shape(points=[[5, 10], [35, 10], [35, 50], [5, 50]]), (5, 10, 35, 50), None),
        (shape("oriented_rectangle", [[20, 10], [30, 20], [20, 30], [10, 20]]), (10, 10, 30, 30), None),
        (shape("polygon", [[0, 0], [40, 0], [0, 30]]), (0, 0, 40, 30), 600),
        (shape(None, [[0, 0], [40, 0], [0, 30]]), (0, 0, 40, 30), 600),
        (shape("circle", [[40, 30], [52, 46]]), (20, 10, 60, 50), 1257),
        (shape("mask", [[10, 20], [13, 22]], mask=encoded(np.ones((3, 4), np.uint8))), (10, 20, 14, 23), 12),
        (shape("mask", [[-1, 58], [2, 60]], mask=encoded(np.ones((3, 4), np.uint8))), (0, 58, 3, 60), 6),
    ],
)
def test_each_kind_of_shape(tmp_path, drawn, box, area):
    sample = read(tmp_path, drawn)
    (instance,) = sample.instances
    mask = sample.mask_of(instance)
    assert (instance.box, mask and rle.area(mask)) == (box, area and pytest.approx(area, rel=0.02))


def test_a_groups_polygons_of_one_class_are_one_object(tmp_path):
    left, right = ([[x, 0], [x + 10, 0], [x, 20]] for x in (0, 50))
    parts = [shape("polygon", points, group_id=0) for points in (left, right)]
    instances = read(
        tmp_path, *parts, shape("polygon", left, "dog", group_id=0), shape("polygon", left)
    ).instances
    assert [(one.box[2], len(one.mask)) for one in instances] == [(60, 2), (10, 1), (10, 1)]


def test_points_and_lines_are_no_objects_and_are_named_once(tmp_path):
    read(tmp_path, shape(), shape("point", [[1, 1]], "nose"), shape("line"), shape(label="__ignore__"))
    audit = gloam.check(tmp_path)
    (problem,) = audit["problems"]
    assert audit["by_class"] == {"cat": 1}
    assert "1 point, 1 line, 1 __ignore__" in problem["message"]


def test_folders_give_the_splits_and_labels_txt_the_order_of_classes(tmp_path):
    for seed, split in enumerate(("train", "valid")):
        save_image(tmp_path / f"photos/{split}/a.png", noise(seed=seed))
        save_labelme(tmp_path / f"{split}/a.json", imagePath=f"..\\photos\\{split}\\a.png")
    save_text(tmp_path / "labels.txt", "__ignore__\r\n_background_\r\ndog\r\ncat\r\n")
    dataset = open_dataset(tmp_path)
    assert dataset.classes == ("dog", "cat")
    assert [(one.path.parent.name, one.split) for one in dataset.samples] == [
        ("train", "train"),
        ("valid", "val"),
    ]
    assert open_dataset(tmp_path / "valid").samples[0].path.samefile(tmp_path / "photos/valid/a.png")


def test_a_renamed_pair_stays_together_and_an_image_without_a_file_is_no_background(tmp_path):
    for name in "abc":
        save_image(tmp_path / f"{name}.png")
    save_labelme(tmp_path / "a.json", imagePath="b.png")
    save_labelme(tmp_path / "b.json", [])
    assert [(one.name, len(one.instances)) for one in open_dataset(tmp_path).samples] == [
        ("a.png", 1),
        ("b.png", 0),
    ]


def test_an_image_inside_its_label_file_is_read_and_nothing_is_written_beside_it(tmp_path):
    file = save_labelme(tmp_path / "in/a.json", imageData=encoded(noise()))
    gloam.convert("in", "coco", "out")
    np.testing.assert_array_equal(Image.open("out/images/unsplit/a.png"), noise())
    assert [*file.parent.iterdir()] == [file]


@pytest.mark.parametrize(
    ("drawn", "cause"),
    [
        (shape(points=[[1, 2]]), "shape number 1 .*two points"),
        (shape(points=[1, 2, 3, 4]), r"\[x, y\]"),
        (shape(points=[[1, 2], [3, "four"]]), "'four'"),
        (shape(label=" "), "label"),
        (shape("mask", mask="AAAA"), "PNG"),
        (shape("polygon", [[0, 0], [1e12, 0], [5, 5]]), "near the image"),
    ],
)
def test_a_bad_shape_is_named_with_its_file(tmp_path, drawn, cause):
    with pytest.raises(GloamError, match=rf"a\.json.*{cause}"):
        read(tmp_path, drawn)


def test_check_goes_on_past_a_damaged_file(tmp_path):
    read(tmp_path / "train", shape())
    save_text(save_image(tmp_path / "train/b.png").with_suffix(".json"), '{"version": "5')
    audit = gloam.check(tmp_path)
    assert (audit["boxes"], [problem["kind"] for problem in audit["problems"]]) == (1, ["unreadable labels"])
