from xml.etree import ElementTree

import pytest

import gloam
from gloam import GloamError
from gloam.data.formats import open_dataset
from gloam.support import rle
from tests.support import noise, save_coco, save_image, save_text

BOX = '<box label="cat" occluded="1" xtl="0.00" ytl="10.25" xbr="35.50" ybr="50.00" z_order="0"/>'
LABELS = """<labels>
<label><name>dog</name><type>any</type><attributes><attribute><name>age</name></attribute></attributes></label>
<label><name>cat</name><type>rectangle</type></label>
<label><name>night</name><type>tag</type></label>
<label><name>nose</name><type>points</type><parent>face</parent></label>
</labels>"""


def image(shapes=BOX, name="a.png", more=""):
    return f'<image id="0" name="{name}" {more} width="80" height="60">\n{shapes}\n</image>\n'


def save_cvat(file, body=None, meta=f"<task><subset>default</subset>{LABELS}</task>"):
    head = f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n<version>1.1</version><meta>{meta}</meta>'
    return save_text(file, f"{head}\n{body or image()}</annotations>\n")


def read(folder, shapes):
    save_image(folder / "images/a.png")
    return open_dataset(save_cvat(folder / "annotations.xml", image(shapes))).samples[0]


@pytest.mark.parametrize(
    ("shape", "box", "area"),
    [
        (BOX, (0, 10.25, 35.5, 50), None),
        ('<box label="cat" xtl="20" ytl="25" xbr="60" ybr="35" rotation="90.00"/>', (35, 10, 45, 50), None),
        ('<polygon label="cat" points="0.00,0.00;40.00,0.00;0.00,30.00"/>', (0, 0, 40, 30), 600),
        ('<ellipse label="cat" cx="40" cy="30" rx="20" ry="10" rotation="90"/>', (30, 10, 50, 50), 628),
    ],
)
def test_each_kind_of_shape(tmp_path, shape, box, area):
    sample = read(tmp_path, shape)
    (instance,) = sample.instances
    mask = sample.mask_of(instance)
    assert (instance.box, mask and rle.area(mask)) == (box, area and pytest.approx(area, rel=0.02))


def test_a_masks_runs_go_along_rows(tmp_path):
    sample = read(tmp_path, '<mask label="cat" rle="0, 2, 3, 1" left="10" top="20" width="3" height="2"/>')
    assert sample.instances[0].box == (10, 20, 13, 22)
    assert rle.decode(sample.mask_of(sample.instances[0]))[20:22, 10:13].tolist() == [[1, 1, 0], [0, 0, 1]]


def test_an_ellipse_turns_clockwise(tmp_path):
    sample = read(tmp_path, '<ellipse label="cat" cx="40" cy="30" rx="20" ry="3" rotation="45"/>')
    pixels = rle.decode(sample.mask_of(sample.instances[0]))
    assert (pixels[40, 50], pixels[20, 50]) == (1, 0)


def test_grouped_boxes_stay_apart(tmp_path):
    assert len(read(tmp_path, 2 * BOX.replace("z_order", 'group_id="1" z_order')).instances) == 2


def test_tags_are_no_classes_and_lines_are_named(tmp_path):
    read(tmp_path, f'{BOX}<tag label="night"/><polyline label="dog" points="1,1;9,9"/>')
    audit = gloam.check(tmp_path)
    assert (audit["format"], [*audit["by_class"].items()]) == ("CVAT", [("dog", 0), ("cat", 1)])
    assert ["1 polyline" in problem["message"] for problem in audit["problems"]] == [True]


def test_a_projects_subsets_are_splits_with_folders_of_their_own(tmp_path):
    subsets = ("Train", "Validation", "default")
    paths = [save_image(tmp_path / f"images/{subset}/a.png") for subset in subsets]
    body = "".join(image(more=f'subset="{subset}" task_id="1"') for subset in subsets)
    save_cvat(tmp_path / "annotations.xml", body, f"<project>{LABELS}</project>")
    samples = open_dataset(tmp_path).samples
    assert [(one.path, one.split) for one in samples] == [*zip(paths, ("train", "val", None), strict=True)]


def test_a_written_project_has_a_task_for_each_subset_as_datumaro_needs(tmp_path):
    for split in ("train", "val"):
        save_coco(tmp_path / "in" / split / "labels.json")
    root = ElementTree.parse(gloam.convert("in", "cvat", "out").folder / "annotations.xml")
    tasks = {
        task.findtext("id"): task.findtext("subset") for task in root.iterfind("meta/project/tasks/task")
    }
    assert [tasks[one.get("task_id")] for one in root.iterfind("image")] == ["train", "train", "val", "val"]


def test_several_tasks_make_one_data_set(tmp_path):
    for seed, (folder, subset) in enumerate((("task 1", "Test"), ("train", "default"))):
        save_image(tmp_path / folder / "images/a.png", noise(seed=seed))
        save_cvat(tmp_path / folder / "annotations.xml", meta=f"<job><subset>{subset}</subset>{LABELS}</job>")
    assert [one.split for one in open_dataset(tmp_path).samples] == ["test", "train"]
    save_cvat(tmp_path / "train/annotations (1).xml")
    with pytest.raises(GloamError, match="both label"):
        open_dataset(tmp_path)


def test_a_videos_frames_are_read_and_its_tracks_refused_with_the_remedy(tmp_path):
    save_image(tmp_path / "images/frame_000000.PNG")
    save_cvat(tmp_path / "annotations.xml", image(name="frame_000000"))
    assert open_dataset(tmp_path).samples[0].name == "frame_000000.PNG"
    save_cvat(tmp_path / "annotations.xml", f'<track id="0" label="cat">{BOX}</track>')
    for use in (open_dataset, gloam.check):
        with pytest.raises(GloamError, match=r"video tracks.*CVAT for images"):
            use(tmp_path)


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        (BOX.replace("xtl", "left"), "shape number 1 of a.png has no 'xtl'"),
        (BOX.replace("35.50", "35,50"), "xbr is '35,50'"),
        ('<polygon label="cat" points="1,2,3;4,5"/>', "x,y;x,y"),
        ('<mask label="cat" rle="0, 9" left="0" top="0" width="3" height="2"/>', "rle"),
        (
            '<mask label="cat" rle="0, 1000000000000" left="0" top="0" width="1e6" height="1e6"/>',
            "far larger",
        ),
        ("<box", "not valid XML"),
    ],
)
def test_a_bad_shape_is_named_with_its_file(tmp_path, shape, cause):
    with pytest.raises(GloamError, match=rf"annotations\.xml.*{cause}"):
        read(tmp_path, shape)
