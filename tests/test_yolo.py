import pytest

import gloam
from gloam import GloamError
from gloam.data.formats import open_dataset
from tests.support import coco_content, noise, save_coco, save_image, save_json, save_text

ROW = "1 0.25 0.5 0.375 0.5\n"
BOX = (5, 15, 35, 45)
NAMES = "names:\n  0: cat\n  1: dog\n"

# layout -> its settings files, then the image and the label file of a split
LAYOUTS = {
    "ultralytics": (
        {"data.yaml": f"path: ../datasets/elsewhere\ntrain: images/train\nval: images/val\ntest:\n{NAMES}"},
        *("images/{}/a.jpg", "labels/{}/a.txt"),
    ),
    "roboflow": (
        {
            "data.yaml": "train: ../train/images\nval: ../val/images\ntest: ../test/images\n\nnc: 2\n"
            "names: ['cat', 'dog']\n\nroboflow:\n  version: 1\n",
            "README.roboflow.txt": "2 classes",
        },
        *("{}/images/a.jpg", "{}/labels/a.txt"),
    ),
    "cvat": (
        {
            "data.yaml": f"path: .\nTrain: Train.txt\nValidation: Validation.txt\n{NAMES}",
            "Train.txt": "data/images/train/a.jpg\r\n",
            "Validation.txt": "data\\images\\val\\a.jpg\n\n",
        },
        *("images/{}/a.jpg", "labels/{}/a.txt"),
    ),
    "cvat 1.1": (
        {
            "obj.names": "cat\ndog\n",
            "train.txt": "data/obj_train_data/a.jpg",
            "valid.txt": "data/obj_val_data/a.jpg",
        },
        *("obj_{}_data/a.jpg", "obj_{}_data/a.txt"),
    ),
    "another machine's paths": (
        {"my.yml": f"train: [/content/d/images/train]\nval: C:\\d\\images\\val\n{NAMES}"},
        *("images/{}/A.JPG", "labels/{}/a.TXT"),
    ),
    "labelImg": ({"train/classes.txt": "cat\ndog", "val/classes.txt": "cat\ndog"}, "{}/a.jpg", "{}/a.txt"),
}


def save_yolo(folder, rows=ROW, layout="ultralytics"):
    files, image, labels = LAYOUTS[layout]
    for name, text in files.items():
        save_text(folder / name, text)
    for seed, split in enumerate(("train", "val")):
        save_image(folder / image.format(split), noise(seed=seed))
        save_text(folder / labels.format(split), rows)
    return folder


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_tools_export(tmp_path, layout):
    dataset = open_dataset(save_yolo(tmp_path / "data", layout=layout))
    read = [
        (one.split, [(dataset.classes[i.label], i.box) for i in one.instances]) for one in dataset.samples
    ]
    assert read == [("train", [("dog", BOX)]), ("val", [("dog", BOX)])]
    assert gloam.check("data")["problems"] == []


@pytest.mark.parametrize(
    "rows",
    [
        "\ufeff1 0.25 0.5 0.375 0.5\r\n\r\n",
        "\n 1\t.25\t0.5\t3.75e-1\t0.5 ",
        "1.0,0.25,0.5,0.375,0.5\n,,,,",
        "Labels\nclass x1 y1 w h\n1 0.25 0.5 0.375 0.5",
        "1, 0.25, 0.5, 0.375, 0.5",
        "1;0,25;0,5;0,375;0,5",
        "1 0,25 0,5 0,375 0,5",
        "# cats\n1 0.25 0.5 0.375 0.5 0.93",
        "1 0.0625 0.25 0.4375 0.25 0.4375 0.75",
    ],
)
def test_rows_as_people_save_them(tmp_path, rows):
    (instance,) = open_dataset(save_yolo(tmp_path, rows) / "data.yaml").samples[0].instances
    assert (instance.label, instance.box) == (1, BOX)


