import json

import pytest

from gloam.masks.sam import Guess
from gloam.support import rle
from tools import mask_study


@pytest.mark.usefixtures("narrow")
def test_each_arm_trains_what_its_name_says(scenes, small_settings, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "gloam.masks.labelling.Segmenter.__call__", lambda _, pixels, boxes: [whole(pixels)] * len(boxes)
    )
    monkeypatch.setenv("GLOAM_CACHE", str(tmp_path / "cache"))
    scores = mask_study.study(scenes, tmp_path, 4, 2, seeds=1, config=small_settings, epochs=1, device="cpu")
    logs = [json.loads((tmp_path / f"{arm}-0/log.jsonl").read_text()) for arm in scores]
    parts = [("stage1.mask" in log["losses"], "semantic" in log["losses"]) for log in logs]
    assert parts == [(False, False), (True, False), (True, False), (True, True)]
    assert [runs[0]["images"] for runs in scores.values()] == [2] * 4


def test_the_table_gives_mean_and_spread():
    runs = [{"ap": 0.3, "ap50": 0.6}, {"ap": 0.32, "ap50": 0.6}, {"ap": 0.34, "ap50": 0.6}]
    assert mask_study.table({"arm": runs}).endswith("| arm | 32.0 ± 2.0 | 60.0 ± 0.0 |")


def whole(pixels):
    height, width = pixels.shape[:2]
    return Guess(rle.from_coco({"size": [height, width], "counts": [0, width * height]}, width, height), 1.0)
