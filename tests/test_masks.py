import json
import shutil

import numpy as np
import pytest

import gloam
from gloam.data.formats import open_dataset
from gloam.masks import labelling
from gloam.masks.sam import Guess
from gloam.media.images import read_image
from gloam.model.structures import UNLABELLED
from gloam.support import rle
from gloam.training.batches import semantic_map
from gloam.training.examples import Example, Mask, load_example
from gloam.training.views import View
from tests.support import CPU, coco_content, noise, real_data, save_coco, small_model
from tools.mask_quality import mask_ious


def rectangle(left, top, width, height):
    return rle.encode(np.ones((height, width), bool), left, top, 80, 60)


@pytest.fixture
def prompts(monkeypatch, tmp_path):
    """Puts a recorder in SAM's place, with an empty cache."""
    asked = []

    def segment(self, pixels, boxes):
        asked.append(boxes)
        return [Guess(rectangle(int(box[0]), int(box[1]), 25, 35), 0.9) for box in boxes]

    monkeypatch.setenv("GLOAM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(labelling.Segmenter, "__call__", segment)
    return asked


def test_given_masks_stay_and_the_rest_are_made(tmp_path, prompts, notes):
    content = coco_content(1)
    content["annotations"][0]["segmentation"] = rectangle(5, 10, 3, 3)
    out = gloam.make_masks(save_coco(tmp_path / "data/labels.json", content), tmp_path / "out.json")
    written = json.loads(out.read_text())["annotations"]
    assert [one["segmentation"] for one in written] == [rectangle(5, 10, 3, 3), rectangle(40, 10, 25, 35)]
    assert [one["model_labelled_mask"] for one in written] == [False, True]
    assert "1 given in the labels, 1 model-labelled" in notes.text
    assert sorted(path.name for path in (tmp_path / "data").iterdir()) == ["0.png", "labels.json"]


def test_the_cache_follows_content_and_box_so_a_pass_resumes(tmp_path, prompts):
    content = coco_content(3)
    first = open_dataset(save_coco(tmp_path / "a/labels.json", content))
    labelling.with_masks(first.having(first.samples[:2]), "auto", CPU)
    prompts.clear()
    shutil.move(tmp_path / "a", tmp_path / "b")
    content["annotations"][0]["bbox"][0] = 6
    labelling.with_masks(open_dataset(save_coco(tmp_path / "b/labels.json", content)), "auto", CPU)
    assert prompts == [[(6, 10, 36, 50)], [(5, 10, 35, 50), (40, 10, 70, 50)]]


def test_sam_can_be_held_to_a_few_images_and_given_masks_stay(tmp_path, prompts, notes):
    content = coco_content(5)
    for given in content["annotations"][::2]:
        given["segmentation"] = rectangle(5, 10, 3, 3)
    dataset = open_dataset(save_coco(tmp_path / "labels.json", content))
    samples = labelling.with_masks(dataset, "auto", CPU, most_images=2).samples
    assert all(sample.mask_of(sample.instances[0]) for sample in samples)
    assert sum(sample.instances[1].model_labelled for sample in samples) == len(prompts) == 2
    assert "3 not made" in notes.text
    labelling.with_masks(dataset.having(dataset.samples[::-1]), "auto", CPU, most_images=3)
    assert len(prompts) == 3


@pytest.mark.parametrize("lacking", range(4))
def test_images_whose_masks_are_given_use_up_none_of_the_few(tmp_path, prompts, lacking):
    content = coco_content(4)
    for number, given in enumerate(content["annotations"]):
        if number != 2 * lacking:
            given["segmentation"] = rectangle(5, 10, 3, 3)
    labelling.with_masks(open_dataset(save_coco(tmp_path / "a.json", content)), "auto", CPU, most_images=1)
    assert prompts == [[(5, 10, 35, 50)]]


def test_a_damaged_cache_entry_is_made_again(tmp_path, prompts):
    dataset = open_dataset(save_coco(tmp_path / "labels.json", coco_content(1)))
    labelling.with_masks(dataset, "auto", CPU)
    next((tmp_path / "cache").rglob("*.json")).write_text("{")
    assert labelling.with_masks(dataset, "auto", CPU).samples[0].instances[0].mask
    assert len(prompts) == 2


@pytest.mark.parametrize(
    ("size", "confidence", "plausible"),
    [((30, 40), 0.9, True), ((0, 0), 0.9, False), ((30, 8), 0.9, False), ((30, 40), 0.1, False)],
)
def test_plausibility(size, confidence, plausible):
    assert labelling.is_plausible(Guess(rectangle(5, 10, *size), confidence), (5, 10, 35, 50)) == plausible


def test_semantic_map_leaves_a_maskless_box_unlabelled():
    mask = rle.decode(rectangle(0, 0, 16, 16))
    example = Example(
        noise(), np.float32([[0, 0, 32, 32], [48, 32, 80, 60]]), [1, 0], [Mask(mask), None], np.zeros((0, 4))
    )
    expected = [[1, 2, 2, 2, 2], [2] * 5, *[[2, 2, 2, UNLABELLED, UNLABELLED]] * 2]
    assert semantic_map(example, 16, background=2).tolist() == expected


@pytest.mark.parametrize("flipped", [False, True])
def test_boxes_and_masks_are_resized_and_flipped_together(tmp_path, flipped):
    dataset = labelling.with_masks(open_dataset(save_coco(tmp_path / "labels.json")), "box", CPU)
    example = load_example(
        View(dataset.samples[0], flipped),
        read_image(dataset.samples[0].path),
        small_model(short_side=120).config,
    )
    rows, columns = example.masks[0].bitmap.nonzero()
    bounds = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert example.boxes[0].tolist() == bounds == ([90, 20, 150, 100] if flipped else [10, 20, 70, 100])


def test_sam_outlines_real_objects_within_their_boxes():
    dataset = open_dataset(real_data("coco-masks")).split("val")
    dataset = dataset.having(dataset.samples[:4])
    assert mask_ious(dataset, "sam").mean() > max(0.7, mask_ious(dataset, "box").mean() + 0.1)
    for sample in labelling.with_masks(dataset, "sam", CPU).samples:
        for instance in (one for one in sample.instances if one.model_labelled):
            left, top, width, height = rle.bounds(instance.mask)
            overhang = (np.array([left, top, left + width, top + height]) - instance.box) * [-1, -1, 1, 1]
            assert overhang.max() <= 0.5 + 1e-6