def test_a_polygon_is_a_mask_and_a_pose_is_not(tmp_path):
    save_yolo(tmp_path, "1 0.25 0.5 0.375 0.5 0.1 0.1")
    assert open_dataset(tmp_path).samples[0].instances[0].mask == [[20, 30, 30, 30, 8, 6]]
    save_text(tmp_path / "data.yaml", f"train: images/train\nkpt_shape: [1, 2]\n{NAMES}")
    instance = open_dataset(tmp_path).samples[0].instances[0]
    assert (instance.box, instance.mask) == (BOX, None)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("2 .5 .5 .1 .1", "class 2"),
        ("0 20 30 30 30", "pixels"),
        ("dog .5 .5 .1 .1", "class number"),
        ("0 .5 .5", "expected"),
        ("0 nan .5 .1 .1", "expected"),
    ],
)
def test_a_bad_row_is_named_with_its_line(tmp_path, row, cause):
    with pytest.raises(GloamError, match=rf"a\.txt, line 2: .*{cause}"):
        open_dataset(save_yolo(tmp_path, ROW + row))


def test_class_names_stay_text(tmp_path):
    save_text(save_yolo(tmp_path) / "data.yaml", "train: images/train\nnames: [no, 007]")
    assert open_dataset(tmp_path).classes == ("no", "007")


def test_a_path_that_exists_is_taken_as_written_and_named(tmp_path, notes):
    day, night = (save_yolo(tmp_path / name, layout="roboflow") for name in ("day", "night"))
    save_text(
        day / "data.yaml", f"train: [train/images, {night}/train/images]\nval: ../night/val/images\n{NAMES}"
    )
    read = [(one.name, len(one.instances)) for one in open_dataset(day).samples]
    assert read == [(f"{place}/images/a.jpg", 1) for place in ("day/train", "night/train", "night/val")]
    assert "leads out of its own folder" in notes.text


def test_other_images_near_the_settings_file_are_not_part_of_the_data(tmp_path):
    save_yolo(tmp_path / "b")
    save_text(
        save_yolo(tmp_path) / "data.yaml", f"train: images/train\nval: images/val\ntest: images/val\n{NAMES}"
    )
    assert [one.split for one in open_dataset(tmp_path).samples] == ["train", "val"]


@pytest.mark.parametrize("stem", ["test", "01_01"])
def test_an_images_name_is_never_taken_for_a_list_or_another_format(tmp_path, stem):
    save_text(tmp_path / "_darknet.labels", "cat\ndog")
    for folder in (".", "more"):
        save_image(tmp_path / folder / f"{stem}.jpg")
        save_text(tmp_path / folder / f"{stem}.txt", ROW)
    assert [len(one.instances) for one in open_dataset(tmp_path).samples] == [1, 1]


def test_of_two_formats_the_fuller_is_read_and_the_other_named(tmp_path):
    save_coco(save_yolo(tmp_path) / "annotations/instances_val.json", coco_content(1), tmp_path)
    audit = gloam.check(tmp_path)
    assert (audit["format"], [problem["kind"] for problem in audit["problems"]]) == (
        "YOLO",
        ["labels not read"],
    )


def test_a_settings_file_may_lie_apart_from_its_data(tmp_path):
    data = save_yolo(tmp_path / "data")
    file = save_text(tmp_path / "settings/mine.yaml", f"path: {data}\ntrain: images/train\n{NAMES}")
    assert [(one.name, len(one.instances)) for one in open_dataset(file).samples] == [
        ("images/train/a.jpg", 1)
    ]


def test_a_split_that_is_not_there_is_never_taken_from_another(tmp_path):
    save_text(save_yolo(tmp_path) / "data.yaml", f"train: images/train\nval: valid/images\n{NAMES}")
    with pytest.raises(GloamError, match="valid/images"):
        open_dataset(tmp_path)


def test_no_label_file_means_background_and_says_so(tmp_path, notes):
    save_image(save_yolo(tmp_path) / "images/train/b.jpg")
    save_text(tmp_path / "labels/train/c.txt", ROW * 2)
    assert [len(one.instances) for one in open_dataset(tmp_path).split("train").samples] == [1, 0]
    assert ("b.jpg" in notes.text, "c.txt" in notes.text, gloam.check(tmp_path)["boxes"]) == (True, True, 4)


