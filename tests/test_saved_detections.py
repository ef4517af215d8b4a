import json

import numpy as np
import pytest

import gloam
from gloam import Detections, GloamError
from gloam.data.coco.names import COCO_IDS, COCO_NAMES
from gloam.data.formats import open_dataset
from gloam.evaluation.matching import Coverage
from gloam.evaluation.results import from_file
from tests.support import real_data, save_coco, save_image, save_json, save_text, voc_xml

CLASSES = ["Bicycle", "People", "Car", "Dog", "Bus"]  # with ids from 1
AS_COCO = {"People": "person", "Car": "car", "Dog": "dog", "Bicycle": "bicycle", "Bus": "bus"}
NUMBERS = {
    "labels": lambda name: CLASSES.index(name) + 1,
    "coco80": lambda name: COCO_NAMES.index(AS_COCO[name]),
    "coco80+1": lambda name: COCO_NAMES.index(AS_COCO[name]) + 1,
    "coco91": lambda name: COCO_IDS[COCO_NAMES.index(AS_COCO[name])],
}


def labelled(folder, names=CLASSES):
    """An image for each name, listed in the reverse of their paths' order, with one box in its own place."""
    content = {
        "images": [
            {"id": n, "file_name": f"p{9 - n}.png", "width": 80, "height": 60} for n in range(len(names))
        ],
        "categories": [{"id": key, "name": name} for key, name in enumerate(CLASSES, 1)],
        "annotations": [
            {"id": n, "image_id": n, "category_id": NUMBERS["labels"](name), "bbox": [16 * n, 15, 16, 30]}
            for n, name in enumerate(names)
        ],
    }
    return save_coco(folder / "data/labels.json", content)


def results(numbering, names=CLASSES):
    return [
        {"image_id": n, "category_id": NUMBERS[numbering](name), "bbox": [16 * n, 15, 16, 30], "score": 0.9}
        for n, name in enumerate(names)
    ]


def ap(data, detections, **options):
    return round(gloam.evaluate(data, detections=detections, **options)["ap"], 6)


def test_cocos_names_and_ids_are_those_of_its_own_file():
    file = min(real_data("coco-masks").rglob("instances_*.json"))
    categories = json.loads(file.read_text())["categories"]
    assert [(one["id"], one["name"]) for one in categories] == list(zip(COCO_IDS, COCO_NAMES, strict=True))


@pytest.mark.parametrize(("numbering", "telling"), [("labels", []), ("coco80", []), ("coco91", [90, 12, 0])])
def test_a_numbering_that_the_ids_show_needs_no_option(tmp_path, numbering, telling):
    found = results(numbering)
    found += [found[0] | {"category_id": number} for number in telling]
    assert ap(labelled(tmp_path), save_json(tmp_path / "r.json", found), out="out") == 1
    assert (f"--numbering {numbering}" in (tmp_path / "out/report.html").read_text()) == (
        numbering != "labels"
    )


@pytest.mark.parametrize(
    ("numbering", "names"),
    [
        ("coco91", CLASSES),
        ("coco80+1", CLASSES),
        ("coco80", ["Car", "Dog"]),
        ("coco91", ["People", "Bicycle"]),  # whose ids are the labels' too, for other classes
    ],
)
def test_a_numbering_in_doubt_is_named_and_can_be_stated(tmp_path, numbering, names):
    data, found = labelled(tmp_path, names), results(numbering, names)
    with pytest.raises(GloamError, match=r"does not show its numbering.*agree best") as refusal:
        ap(data, found)
    hinted = str(refusal.value).partition("under --numbering ")[2].partition(".")[0]
    assert ap(data, found, numbering=hinted) == ap(data, found, numbering=numbering) == 1


@pytest.mark.parametrize("numbering", ["coco80+1", "coco91"])
def test_many_boxes_settle_a_doubt(tmp_path, notes, numbering):
    content = json.loads(labelled(tmp_path).read_text())
    content["images"] = [content["images"][0] | {"id": n, "file_name": f"{n}.png"} for n in range(100)]
    content["annotations"] = [content["annotations"][n % 5] | {"id": n, "image_id": n} for n in range(100)]
    found = [results(numbering)[n % 5] | {"image_id": n} for n in range(100)]
    assert ap(save_json(tmp_path / "many/labels.json", content), found) == 1
    assert f"(--numbering {numbering})" in notes.text


def test_own_ids_that_are_one_too_low_are_not_taken_for_cocos(tmp_path):
    found = [one | {"category_id": one["category_id"] - 1} for one in results("labels")]
    with pytest.raises(GloamError, match="does not show"):
        ap(labelled(tmp_path), found)
    assert (
        ap(labelled(tmp_path), found, numbering=CLASSES)
        == ap(labelled(tmp_path), found, numbering="order")
        == 1
    )


