import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from safetensors.torch import save_file

import gloam
from gloam import Detections, GloamError
from gloam.detectors.htc import HtcFinder
from gloam.model.config import ModelConfig
from gloam.model.structures import Predictions
from gloam.pipeline.detector import Detector
from gloam.weights.model_file import save_model
from tests.support import CPU, noise, save_image, small_model


@pytest.fixture(scope="module")
def detector(trained):
    return gloam.load(trained, device="cpu")


def test_every_form_of_a_picture_gives_the_same_boxes(detector, scenes, tmp_path):
    path = scenes / "train/scene-01.png"
    pixels = np.array(Image.open(path))
    turned = save_image(tmp_path / "turned.png", np.rot90(pixels), orientation=6)
    expected = detector(path)
    assert len(expected) > 0
    for found in detector([str(path), Image.open(path), pixels, pixels / 255, turned]):
        np.testing.assert_array_equal(found.boxes, expected.boxes)


def test_boxes_are_in_the_pixels_of_the_original(detector, scenes):
    pixels = np.array(Image.open(scenes / "train/scene-01.png"))
    small, large = detector([pixels, pixels.repeat(3, 0).repeat(3, 1)])
    best = large[large.scores > large.scores[0] - 0.02]  # near-equal scores may change places
    assert np.abs(best.boxes - 3 * small.boxes[0]).max(1).min() <= 4.5


@pytest.mark.parametrize("size", [(1, 1), (3000, 2), (2, 3000)])
def test_extreme_shapes(detector, size):
    found = detector(noise(*size), score=0, masks=True)
    assert found.masks.shape == (len(found), *size[::-1])
    assert ((found.boxes >= 0) & (found.boxes <= size * 2)).all()


def test_nothing_found_is_an_empty_result(detector):
    found = detector(noise(), score=1, masks=True)
    assert (len(found), found.boxes.shape, found.masks.shape, found.to_coco()) == (0, (0, 4), (0, 60, 80), [])


def test_detections_select_all_their_fields_together():
    grids = np.stack([np.zeros((28, 28)), np.ones((28, 28))])
    boxes = np.array([[0, 0, 4, 4], [2, 1, 8, 5]])
    found = Detections(boxes, np.array([0.9, 0.4]), np.array([1, 0]), ("a", "b"), 10, 6, grids)
    weak = found[found.scores < 0.5]
    assert (weak.names, weak.masks.sum(), weak.masks[0, 1:5, 2:8].all()) == (["a"], 24, True)
    assert [one.names for one in found] == [["b"], ["a"]]


def test_a_folder_with_equal_names_and_a_broken_file(detector, scenes, tmp_path):
    for name in ("a/x.png", "b/x.png", "b/ночь.JPG"):
        save_image(tmp_path / "in" / name, np.array(Image.open(scenes / "train/scene-01.png")))
    (tmp_path / "in/broken.jpg").write_text("no picture")
    summary = gloam.detect(tmp_path / "in", model=detector, out=tmp_path / "in/out", masks=True)
    assert (summary.images, [path.name for path in summary.unreadable]) == (3, ["broken.jpg"])
    written = COCO(tmp_path / "in/out/detections.json")
    assert [image["file_name"] for image in written.imgs.values()] == ["a/x.png", "b/x.png", "b/ночь.JPG"]
    assert written.annToMask(written.anns[1]).any()
    assert len(list((tmp_path / "in/out/pictures").glob("*/*"))) == 3

    assert gloam.detect(tmp_path / "in", model=detector).images == 3  # and not its own pictures
    with pytest.raises(GloamError, match="already exists"):
        gloam.detect(tmp_path / "in", model=detector, out=tmp_path / "in/out")


def test_masks_from_a_model_without_mask_heads_are_refused(tmp_path):
    save_model(small_model(mask_heads=False), tmp_path / "boxes", {})
    with pytest.raises(GloamError, match="no mask heads"):
        gloam.load(tmp_path / "boxes")(noise(), masks=True)