def test_darknets_lists_may_have_longer_names_and_lose_no_labelled_image(tmp_path):
    for seed, name in enumerate(("train/a", "train/forgotten", "val/b", "night/c", "other/d")):
        save_image(tmp_path / f"images/{name}.jpg", noise(seed=seed))
        save_text(tmp_path / f"labels/{name}.txt", ROW)
    save_text(tmp_path / "obj.names", "cat\ndog")
    save_text(tmp_path / "pets_train.txt", "images/train/a.jpg")
    save_text(tmp_path / "pets_test.txt", "images/other/d.jpg")
    splits = {sample.path.stem: sample.split for sample in open_dataset(tmp_path).samples}
    assert splits == {"a": "train", "forgotten": None, "b": "val", "c": None, "d": "test"}


def test_labelled_images_that_the_yaml_file_leaves_out_are_named(tmp_path):
    save_image(save_yolo(tmp_path) / "images/test/b.jpg")
    save_text(tmp_path / "labels/test/b.txt", ROW)
    (problem,) = gloam.check(tmp_path)["problems"]
    assert "b.jpg" in problem["message"]


def test_of_two_formats_for_the_same_images_the_one_with_splits_is_read(tmp_path):
    content = coco_content()
    for image, split in zip(content["images"], ("train", "val"), strict=True):
        image["file_name"] = f"{split}/a.jpg"
    save_json(save_yolo(tmp_path) / "labels.json", content)
    assert open_dataset(tmp_path).splits == ["train", "val"]


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("stem", ["000007", "night"])
def test_a_plain_list_names_images_by_their_stem_and_counts_classes_either_way(tmp_path, first, stem):
    save_image(save_yolo(tmp_path) / f"images/val/{stem}.jpg")
    save_text(tmp_path / f"labels/val/{stem}.txt", ROW.replace("1", "0", 1))
    found = [
        {"image_id": image, "category_id": first + label, "bbox": [5, 15, 30, 30], "score": 0.9}
        for image, label in ((7 if stem.isdecimal() else stem, 0), ("a", 1))
    ]
    assert gloam.evaluate(tmp_path, detections=save_json(tmp_path / "r.json", found))["ap"] == 1
    with pytest.raises(GloamError, match="from 0 or 1"):
        gloam.evaluate(tmp_path, detections=save_json(tmp_path / "r.json", [found[1 - first]]))


DIAMOND = "1 0.25 0.25 0.4375 0.5 0.25 0.75 0.0625 0.5"
TRIANGLE = "1 0.0625 0.25 0.4375 0.25 0.4375 0.75"
PENTAGON = f"{TRIANGLE} 0.25 0.7 0.1 0.6"


def shapes(folder):
    return [(one.box, one.mask) for one in open_dataset(folder).samples[0].instances]


@pytest.mark.parametrize(
    "endings",
    [["0.91 1"], ["0.91 2"], ["0.91 1", "0.5 317"], ["0.91 -1"], ["0.91 0", "0.4", ""], ["12 0.91"], ["7"]],
)
def test_a_score_and_a_track_id_are_no_corner(tmp_path, endings):
    rows = "\n".join(f"{ROW.strip()} {ending}" for ending in endings)
    assert shapes(save_yolo(tmp_path, rows)) == [(BOX, None)] * len(endings)


@pytest.mark.parametrize("ending", ["", " 0.9", " 0.9 4"])
def test_a_polygon_may_have_a_score_and_a_track_id_too(tmp_path, ending):
    rows = f"{PENTAGON}{ending}\n{TRIANGLE}{ending}"
    assert [(box, len(mask[0])) for box, mask in shapes(save_yolo(tmp_path, rows))] == [(BOX, 10), (BOX, 6)]


