import json
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import gloam
from gloam import GloamError
from gloam.data.formats import open_dataset
from gloam.data.mixture import joined_classes, under_classes
from gloam.data.training_splits import for_training
from gloam.detectors.overlaps import iou
from gloam.masks.labelling import with_masks
from gloam.media.images import read_image
from gloam.support import rle
from gloam.training.batches import semantic_map
from gloam.training.examples import load_example
from gloam.training.presets import PRESETS
from gloam.training.views import epoch_plan
from gloam.weights.model_file import load_model, save_model, save_thin_model
from tests.blocks import scene
from tests.scenes import write_scenes
from tests.support import CPU, SMALL_SETTINGS, coco_content, save_coco, save_image, small_model
from tests.test_training import interrupt_at


def without_crates(folder, declared):
    """Crates are in its pictures, but not in its labels."""
    for split, count, seed in (("train", 16, 5), ("val", 2, 6)):
        write_scenes(folder / split, count, seed)
        content = json.loads((folder / split / "labels.json").read_text())
        content["annotations"] = [one for one in content["annotations"] if one["category_id"] != 3]
        content["categories"] = content["categories"][: 3 if declared else 2]
        (folder / split / "labels.json").write_text(json.dumps(content))
    return folder


def test_a_class_that_one_set_lacks_loses_no_recall_on_that_sets_pictures(train, scenes, trained):
    write_scenes(Path("truth"), 16, seed=5)

    def crates_found(model):
        model = load_model(model).model
        model.config = replace(model.config, proposals=PRESETS["fast"].model.proposals)  # as users have it
        save_model(model, Path("scored"), {})
        detector, hits = gloam.load("scored", classes="crate", device="cpu"), []
        for sample in open_dataset("truth").samples:
            boxes = detector(sample.path).boxes
            hits += [
                (iou(boxes, np.array(one.box)) > 0.5).any() for one in sample.instances if one.label == 2
            ]
        return np.mean(hits)

    # Long enough to learn tight boxes. In a shorter run, whether one reaches IoU 0.5 is left to chance.
    settings = SMALL_SETTINGS.replace("images = 1", "images = 300").replace("0.002", "0.001")
    # Scores must go on meaning what they did, or recall at one threshold would not compare.
    Path("short.toml").write_text(settings.replace("[loss]", "[loss]\noverlap_scores = false"))
    options = {"init": trained, "config": "short.toml", "weights": [0.25, 1], "masks": "none"}
    mixed, naive = (
        train([scenes, without_crates(Path(out + "-data"), declared)], out=out, **options)
        for out, declared in (("mixed", False), ("naive", True))
    )
    recalls = [*map(crates_found, (mixed, trained, naive))]
    assert recalls[0] >= recalls[1] > recalls[2] + 0.3, recalls
    assert len(mixed.metrics["by_condition"]["set"]) == 2


def two_sets(weights=None):
    other = coco_content(6) | {"categories": [{"id": 17, "name": "Dog"}, {"id": 3, "name": "yeti"}]}
    files = (
        save_coco(Path("a/labels.json"), coco_content(4)),
        save_coco(Path("b/labels.json"), other, seed=10),
    )
    sets = [*map(open_dataset, files)]
    return under_classes(sets, joined_classes(sets), weights)


def test_classes_are_joined_by_name_and_sets_are_shown_by_weight():
    first, second = two_sets([2.5, 0.5])
    assert (first.classes, second.samples[0].origin.labelled) == (("cat", "dog", "yeti"), {1, 2})
    recipe = replace(PRESETS["fast"].recipe, least_epoch_images=1)
    plan = epoch_plan([*first.samples, *second.samples], PRESETS["fast"].model, recipe, 0, 0)
    assert Counter(view.sample.path.parent.name for batch in plan for view in batch) == {"a": 10, "b": 3}


def test_a_copy_of_another_sets_val_image_is_not_trained_on(scenes):
    write_scenes(Path("other/train"), 4, seed=7)
    write_scenes(Path("other/val"), 1, seed=8)
    shutil.copy(scenes / "val/scene-01.png", "other/train/scene-01.png")
    sets = [open_dataset(scenes), open_dataset("other")]
    assert len(for_training(under_classes(sets, sets[0].classes), 0).train.samples) == 16 + 3