def test_foreign_cut_short_and_newer_model_files(tmp_path, untrained_file):
    save_file({"weight": torch.zeros(1)}, tmp_path / "foreign")
    save_file({}, tmp_path / "newer", {"gloam": json.dumps({"format_version": 99})})
    (tmp_path / "short").write_bytes(untrained_file.read_bytes()[:100_000])
    (tmp_path / "htc.pth").write_bytes(b"PK")
    for name, cause in (
        ("foreign", "not a gloam"),
        ("short", "damaged"),
        ("newer", "Upgrade"),
        ("htc.pth", "import"),
    ):
        with pytest.raises(GloamError, match=rf"{name}.*{cause}"):
            gloam.load(tmp_path / name)


@pytest.mark.parametrize("device", ["cuda:99", "tpu", "cpu:x"])
def test_an_absent_device_is_an_error_and_no_fallback(untrained_file, device):
    with pytest.raises(GloamError, match=device):
        gloam.load(untrained_file, device=device)


class BrightPatch:
    """An engine that finds the white part of whatever it is shown."""

    config, classes, device = ModelConfig(short_side=200, long_side=320), ("patch",), CPU
    precision = "float32"

    def predict(self, pictures, score, masks):
        rows, columns = np.nonzero(pictures[0][..., 0] > 127)
        box = torch.tensor([[[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]]).float()
        return Predictions(box, torch.ones(1, 1), torch.zeros(1, 1, dtype=int), torch.ones(1, 1, dtype=bool))


@pytest.mark.parametrize("seed", range(20))
def test_a_box_found_in_the_resized_picture_returns_to_its_place(seed):
    random = np.random.default_rng(seed)
    width, height = random.integers(30, 2000, 2)
    box = (
        np.r_[random.uniform(0, 0.3, 2), random.uniform(0.7, 1.2, 2)].clip(max=1)
        * [width, height, width, height]
    ).astype(int)
    picture = np.zeros((height, width), np.uint8)
    picture[box[1] : box[3], box[0] : box[2]] = 255
    resized_pixel = max(max(width, height) / 320, min(width, height) / 200)
    assert (
        np.abs(Detector(HtcFinder(BrightPatch()))(picture).boxes[0] - box).max() <= 0.6 * resized_pixel + 0.1
    )


def test_a_weight_that_is_not_a_number_is_damage(tmp_path):
    model = small_model()
    model.pyramid.outputs[0].weight.data[0, 0] = torch.nan
    save_model(model, tmp_path / "model.safetensors", {})
    with pytest.raises(GloamError, match="damaged"):
        gloam.load(tmp_path)


def test_an_export_beside_a_runs_model_does_not_stand_in_for_it(tmp_path):
    save_model(small_model(), tmp_path / "model.safetensors", {})
    (tmp_path / "model.xml").write_text("<net/>")
    assert gloam.load(tmp_path).model.classes == ("a", "b")


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_mask_tints_its_own_pixels_alone(order):
    grids = np.zeros((2, 28, 28), np.float32)
    grids[:, 14:24, 4:14] = 1
    boxes = np.array([[50, 40, 162, 152], [200, 10, 200, 30]], np.float32)  # the second covers no pixel
    bare = Detections(boxes, np.array([0.9, 0.8]), np.array([0, 1]), ("a", "b"), 200, 160)
    masked = replace(bare, mask_grids=grids)
    pixels = np.asarray(noise(200, 160) // 4, order=order)
    plain, tinted = (np.asarray(found.plot(pixels, brighten=False)) for found in (bare, masked))
    inside = masked.masks[0]
    np.testing.assert_array_equal((plain != tinted).any(2), inside)
    np.testing.assert_allclose(tinted[inside], 0.6 * plain[inside] + 0.4 * plain[152, 100], atol=1)
    np.testing.assert_array_equal(pixels, noise(200, 160) // 4)
