import json
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import gloam
from gloam import GloamError
from gloam.data.conditions import with_conditions
from gloam.data.formats import open_dataset
from gloam.evaluation.brightness import with_brightness
from gloam.weather.challenges import CHALLENGES, LEVELS, challenged
from gloam.weather.light import darken, to_linear
from tests.support import (
    SMALL_SETTINGS,
    coco_content,
    noise,
    random_results,
    save_coco,
    save_image,
    save_json,
    save_text,
)


def test_brightness_and_contrast_come_from_the_pixels(tmp_path):
    stripes = np.zeros((60, 80, 3), np.uint8)
    stripes[:, :40] = 255
    for number, pixels in enumerate((noise() // 20, stripes)):
        save_image(tmp_path / f"{number}.png", pixels)
    samples = with_brightness(open_dataset(save_coco(tmp_path / "labels.json"))).samples
    assert [list(one.conditions.values()) for one in samples] == [
        ["very dark", "very low"],
        ["bright", "high"],
    ]


def test_a_column_of_measurements_is_cut_into_quarters_and_one_of_remarks_dropped(tmp_path):
    dataset = open_dataset(save_json(tmp_path / "labels.json", coco_content(61)), need_images=False)
    rows = "".join(f'{n}.png,"{50 * n:,}",r{n}\n' for n in range(60))
    table = save_text(tmp_path / "t.csv", f"image,lux,remark\n{rows}60.png,NA,r")
    samples = with_brightness(with_conditions(dataset, table)).samples
    expected = ["0 to 700", "750 to 1,450", "1,500 to 2,200", "2,250 to 2,950"]
    assert [one.conditions for one in samples[::15]] == [*({"lux": text} for text in expected), {}]


def test_the_users_own_mapping_may_join_classes(tmp_path, notes):
    theirs = coco_content()
    theirs["categories"] = [
        {"id": 17, "name": "kitten"},
        {"id": 3, "name": "dog"},
        {"id": 4, "name": "tabby"},
    ]
    theirs["annotations"] = [one | {"score": 1} for one in theirs["annotations"]]
    theirs["annotations"][0]["category_id"] = 4
    labels, found = (
        save_json(tmp_path / "labels.json", coco_content()),
        save_json(tmp_path / "r.json", theirs),
    )
    metrics = gloam.evaluate(labels, detections=found, mapping={"Kitten": "cat", "tabby": "cat"})
    assert (metrics["by_class"], "kitten as cat" in notes.text) == ({"cat": 1, "dog": 1}, True)
    with pytest.raises(GloamError, match="'lion'"):
        gloam.evaluate(labels, detections=found, mapping={"kitten": "lion"})


def test_pairing_shows_a_difference_that_two_intervals_would_hide(tmp_path):
    labels, results, _, found = random_results(tmp_path, 0, 200)
    worse = save_json(tmp_path / "worse.json", [one for one in found if one["image_id"] % 10])
    first, second = (gloam.evaluate(labels, detections=file, out=file.stem) for file in (results, worse))
    comparison = gloam.compare(["results", "worse", "results"], out="out")
    _, lower, same = comparison["overall"]["ap"]
    assert (lower["value"], lower["difference"]) == pytest.approx((second["ap"], second["ap"] - first["ap"]))
    assert second["ap_interval"][1] > first["ap_interval"][0]
    assert (lower["interval"][1] < 0, same["interval"]) == (True, [0, 0])
    by_sky = {value: row["ap"][1]["difference"] for value, row in comparison["by_condition"]["sky"].items()}
    assert by_sky["fog"] < by_sky["rain"] == 0
    assert json.loads(Path("out/comparison.json").read_text()) == comparison


def test_evaluations_of_other_labels_are_not_compared(tmp_path):
    for seed in (0, 1):
        labels, results, *_ = random_results(tmp_path, seed)
        gloam.evaluate(labels, detections=results, out=str(seed))
    with pytest.raises(GloamError, match="same data and split"):
        gloam.compare(["0", "1"])
    with pytest.raises(GloamError, match=r"no matches\.npz"):
        gloam.compare(["0", "."])


@pytest.mark.parametrize("kind", CHALLENGES)
def test_each_challenge_is_seeded_and_grows_with_its_level(kind):
    from skimage.data import coffee

    picture = coffee()[::2, ::2].copy()
    results = [challenged(picture, kind, level, 1) for level in LEVELS]
    harm = [np.abs(result.astype(int) - picture).mean() for result in results]
    assert (np.diff([0, *harm]) > 0).all()
    assert (challenged(picture, kind, 5, 1) == results[-1]).all()
    assert (results[0].dtype, challenged(picture[:3, :1].copy(), kind, 5, 1).shape) == (np.uint8, (3, 1, 3))


def test_darkness_scales_linear_light_and_its_noise_grows_as_the_root_of_the_signal():
    random = np.random.default_rng(0)
    white = np.full((99, 99, 3), 255, np.uint8)
    lights = [to_linear(darken(white, stops, random)) for stops in (3, 5)]
    assert [light.mean() for light in lights] == pytest.approx([1 / 8, 1 / 32], rel=0.01)
    assert lights[0].std() / lights[1].std() == pytest.approx(2, rel=0.1)


@pytest.mark.usefixtures("narrow")
def test_training_under_weather_with_curves_and_tensorboard(scenes, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOAM_CACHE", str(tmp_path / "cache"))
    shown = []
    monkeypatch.setattr(
        "gloam.training.views.challenged", lambda *how: shown.append(how[1]) or challenged(*how)
    )
    settings = save_text(tmp_path / "s.toml", SMALL_SETTINGS + "weather = 0.5")
    run = gloam.train(scenes, config=settings, epochs=1, masks="none", tensorboard=True)
    assert 2 < len(shown) < 14
    assert len(list(tmp_path.glob("cache/features/*/*"))) == 2 * 16 + 4  # the clean views alone
    events = EventAccumulator(str(run.folder / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("loss/total")] == [1, 2, 3, 4]
    assert events.Scalars("val/AP50")[0].value == pytest.approx(run.metrics["ap50"])
    assert (run.folder / "curves.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("kind", sorted(CHALLENGES.keys() - {"codec error"}))
def test_a_deep_picture_keeps_its_depth(kind):
    assert len(np.unique(challenged(noise() / np.float32(64), kind, 1, 0))) >= 256