def test_a_triangle_that_ends_on_an_edge_is_told_by_its_neighbours_or_the_doubt_is_named(tmp_path):
    doubtful = "0 .5 .5 .2 .2 0.91 1"
    assert shapes(save_yolo(tmp_path, f"{doubtful}\n{PENTAGON}"))[0][1] == [[40, 30, 16, 12, 72.8, 60]]
    save_text(tmp_path / "labels/train/a.txt", doubtful)
    with pytest.raises(GloamError, match=r"a\.txt, line 1: this could be a triangle, or a box"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    ("row", "doubt"), [(f"{PENTAGON} 0.91 1", "could be a corner"), ("0 .5 .5 .4 .1 1.57", "For an angle")]
)
def test_numbers_that_might_move_the_box_are_not_guessed_at(tmp_path, row, doubt):
    with pytest.raises(GloamError, match=doubt):
        open_dataset(save_yolo(tmp_path, row))


@pytest.mark.parametrize("ending", ["", " 0.9", " 0.9 1", " 0.9 25"])
def test_oriented_boxes_are_boxes_without_masks(tmp_path, ending):
    assert shapes(save_yolo(tmp_path, DIAMOND + ending)) == [(BOX, None)]


@pytest.mark.parametrize("rows", [f"{DIAMOND}\n{PENTAGON}", "1 0.2 0.25 0.3 0.25 0.4375 0.75 0.0625 0.75"])
def test_four_corners_are_a_mask_among_other_outlines_or_where_they_make_no_box(tmp_path, rows):
    assert len(shapes(save_yolo(tmp_path, rows))[0][1][0]) == 8


@pytest.mark.parametrize("points", [1, 2, 17])
def test_keypoints_without_kpt_shape_are_never_taken_for_a_polygon(tmp_path, points):
    with pytest.raises(GloamError, match="kpt_shape"):
        open_dataset(save_yolo(tmp_path, ROW.strip() + " 0.3 0.4 2" * points))


def test_a_polygon_that_has_lost_a_number_is_named(tmp_path):
    with pytest.raises(GloamError, match="line 2: expected"):
        open_dataset(save_yolo(tmp_path, f"{PENTAGON}\n{PENTAGON[:-4]}"))


@pytest.mark.parametrize("path", ["/Users/me/project/data", "D:\\test\\Data", "../datasets/data"])
def test_the_root_on_another_machine_is_found_by_its_tail(tmp_path, path):
    (save_yolo(tmp_path / "data", layout="roboflow") / "data.yaml").unlink()
    save_text(tmp_path / "data.yaml", f"path: {path}\ntrain: train/images\nval: val/images\n{NAMES}")
    save_image(tmp_path / "plots/results.png")
    audit = gloam.check(tmp_path)
    assert (audit["images"], audit["boxes"], [*audit["by_split"]], audit["problems"]) == (
        2,
        2,
        ["train", "val"],
        [],
    )


def test_stray_plots_are_never_background(tmp_path):
    save_image(save_yolo(tmp_path) / "plots/results.png")
    save_text(tmp_path / "data.yaml", NAMES)
    assert len(open_dataset(tmp_path).samples) == 2
    save_text(tmp_path / "data.yaml", f"train: gone\n{NAMES}")
    with pytest.raises(GloamError, match="no image with a label file"):
        gloam.check(tmp_path)


def test_a_count_of_classes_stands_in_for_their_names(tmp_path):
    save_text(save_yolo(tmp_path) / "data.yaml", "train: images/train\nnc: 2")
    assert open_dataset(tmp_path).classes == ("class_0", "class_1")
    save_text(tmp_path / "labels/classes.txt", "cat\ndog")
    assert open_dataset(tmp_path / "data.yaml").classes == ("cat", "dog")
    with pytest.raises(GloamError, match="'nc' must be"):
        open_dataset(save_text(tmp_path / "data.yaml", "train: images/train\nnc: 99999999999"))


def test_a_list_may_spell_its_images_in_another_case(tmp_path):
    save_text(save_yolo(tmp_path, layout="cvat") / "Train.txt", "Images/Train/A.JPG")
    assert open_dataset(tmp_path).split("train").samples[0].name == "images/train/a.jpg"
