import shutil

import cv2
import numpy as np
import pytest

import gloam
from gloam import GloamError
from gloam.data.conditions import with_conditions
from gloam.data.formats import open_dataset
from gloam.data.training_splits import for_training
from gloam.media.images import read_image
from tests.support import coco_content, noise, real_data, save_coco, save_image, save_text, voc_xml


@pytest.mark.parametrize(
    ("name", "images", "boxes"),
    [
        ("exdark-originals", 48, 166),
        ("dawn", 719, 5328),
        ("rtts", 4, 19),
        ("coco-masks", 100, 852),
        ("cure-tsd", 0, 38446),
    ],
)
def test_it_counts_the_real_sets(name, images, boxes):
    audit = gloam.check(real_data(name))
    assert (audit["images"], audit["boxes"]) == (images, boxes)


def test_every_fault_is_listed_with_its_file_and_none_stops_the_rest(tmp_path):
    cases = {
        "fine": voc_xml(),
        "cut": voc_xml(),
        "junk": voc_xml(),
        "broken": "<annotation",
        "resized": voc_xml(size=(160, 120)),
        "inverted": voc_xml([("cat", 30, 30, 10, 40, 0)]),
        "wide": voc_xml([("cat", 30, 30, 99, 40, 0)]),
        "orphan": voc_xml(),
        "bare": None,
    }
    for seed, (name, xml) in enumerate(cases.items()):
        image = save_image(tmp_path / f"{name}.jpg", noise(seed=seed))
        if xml:
            save_text(image.with_suffix(".xml"), xml)
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:1200])
    (tmp_path / "junk.jpg").write_text("junk")
    (tmp_path / "orphan.jpg").unlink()
    audit = gloam.check(tmp_path)
    assert {problem["file"].rpartition("/")[2]: problem["kind"] for problem in audit["problems"]} == {
        "cut.jpg": "unreadable image",
        "junk.jpg": "unreadable image",
        "broken.xml": "unreadable labels",
        "resized.jpg": "wrong size",
        "inverted.jpg": "impossible box",
        "wide.jpg": "overhanging box",
        "orphan.xml": "orphan labels",
        "bare.jpg": "unlabelled image",
    }
    assert (len(audit["problems"]), audit["images"], audit["boxes"]) == (8, 6, 7)


def test_a_missing_image_is_listed_and_its_boxes_counted(tmp_path):
    save_coco(tmp_path / "labels.json")
    (tmp_path / "0.png").unlink()
    audit = gloam.check(tmp_path)
    assert (audit["boxes"], [problem["kind"] for problem in audit["problems"]]) == (4, ["missing image"])


def test_copies_across_splits_are_found_and_not_trained_on(tmp_path, scenes):
    def add(split, name, pixels):
        save_image(tmp_path / split / name, pixels)
        save_text((tmp_path / split / name).with_suffix(".xml"), voc_xml(size=(0, 0)))

    pictures = [read_image(path) for path in sorted((scenes / "train").glob("*.png"))]
    for number, pixels in enumerate(pictures[:12]):
        add("train", f"{number}.png", pixels)
    add("val", "same.png", pictures[0])
    add("val", "other.png", pictures[12])
    add("test", "smaller.jpg", (cv2.resize(pictures[1], (200, 150)) * 1.2).astype(np.uint8))
    found = [
        (problem["kind"], problem["file"].rpartition("/")[2]) for problem in gloam.check(tmp_path)["problems"]
    ]
    assert found == [("identical images", "same.png"), ("near-identical images", "smaller.jpg")]
    assert {one.path.stem for one in for_training([open_dataset(tmp_path)], 0).train.samples} == set(
        map(str, range(2, 12))
    )


