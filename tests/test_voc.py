import json

import pytest

import gloam
from gloam import GloamError
from gloam.data.formats import open_dataset
from gloam.media.images import read_image
from gloam.training.examples import load_example
from gloam.training.views import View
from tests.support import noise, real_data, save_image, save_json, save_text, small_model, voc_xml


def save_voc(folder, lists, xml=None):
    for seed, name in enumerate(dict.fromkeys(name for names in lists.values() for name in names)):
        save_image(folder / f"JPEGImages/{name}.png", noise(seed=seed))
        save_text(folder / f"Annotations/{name}.xml", xml or voc_xml())
    for split, names in lists.items():
        save_text(folder / f"ImageSets/Main/{split}.txt", "\r\n\r\n".join(names))
    return folder


def splits(folder):
    return {sample.path.stem: sample.split for sample in open_dataset(folder).samples}


def test_the_devkits_lists_give_the_splits(tmp_path):
    lists = {"train": ["a"], "val": ["b c"], "trainval": ["a", "b c", "d"], "test": ["e"]}
    folder = save_voc(tmp_path / "VOCdevkit/VOC2007", lists)
    save_text(folder / "ImageSets/Main/cat_test.txt", "a -1\ne  1\n")
    save_image(folder / "SegmentationClass/a.png")
    assert splits(tmp_path) == {"a": "train", "b c": "val", "d": "train", "e": "test"}
    assert gloam.check(tmp_path)["problems"] == []


@pytest.mark.parametrize("place", ["ImageSets/Main", "ImageSets", "."])
def test_lists_may_lie_higher_up_and_name_folders_and_suffixes(tmp_path, place):
    for name in ("a/x", "b/x", "y.jpg"):
        save_image(tmp_path / f"JPEGImages/{name}.jpg")
        save_text(tmp_path / f"Annotations/{name}.xml", voc_xml())
    for split, row in (("train", "a/x"), ("val", "b/x.JPG"), ("test", "y.jpg")):
        save_text(tmp_path / place / f"{split}.txt", row)
    assert [one.split for one in open_dataset(tmp_path).samples] == ["train", "val", "test"]


@pytest.mark.parametrize(
    ("folders", "expected"),
    [(["test_data", "train_data"], ["test", "train"]), (["crash_test", "road"], [None, None])],
)
def test_folders_named_loosely_after_splits(tmp_path, folders, expected):
    for folder in folders:
        save_text(save_image(tmp_path / folder / "a.png").with_suffix(".xml"), voc_xml())
    assert [one.split for one in open_dataset(tmp_path).samples] == expected


def test_two_files_for_one_image_are_refused(tmp_path):
    save_text(save_voc(tmp_path, {"train": ["a"]}) / "JPEGImages/a.xml", voc_xml())
    with pytest.raises(GloamError, match="both label"):
        open_dataset(tmp_path)


def test_an_image_in_two_lists_is_not_trained_on(tmp_path):
    assert splits(save_voc(tmp_path, {"train": ["a", "b"], "val": ["b"]})) == {"a": "train", "b": "val"}


def test_files_beside_their_images_take_the_split_of_their_folder(tmp_path):
    for folder in ("train", "valid"):
        save_image(tmp_path / folder / "A.JPG")
        save_text(tmp_path / folder / "a.XML", voc_xml())
    assert [(one.name, one.split) for one in open_dataset(tmp_path).samples] == [
        ("train/A.JPG", "train"),
        ("valid/A.JPG", "val"),
    ]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
        lambda text: '\n<?xml version="1.0"?>\n' + text,
        lambda text: text.replace(">6<", ">\t6.0 <").replace("cat", " cat\n"),
        lambda text: text.replace("bndbox", "BndBox").replace("<difficult>0</difficult>", ""),
        lambda text: text.replace("80", "0").replace("60", "0"),
        lambda text: text.replace(
            "<bndbox>", "<part><name>ear</name><bndbox><xmin>1</xmin></bndbox></part><bndbox>"
        ),
    ],
)
def test_coordinates_count_from_one_however_the_file_is_saved(tmp_path, change):
    dataset = open_dataset(save_voc(tmp_path, {"train": ["a"]}, change(voc_xml())))
    assert (dataset.classes, [one.box for one in dataset.samples[0].instances]) == (
        ("cat",),
        [(5, 10, 35, 50)],
    )


