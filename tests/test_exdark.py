from collections import Counter

import pytest

import gloam
from gloam import GloamError
from gloam.data.formats import open_dataset
from tests.support import real_data, save_image, save_text

LABELS = "% bbGt version=3\nCat 5 10 30 20 0 0 0 0 0 0 0\nPeople 1 2 3 4 0 0 0 0 0 0 0\n"
LISTING = (
    "Name | Class | Light | In/Out | Train/Val/Test\r\n2015_00007.jpg 6 10 2 3\r\n2015_00008.jpg 6 1 1 1\r\n"
)


def exdark(folder, labels=LABELS, listing=LISTING, orientation=None):
    save_image(folder / "ExDark/Cat/2015_00007.JPG", orientation=orientation)
    for name, text in (("ExDark_Annno/Cat/2015_00007.jpg.txt", labels), ("imageclasslist.txt", listing)):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return folder


@pytest.mark.parametrize(
    "resave",
    [
        str,
        str.upper,
        lambda text: "\ufeff" + text,
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace(" ", ";"),
        lambda text: text.replace("\n", "\n\n"),
        lambda text: text.partition("\n")[2].rstrip(),
    ],
)
def test_files_as_people_save_them(tmp_path, resave):
    save_image(tmp_path / "__MACOSX/ExDark/Cat/2015_00007.JPG")
    dataset = open_dataset(exdark(tmp_path, resave(LABELS), resave(LISTING)))
    (sample,) = dataset.samples
    assert (sample.id, sample.split, sample.conditions) == (
        7,
        "test",
        {"light": "Twilight", "place": "outdoor"},
    )
    found = [(dataset.classes[instance.label], instance.box) for instance in sample.instances]
    assert found == [("Cat", (5, 10, 35, 30)), ("People", (1, 2, 4, 6))]


def test_boxes_follow_an_exif_turn(tmp_path):
    assert open_dataset(exdark(tmp_path, orientation=3)).samples[0].instances[0].box == (45, 30, 75, 50)


@pytest.mark.parametrize(
    "line", ["Yeti 1 2 3 4", "Cat 1 2 3", "Cat 1 2 nan 4", "Cat 1,5 2 3 4 0 0 0 0 0 0 0"]
)
def test_a_bad_label_names_its_file_and_line(tmp_path, line):
    with pytest.raises(GloamError, match=r"2015_00007\.jpg\.txt, line 4"):
        open_dataset(exdark(tmp_path, LABELS + line))


def test_without_the_list_the_splits_are_not_guessed(tmp_path):
    (exdark(tmp_path) / "imageclasslist.txt").unlink()
    with pytest.raises(GloamError, match="imageclasslist"):
        open_dataset(tmp_path)


def test_an_image_without_labels_is_named_and_not_taken_for_background(tmp_path, notes):
    save_image(exdark(tmp_path) / "ExDark/Cat/2015_00008.jpg")
    assert len(open_dataset(tmp_path).samples) == 1
    assert "2015_00008.jpg" in notes.text


@pytest.mark.parametrize(
    ("name", "splits", "boxes"),
    [("exdark", {"train": 2999, "val": 600}, 12505), ("exdark-originals", {"train": 48}, 166)],
)
def test_real_downloads(name, splits, boxes):
    samples = open_dataset(real_data(name)).samples
    assert Counter(sample.split for sample in samples) == splits
    assert sum(len(sample.instances) for sample in samples) == boxes


@pytest.mark.parametrize("labels", ["% bbGt version=3\n", "", "\r\n"])
def test_a_label_file_with_no_box_is_named_and_not_taken_for_background(tmp_path, notes, labels):
    save_image(exdark(tmp_path) / "ExDark/Cat/2015_00008.jpg")
    save_text(tmp_path / "ExDark_Annno/Cat/2015_00008.jpg.txt", labels)
    assert [sample.id for sample in open_dataset(tmp_path).samples] == [7]
    assert "2015_00008.jpg" in notes.text
    (problem,) = gloam.check(tmp_path)["problems"]
    assert "no box in" in problem["message"]