def test_a_fixed_cameras_pictures_all_stay_in_training(tmp_path, notes):
    for number in range(10):
        save_image(tmp_path / f"{number}.png", noise() // 2 + number)
    save_coco(tmp_path / "labels.json", coco_content(10))
    assert len(for_training([open_dataset(tmp_path)], 0).train.samples) == 9
    assert "fixed camera" in notes.text


@pytest.mark.parametrize(
    "text",
    [
        "image,weather\n0.png,fog\n1.png,rain\n2.png,fog\n",
        "\ufeffMy trip\r\n\r\nImage;Weather;\r\n0.PNG;fog;\r\n;;\r\n1.png; rain;\r\n2.png;FOG;",
        "weather\tfile\nfog\tC:\\shots\\0.png\nrain\t1\nfog\t2.png\nsnow\tabsent.png",
        ",image,weather\n0,1,rain\n1,2,fog\n2,0,fog",
    ],
)
def test_a_table_of_conditions_as_people_save_it(tmp_path, text):
    dataset = open_dataset(save_coco(tmp_path / "labels.json", coco_content(3)))
    samples = with_conditions(dataset, save_text(tmp_path / "table.csv", text)).samples
    assert [one.conditions for one in samples] == [{"weather": value} for value in ("fog", "rain", "fog")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0.png,fog", "header"),
        ("image,weather\nx.png,fog", "names no image"),
        ("a,b\n0.png,fog\n0.png,rain", "line 3"),
    ],
)
def test_an_ambiguous_table_names_the_cause(tmp_path, text, cause):
    with pytest.raises(GloamError, match=cause):
        with_conditions(
            open_dataset(save_coco(tmp_path / "labels.json")), save_text(tmp_path / "table.csv", text)
        )


@pytest.mark.parametrize(
    "head",
    [
        "Weather log, May 2026\nimage,weather",
        "Site:,North gate\nFile name,weather",
        "Bild,weather\nold.png,snow",
    ],
)
def test_neither_a_title_nor_an_image_that_is_gone_becomes_the_header(tmp_path, head):
    dataset = open_dataset(save_coco(tmp_path / "labels.json"))
    table = save_text(tmp_path / "table.csv", f"{head}\n0.png,fog")
    assert with_conditions(dataset, table).samples[0].conditions == {"weather": "fog"}
    with pytest.raises(GloamError, match="lines 1 and 2 could each be the header"):
        with_conditions(dataset, save_text(table, "Wetter, Mai\nBild,Wetter\n0.png,fog"))


def test_a_folder_tells_apart_images_that_the_labels_name_alike(tmp_path):
    for split in ("train", "valid"):
        save_coco(tmp_path / split / "labels.json", coco_content(images=1))
    table = save_text(tmp_path / "table.csv", "image,weather\ntrain/0.png,fog\nD:\\set\\valid\\0.png,rain")
    samples = with_conditions(open_dataset(tmp_path), table).samples
    assert [one.conditions["weather"] for one in samples] == ["fog", "rain"]


def save_labelled(file, pixels):
    save_text(save_image(file, pixels).with_suffix(".xml"), voc_xml(size=(0, 0)))


def test_a_fixed_camera_is_one_finding(tmp_path):
    random = np.random.default_rng(0)
    board = cv2.resize(noise(24, 18), (240, 180), interpolation=cv2.INTER_NEAREST)
    for number, split in enumerate(["train"] * 14 + ["val"] * 4 + ["test"] * 3):
        position = board.copy()
        for place in random.integers(20, 160, (3, 2)).tolist():
            cv2.circle(position, place, 5, (255, 255, 255), -1)
        save_labelled(tmp_path / split / f"{number}.png", position)
    (problem,) = gloam.check(tmp_path)["problems"]
    assert (problem["kind"], problem["message"].split()[0]) == ("fixed camera", "21")


def test_many_copies_of_different_pictures_are_each_named(tmp_path):
    for number in range(8):
        pixels = cv2.resize(noise(12, 9, number), (120, 90))
        save_labelled(tmp_path / f"train/{number}.png", pixels)
        save_labelled(tmp_path / f"val/{number}.jpg", pixels)
    assert [problem["kind"] for problem in gloam.check(tmp_path)["problems"]] == ["near-identical images"] * 8


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_is_named_with_the_remedy(tmp_path, kind):
    save_coco(tmp_path / "set/labels.json")
    archive = shutil.make_archive(tmp_path / "downloads/export", kind, tmp_path / "set")
    for data in (archive, tmp_path / "downloads"):
        with pytest.raises(GloamError, match=r"unpack .*export\.(zip|tar)"):
            gloam.check(data)


def test_it_reads_all_of_exdark():
    samples = open_dataset(real_data("exdark")).samples
    assert (len(samples), sum(len(one.instances) for one in samples)) == (3599, 12505)