def test_map_acts_on_cocos_names(tmp_path):
    found = [one | {"category_id": 7} if one["category_id"] == 2 else one for one in results("coco80")]
    assert (ap(labelled(tmp_path), found), ap(labelled(tmp_path), found, mapping={"truck": "Car"})) == (
        0.8,
        1,
    )


def test_a_list_names_its_images_by_their_stems_where_the_labels_have_no_ids(tmp_path):
    save_image(tmp_path / "data/JPEGImages/a.png")
    save_text(tmp_path / "data/Annotations/a.xml", voc_xml([("person", 6, 11, 35, 50, 0)]))
    found = [{"image_id": "a", "category_id": 0, "bbox": [5, 10, 30, 40], "score": 0.9}]
    assert gloam.evaluate(tmp_path / "data", detections=found)["ap50"] == pytest.approx(1)


def save_rows(folder, number, row="{} {} 0.5 0.2 0.5 0.9", names=CLASSES):
    for n, name in enumerate(names):
        save_text(folder / f"p{9 - n}.txt", row.format(number(name), 0.1 + 0.2 * n) + "\n")
    return folder


@pytest.mark.parametrize(
    "row",
    ["{} {} 0.5 0.2 0.5 0.9", "\ufeff{},{},0.5,0.2,0.5,0.9\r\n\r", "{}.0\t{}\t0,5\t0,2\t0,5\t0,9\t7"],
    ids=repr,
)
@pytest.mark.parametrize("number", [CLASSES.index, NUMBERS["coco80"]], ids=["own", "coco"])
def test_a_folder_of_yolo_text_is_scored(tmp_path, row, number):
    assert ap(labelled(tmp_path), save_rows(tmp_path / "predict/labels", number, row).parent) == 1


def test_yolo_text_is_named_by_its_class_list_and_an_image_without_a_file_has_no_detections(tmp_path):
    folder = save_rows(tmp_path / "found", CLASSES[::-1].index, names=CLASSES[:4])
    save_text(folder / "classes.txt", "\n".join(CLASSES[::-1]))
    data = open_dataset(labelled(tmp_path))
    assert ap(data.source, folder) == 0.8
    assert sorted(from_file(folder, data, data)[2]) == [Coverage.SEARCHED] * 4 + [Coverage.SILENT]


@pytest.mark.parametrize(("written", "hint"), [("coco80", "coco80"), ("labels", r"labels\+1")])
def test_other_numbers_in_yolo_text_are_not_taken_for_the_labels(tmp_path, written, hint):
    names = ["People", "Bicycle"]
    with pytest.raises(GloamError, match=rf"under --numbering {hint}\."):
        ap(labelled(tmp_path, names), save_rows(tmp_path / "found", NUMBERS[written], names=names))


def test_the_page_says_when_there_were_no_scores(tmp_path):
    assert (
        ap(labelled(tmp_path), save_rows(tmp_path / "found", CLASSES.index, "{} {} 0.5 0.2 0.5"), out="o")
        == 1
    )
    assert "have no scores" in (tmp_path / "o/report.html").read_text()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0 8 30 16 30 0.9", "line 1: .*not pixels"),
        ("0 .1 .5 .2 .5 90", "from 0 to 1"),
        ("0 .1 .5 .2 nan .9", "expected a class"),
        ("0 .1 .1 .5 .1 .5 .5", "expected a class"),
        ("0 .1 .5 .2 .5", "has none"),
        ("700 .1 .5 .2 .5 .9", r"p9\.txt, line 1 has the class number 700"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    folder = save_rows(tmp_path / "found", CLASSES.index)
    save_text(folder / "p9.txt", row)
    with pytest.raises(GloamError, match=message):
        ap(labelled(tmp_path), folder)


def test_detections_in_memory_are_scored_as_a_list_or_by_name(tmp_path):
    data = labelled(tmp_path)
    found = [
        Detections(
            np.array([[16.0 * n, 15, 16 * n + 16, 45]]), np.ones(1), np.array([n]), (*CLASSES,), 80, 60
        )
        for n in range(5)
    ]
    named = {f"data/p{9 - n}.png": one for n, one in enumerate(found)}
    assert [ap(data, given) for given in (found, found[::-1], iter(found), named)] == [1] * 4
    arrays = [
        one | {"bbox": np.float32(one["bbox"]), "image_id": np.int64(one["image_id"])}
        for one in results("labels")
    ]
    assert (ap(data, arrays), ap(data, [], out="none")) == (1, 0)
    for given, message in [
        (found[1:], "4 Detections, but the split has 5"),
        ([one.resized(40, 30) for one in found], "sizes"),
        ([found[0], *arrays], "no COCO result"),
        ([1, 2], "a detection"),
    ]:
        with pytest.raises(GloamError, match=message):
            ap(data, given)