@pytest.mark.parametrize(
    ("second", "options", "cause"),
    [
        ("nowhere", {}, "nowhere"),
        ("a", {}, "given twice"),
        ("b", {"weights": [1]}, "2 in all"),
        ("b", {"weights": [1, 0]}, "over 0"),
        ("b", {"classes": ["cat"]}, "b.* has none of the classes"),
        ("b", {"classes": ["dog", "dragon"]}, "dragon"),
    ],
)
def test_a_bad_set_is_refused_before_anything_is_written(train, second, options, cause):
    two_sets()
    with pytest.raises(GloamError, match=cause):
        train(["a", second], **options)
    assert not Path("run").exists()


@pytest.mark.parametrize("seed", range(5))
def test_a_collages_boxes_and_masks_lie_on_its_objects(seed):
    content = coco_content(4)
    for number, image in enumerate(content["images"]):
        image |= {"width": 160, "height": 96}
        blocks = [(30 + 9 * number, 30, 0, 1), (120, 40 + 9 * number, 1, 1)]
        save_image(Path(image["file_name"]), scene(*blocks))
        for (x, y, label, _), entry in zip(blocks, content["annotations"][2 * number :], strict=False):
            entry |= {"bbox": [x - 8, y - 8, 16, 16], "category_id": (17, 3)[label]}
    samples = with_masks(open_dataset(save_coco(Path("labels.json"), content)), "box", CPU).samples
    large = PRESETS["large"]
    recipe = replace(large.recipe, sides=(192, 256), weather=0, least_epoch_images=8)
    for view in epoch_plan(samples, large.model, recipe, seed, 0)[0]:
        example = load_example(view, read_image(view.sample.path), large.model, flip=0.5)
        lit = example.picture.max(2) > example.picture.max() / 5
        boxed = np.zeros_like(lit)
        for x1, y1, x2, y2 in np.rint([*example.boxes, *example.crowds]).astype(int):
            boxed[y1:y2, x1:x2] = True
        classes = semantic_map(example, 1, background=2)
        if len(example.boxes):
            assert (lit & boxed).sum() > 0.8 * (lit | boxed).sum()
            assert lit[(classes == 0) | (classes == 1)].mean() > 0.8


@pytest.mark.parametrize("seed", range(5))
def test_a_mask_is_read_at_points_without_decoding_it(seed):
    random = np.random.default_rng(seed)
    bitmap = random.random((30, 40)) < random.random()
    rows, columns = np.sort(random.integers(30, size=9)), np.sort(random.integers(40, size=7))
    np.testing.assert_array_equal(
        rle.at(rle.encode(bitmap, 0, 0, 40, 30), rows, columns), bitmap[rows][:, columns]
    )


def test_a_taught_run_with_a_thawed_trunk_resumes_and_packs(train, trained, scenes, monkeypatch):
    more = (
        "trunk_rate = 0.1\nsides = [64]\nmosaic = 0.5\nloader_processes = 1\nsave_seconds = 0\nbatch_size = 2"
    )
    Path("settings.toml").write_text(SMALL_SETTINGS + more)
    options = {"config": "settings.toml", "teacher": trained}
    unbroken = train(out="unbroken", **options)
    interrupt_at(monkeypatch, 6)
    with pytest.raises(KeyboardInterrupt):
        train(**options)
    resumed = train(resume=True, **options)
    torch.testing.assert_close(*(load_file(run.folder / "last.safetensors") for run in (resumed, unbroken)))
    assert json.loads((resumed.folder / "log.jsonl").read_text())["losses"]["teacher.features"] > 0

    model, name = load_model(resumed).model, "backbone.trunk.blocks.11.fc1.weight"
    save_thin_model(model, Path("thin"), {}, trunk_step=0.3)
    published, tuned, packed = (
        one.get_parameter(name) for one in (load_model(trained).model, model, load_model("thin").model)
    )
    assert (packed - tuned).norm() < 0.1 * (tuned - published).norm()
    assert Path("thin").stat().st_size < resumed.model.stat().st_size / 6


def test_a_teacher_with_other_classes_is_refused(train):
    save_model(small_model(), Path("teacher"), {})
    with pytest.raises(GloamError, match="--teacher's classes"):
        train(teacher="teacher")
