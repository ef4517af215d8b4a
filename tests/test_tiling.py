from dataclasses import replace

import numpy as np
import pytest

import gloam
from gloam import Detections, GloamError
from gloam.data.formats import open_dataset
from gloam.detectors.tiling import merge, windows
from gloam.media.images import read_image
from gloam.training.examples import load_example
from gloam.training.presets import PRESETS
from gloam.training.views import epoch_plan
from tests.support import coco_content, noise, save_coco, save_image

CONFIG = PRESETS["fast"].model


def seen(boxes, left, top, right, bottom):
    """A perfect detector: the part of each box that a window shows."""
    parts = (np.clip(boxes, [left, top] * 2, [right, bottom] * 2) - [left, top] * 2).astype(np.float32)
    parts = parts[(parts[:, 2:] > parts[:, :2]).all(1)]
    count, size = len(parts), (right - left, bottom - top)
    grids = np.ones((count, 28, 28), np.float32)
    return Detections(parts, np.full(count, 0.9, np.float32), np.zeros(count, np.int64), ("a",), *size, grids)


@pytest.mark.parametrize("seed", range(20))
def test_tiles_are_of_one_size_cover_the_picture_and_overlap(seed):
    random = np.random.default_rng(seed)
    width, height = random.integers(130, 3000, 2).tolist()
    tiles = windows(width, height, 480, [True, 128][seed % 2])
    covered = np.zeros((height, width), bool)
    for tile in tiles:
        tile.crop(covered)[:] = True
    (side,) = {tile.right - tile.left for tile in tiles}
    assert covered.all()
    assert len({tile.bottom - tile.top for tile in tiles}) == 1
    assert max(np.diff(sorted({tile.left for tile in tiles}))) <= 0.8 * side + 1


@pytest.mark.parametrize("whole_sees_them", [False, True])
@pytest.mark.parametrize("seed", range(25))
def test_each_object_comes_out_once_and_whole_wherever_the_seams_fall(seed, whole_sees_them):
    random = np.random.default_rng(seed)
    cells = np.array([[x, y] for x in range(0, 1500, 500) for y in range(0, 1000, 500)])
    sides = random.uniform(10, 490, (6, 2))
    starts = cells + random.uniform(0, 495 - sides)
    boxes = np.concatenate([starts, starts + sides], 1)
    tiles = [(tile, seen(boxes, *tile)) for tile in windows(1500, 1000, 480, 200 + 10 * seed)]
    found = merge(seen(boxes if whole_sees_them else boxes[:0], 0, 0, 1500, 1000), tiles, 0.5)
    np.testing.assert_allclose(sorted(found.boxes.tolist()), sorted(boxes.tolist()), atol=0.01)
    assert (found.mask_grids > 0.5).mean((1, 2)).min() > 0.9


def test_neighbours_that_touch_at_a_seam_stay_apart():
    boxes = np.array([[100, 20, 500, 60], [100, 58, 500, 100]])
    tiles = [(tile, seen(boxes, *tile)) for tile in windows(600, 300, 480, 300)]
    assert sorted(merge(seen(boxes[:0], 0, 0, 600, 300), tiles, 0.5).boxes.tolist()) == boxes.tolist()


def test_a_crops_boxes_stay_on_their_objects(tmp_path):
    content = coco_content(1)
    content["images"][0] |= {"width": 400, "height": 300}
    content["annotations"] = [content["annotations"][0] | {"bbox": [140, 90, 50, 40]}]
    pixels = np.zeros((300, 400, 3), np.uint8)
    pixels[90:130, 140:190] = 255
    save_image(tmp_path / "0.png", pixels)
    samples = open_dataset(save_coco(tmp_path / "labels.json", content)).samples
    config = replace(CONFIG, short_side=128, tile=100)
    views = [view for batch in epoch_plan(samples, config, PRESETS["fast"].recipe, 0, 0) for view in batch]
    assert 0.6 < np.mean([view.tile is not None for view in views]) < 0.9
    for view in views:
        example = load_example(view, read_image(view.sample.path), config)
        rows, columns = np.nonzero(example.picture[..., 0] > 127)
        expected = (
            [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]
            if len(rows)
            else np.zeros((0, 4))
        )
        np.testing.assert_allclose(np.concatenate([example.boxes, example.crowds]), expected, atol=1)


def test_a_model_trained_on_tiles_detects_in_tiles_unless_told_not_to(scenes, small_settings):
    run = gloam.train(scenes, config=small_settings, epochs=1, masks="box", tile=True)
    assert gloam.evaluate(scenes, run) == run.metrics
    detector, picture = gloam.load(run), noise(256, 192)
    counts = [len(detector(picture, score=0, masks=True, tile=tile)) for tile in (None, True, False)]
    assert counts[0] == counts[1] > counts[2]
    with pytest.raises(GloamError, match="at least 64"):
        detector(picture, tile=3)