def test_names_that_differ_in_case_are_one_class(tmp_path):
    xml = voc_xml([(name, 1, 1, 9, 9, 0) for name in ("Dog", "cat", "dog")])
    assert open_dataset(save_voc(tmp_path, {"train": ["a"]}, xml)).classes == ("cat", "dog")


@pytest.mark.parametrize(
    ("xml", "cause"),
    [
        (voc_xml()[:90], "line 2"),
        (voc_xml().replace(">6<", ">six<"), "object number 1: <xmin> is 'six'"),
        (voc_xml().replace(">6<", ">nan<"), "xmin"),
        (voc_xml(size=(160, 120)), "160x120"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, xml, cause):
    with pytest.raises(GloamError, match=rf"a\.xml.*{cause}"):
        open_dataset(save_voc(tmp_path, {"train": ["a"]}, xml))


def test_entities_that_expand_without_end_are_refused(tmp_path):
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
    xml = f'<!DOCTYPE annotation [<!ENTITY e0 "ha">{entities}]><annotation>&e10;</annotation>'
    with pytest.raises(GloamError, match="amplification"):
        open_dataset(save_voc(tmp_path, {"train": ["a"]}, xml))


@pytest.mark.parametrize(
    ("rivals", "ap50"),
    [([], 1), ([[40, 0, 40, 60]] * 3, 1), ([[50, 10, 10, 10]], 0.5)],
    ids=["not found", "found three times", "a small box inside it is still wrong"],
)
def test_a_difficult_object_counts_neither_way(tmp_path, rivals, ap50):
    xml = voc_xml([("cat", 6, 11, 35, 50, 0), ("cat", 41, 1, 80, 60, 1)])
    found = [([5, 10, 30, 40], 0.5), *((box, 0.9) for box in rivals)]
    results = [{"image_id": 1, "category_id": 1, "bbox": box, "score": score} for box, score in found]
    names = {"images": [{"id": 1, "file_name": "a.png"}], "categories": [{"id": 1, "name": "cat"}]}
    data = save_voc(tmp_path / "data", {"val": ["a"]}, xml)
    file = save_json(tmp_path / "r.json", names | {"annotations": results})
    assert gloam.evaluate(data, detections=file)["ap50"] == pytest.approx(ap50)


def test_a_difficult_object_is_not_taught_as_background(tmp_path):
    (sample,) = open_dataset(save_voc(tmp_path, {"val": ["a"]}, voc_xml([("cat", 41, 1, 80, 60, 1)]))).samples
    example = load_example(View(sample), read_image(sample.path), small_model(short_side=60).config)
    assert (len(example.boxes), example.crowds.tolist()) == (0, [[40, 0, 80, 60]])


def test_rtts_is_divided_by_the_seed_which_every_score_names(tmp_path, small_settings):
    data = real_data("rtts")
    run = gloam.train(data, out=tmp_path / "run", config=small_settings, epochs=1, masks="box", seed=3)
    saved = json.loads((run.folder / "split.json").read_text())
    assert (saved["seed"], len(saved["train"]), len(saved["val"])) == (3, 3, 1)
    assert "seed 3" in run.metrics["split_note"]
    assert "seed 3) AP50:95" in (run.folder / "train.log").read_text()
    assert gloam.evaluate(data, run) == run.metrics
    assert "seed 3" in gloam.evaluate(data, run, split="test")["split_note"]


def test_the_images_folders_give_the_splits_where_the_labels_lie_together(tmp_path):
    for split in ("train", "val", "test"):
        save_image(tmp_path / f"images/{split}/{split[:2]}.png")
        save_text(tmp_path / f"annotations/{split[:2]}.xml", voc_xml())
    assert splits(tmp_path) == {"tr": "train", "va": "val", "te": "test"}


def test_a_plain_list_is_refused_since_the_labels_have_no_ids(tmp_path):
    found = [{"image_id": 1, "category_id": 1, "bbox": [5, 10, 30, 40], "score": 0.9}]
    with pytest.raises(GloamError, match="no ids"):
        gloam.evaluate(save_voc(tmp_path, {"val": ["a"]}), detections=save_json(tmp_path / "r.json", found))


CVAT_SOURCE = (
    "<source><database>Unknown</database><annotation>Unknown</annotation><image>Unknown</image></source>"
)


def boxes(folder):
    return [one.box for sample in open_dataset(folder).samples for one in sample.instances]


@pytest.mark.parametrize(
    ("edges", "marks"),
    [((0.0, 10.25, 35.5, 50.0), ""), ((0.0, 10.0, 35.0, 50.0), ""), ((5, 10, 35, 50), CVAT_SOURCE)],
)
def test_cvats_boxes_count_from_zero(tmp_path, edges, marks):
    xml = voc_xml([("cat", *edges, 0)]).replace("<size>", f"{marks}<size>")
    assert boxes(save_voc(tmp_path, {"train": ["a"]}, xml)) == [edges]


def test_a_file_of_whole_numbers_counts_as_most_of_its_set_do(tmp_path):
    fractions = voc_xml([("cat", 1.5, 2, 9, 9, 0)])
    save_voc(tmp_path, {"train": ["a", "b", "c"]})
    save_text(tmp_path / "Annotations/c.xml", fractions)
    assert boxes(tmp_path)[1:] == [(5, 10, 35, 50), (1.5, 2, 9, 9)]
    save_text(tmp_path / "Annotations/b.xml", fractions)
    assert boxes(tmp_path)[0] == (6, 11, 35, 50)


@pytest.mark.parametrize(
    "turn",
    [
        "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>",
        "<robndbox><cx>40</cx><cy>30</cy><w>40</w><h>10</h><angle>1.570796327</angle></robndbox>",
    ],
)
def test_a_turned_box_is_read_as_drawn(tmp_path, turn):
    xml = voc_xml([("cat", 20, 25, 60, 35, 0)]).replace("</object>", f"{turn}</object>")
    assert boxes(save_voc(tmp_path, {"train": ["a"]}, xml)) == [(35, 10, 45, 50)]


@pytest.mark.parametrize(
    ("encoding", "name"),
    [("gb2312", "cat"), ("GBK", "猫"), ("shift_jis", "猫"), ("latin-1", "é"), ("utf-16", "猫")],
)
def test_xml_is_read_in_the_encoding_that_it_declares(tmp_path, encoding, name):
    xml = f'<?xml version="1.0" encoding="{encoding}"?>' + voc_xml([(name, 6, 11, 35, 50, 0)])
    (save_voc(tmp_path, {"train": ["a"]}) / "Annotations/a.xml").write_bytes(xml.encode(encoding))
    assert open_dataset(tmp_path).classes == (name,)


@pytest.mark.parametrize(
    ("declared", "used", "name"),
    [("gb2312", "utf-8-sig", "汽车"), ("gb2312", "gbk", "喆"), ("ANSI", "ascii", "a")],
)
def test_a_declaration_may_be_out_of_date(tmp_path, declared, used, name):
    xml = f'<?xml version="1.0" encoding="{declared}"?>' + voc_xml([(name, 6, 11, 35, 50, 0)])
    (save_voc(tmp_path, {"train": ["a"]}) / "Annotations/a.xml").write_bytes(xml.encode(used))
    assert open_dataset(tmp_path).classes == (name,)


def test_whole_numbers_with_decimals_count_as_the_fractions_beside_them(tmp_path):
    save_voc(tmp_path, {"train": ["a", "b", "c"]}, voc_xml([("cat", 6.0, 11.0, 35.0, 50.0, 0)]))
    save_text(tmp_path / "Annotations/c.xml", voc_xml([("cat", 1.5, 2, 9, 9, 0)]))
    assert boxes(tmp_path)[0] == (6, 11, 35, 50)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("notes.yaml", "author: José"),
        ("team.yml", "# déjà vu\nnames: [José]"),
        ("template.yaml", "names: {{ names }} é: ["),
        ("model.yaml", "nc: 80\nbackbone: []"),
        ("data.yaml", "train: images/train\nnames: [cat]"),
        ("project.xml", "<project>José"),
        ("label_map.json", '{"é": 1}'),
        ("train_log.json", '{"loss": 2}\n{"loss": 1}'),
    ],
)
def test_other_tools_files_are_passed_over_whatever_their_encoding(tmp_path, name, text):
    (save_voc(tmp_path, {"train": ["a"]}) / name).write_bytes(text.encode("cp1252"))
    assert boxes(tmp_path) == [(5, 10, 35, 50)]
    assert gloam.check(tmp_path)["problems"] == []


def test_a_whole_zero_is_the_pictures_edge(tmp_path):
    folder = save_voc(tmp_path, {"train": ["a"]}, voc_xml([("cat", 0, 11, 35, 50, 0)]))
    assert boxes(folder) == [(0, 10, 35, 50)]
