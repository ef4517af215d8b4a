"""What the pages' summaries say, in seeded cases whose answer is known."""

import json
import re
import tarfile
from pathlib import Path

import numpy as np
import pytest

import gloam
from gloam import GloamError
from gloam.cli.score_summaries import of_metrics
from gloam.data.formats import open_dataset
from gloam.evaluation.gaps import groups_of, standings
from gloam.evaluation.precision import Ranking
from tests.planted import Weather, evaluated, planted, sentences, without
from tests.support import coco_content, real_data, save_json

EVEN = {"clear": Weather(), "fog": Weather(), "snow": Weather(21)}
FOGGY = EVEN | {"fog": Weather(skill=0.3)}


def summary(labels, found):
    metrics = evaluated(labels, found)
    said = sentences("out/report.html")
    below = re.sub("<.*?>", " ", Path("out/report.html").read_text().partition("<nav>")[2])
    for about in said.keys() & {"weak", "lowest", "none", "few", "doubtful", "errors"}:
        assert [figure for figure in re.findall(r"\d+\.\d", said[about]) if figure not in below] == []
    return said, metrics


@pytest.mark.parametrize("seed", range(3))
def test_a_planted_weak_condition_is_named_and_no_other(seed):
    said, metrics = summary(*planted(FOGGY, seed))
    ap = metrics["by_condition"]["weather"]["fog"]["ap"]
    assert said["weak"].startswith(f"It does worst where weather is fog (AP50:95 {100 * ap:.1f}, and")
    assert (said["weak"].count("where"), said.keys() & {"none", "lowest", "unjudged"}) == (1, set())


@pytest.mark.parametrize("seed", [0, 1, 3])  # one in twenty shows a gap by chance, as seed 2 does
def test_where_none_is_planted_the_lowest_row_is_put_down_to_chance(seed):
    said, metrics = summary(*planted(EVEN, seed))
    table = metrics["by_condition"]["weather"]
    lowest = min(table, key=lambda value: table[value]["ap"])
    assert ("weak" in said, "beyond chance" in said["none"]) == (False, True)
    assert f"lowest score is where weather is {lowest}" in said["lowest"]


@pytest.mark.parametrize("seed", range(3))
def test_harder_classes_do_not_make_a_condition_weak(seed):
    said, metrics = summary(*planted({"clear": Weather(60, birds=0), "fog": Weather(60, birds=1)}, seed))
    table = metrics["by_condition"]["weather"]
    assert table["fog"]["ap_interval"][1] < table["clear"]["ap_interval"][0]
    assert ("weak" in said, "comes from the classes in its images" in said["lowest"]) == (False, True)


def test_easier_classes_do_not_hide_a_weak_condition():
    said, metrics = summary(*planted({"clear": Weather(90, 1, birds=1), "fog": Weather(90, 0.75, birds=0)}))
    table = metrics["by_condition"]["weather"]
    assert table["fog"]["ap"] > table["clear"]["ap"]
    assert ("weather is fog" in said["weak"], "comes from the classes" in said["lowest"]) == (True, True)


def test_conditions_with_no_class_in_common_are_not_ranked():
    labels, found = planted({"clear": Weather(birds=0), "fog": Weather(birds=1)})
    for content in (labels, found):
        content["annotations"] = [
            one for one in content["annotations"] if one["image_id"] < 30 or one["category_id"] == 2
        ]
    said, _ = summary(labels, found)
    assert ("weak" in said, "none" in said, "no class in common" in said["lowest"]) == (False, False, True)


def test_too_few_images_tell_nothing():
    said, _ = summary(*planted({"clear": Weather(6), "fog": Weather(4, 0.1)}))
    assert said.keys() & {"weak", "none", "lowest", "unjudged"} == {"unjudged"}


def test_a_rare_condition_is_named_as_such():
    said, _ = summary(*planted(EVEN | {"hail": Weather(3, 0)}))
    assert ("weak" in said, said["few"]) == (
        False,
        "Too few images to judge: weather hail (AP50:95 0.0 on 3 images).",
    )


@pytest.mark.parametrize(("weathers", "weak"), [(EVEN, []), (FOGGY, ["fog"])])
def test_absent_images_are_counted_and_no_condition_is_blamed(weathers, weak):
    labels, found = planted(weathers)
    for image in labels["images"][40:]:  # half of these are absent
        image["conditions"]["camera"] = "north"
    for image in labels["images"][:40] * (not weak):
        image["conditions"]["camera"] = "south"
    said, metrics = summary(labels, without(found, "snow"))
    assert "lacks 21 of the 81 images" in said["absent"]
    assert (re.findall(r"where \w+ is (\w+)", said.get("weak", "")), "snow" in said["conditions"]) == (
        weak,
        False,
    )
    rest = evaluated(without(labels, "snow"), without(found, "snow"), "rest")
    assert (metrics["absent_images"], metrics["without_absent"]["ap"]) == (21, rest["ap"])
    assert metrics["ap"] < rest["ap"]
    for key in ("by_condition", "ap50_lost", "best_f1_by_class"):
        assert metrics[key] == rest[key]
    assert "lack 21 images" in of_metrics(metrics)


def test_a_file_that_covers_no_object_is_refused():
    labels, found = planted(EVEN)
    with pytest.raises(GloamError, match="in the images that the detections cover"):
        evaluated(labels | {"annotations": labels["annotations"][-1:]}, without(found, "snow"))


def test_a_plain_list_cannot_show_whether_its_empty_images_were_searched():
    labels, found = planted(FOGGY)
    said, _ = summary(labels, without(found, "snow")["annotations"])
    assert ("snow" in said["weak"], "weather is fog" in said["weak"]) == (False, True)
    assert "weather is snow, but that rests on the 21 of its 21 images" in said["doubtful"]
    assert "no detection in 21 of the 81 images" in said["silent"]


def test_a_perfect_condition_is_not_the_worst_and_an_empty_one_has_its_false_alarms_counted():
    content = coco_content(36)
    for number, image in enumerate(content["images"]):
        image["conditions"] = {"sky": ["sun", "rain", "fog"][number // 12]}
    results = [one | {"score": 0.996} for one in content["annotations"][::2] + content["annotations"][1:2]]
    content["annotations"] = content["annotations"][:48:2] + content["annotations"][1:2]
    said, metrics = summary(content, results)
    assert (metrics["by_class_interval"]["dog"], said.keys() & {"weak", "lowest"}) == ([0, 1], set())
    assert said["empty"].endswith("sky is fog, and it raises 12 false alarms in 12 images.")
    assert said["threshold"].startswith("A threshold of 0.995 ")


@pytest.mark.parametrize(("score", "text"), [(None, "finds no object"), (87, "86.9"), (-2.5, "-2.51")])
def test_no_detections_and_scores_on_other_scales_give_a_report(score, text):
    content = coco_content()
    said, _ = summary(content, [one | {"score": score} for one in content["annotations"] if score])
    assert text in said["threshold"]


def share_of_findings(sizes, skills, trials):
    """Of detectors that find each object with their condition's chance, how many are called weak."""
    random, findings = np.random.default_rng(0), 0
    values = np.repeat(range(len(sizes)), sizes)
    conditions = [{"light": str(value)} for value in values]
    for _ in range(trials):
        image = np.repeat(range(len(values)), random.integers(1, 4, len(values)))
        label = np.sort(random.choice(3, len(image), p=[0.7, 0.2, 0.1]))
        image = random.permutation(image)
        chance = np.array(skills)[values] + random.normal(0, 0.15, len(values))  # some images are hard
        hits = (random.random(len(image)) < chance[image]).astype(np.int8)[None]
        groups = groups_of(
            Ranking(image, label, hits, image, label), range(3), np.arange(len(values)), conditions
        )
        findings += any(one.verdict == "lower" for one in standings(groups, "abc").values())
    return findings / trials


def test_about_one_page_in_twenty_at_most_finds_a_gap_by_chance_and_most_find_a_real_one():
    assert share_of_findings([12, 20, 40, 60], [0.6] * 4, 100) <= 0.08
    assert share_of_findings([40, 40, 40, 40], [0.8, 0.8, 0.8, 0.45], 20) >= 0.9


def test_a_comparison_of_equals_finds_no_weather_to_blame():
    for luck in (0, 1):
        evaluated(*planted(EVEN, luck=luck), f"run{luck}")
    comparison = gloam.compare(["run0", "run1"], out=".")
    assert comparison["entrants"][1]["uneven"] == {}
    assert "cannot tell that from chance" in sentences("comparison.html")["overall"]


def test_a_comparison_that_one_side_wins_by_night_and_loses_by_day_says_so():
    for name, skills in (("owl", (0.4, 0.9)), ("hawk", (0.9, 0.4))):
        evaluated(*planted({"day": Weather(skill=skills[0]), "night": Weather(skill=skills[1])}), name)
    table = gloam.compare(["owl", "hawk"], out=".")["by_condition"]["weather"]
    said = sentences("comparison.html")
    assert "cannot tell that from chance" in said["overall"]
    for value, row in table.items():
        assert f"{abs(100 * row['ap'][1]['difference']):.1f} for {value}" in said["uneven"]


def test_dawns_labels_with_its_snow_images_spoilt(tmp_path):
    dawn, random = real_data("dawn"), np.random.default_rng(0)
    val = open_dataset(dawn, need_images=False).split("val")
    found = {
        "images": [{"id": key, "file_name": one.name} for key, one in enumerate(val.samples)],
        "categories": [{"id": key, "name": name} for key, name in enumerate(val.classes)],
        "annotations": [
            {"image_id": key, "category_id": one.label, "bbox": one.xywh, "score": random.random()}
            for key, sample in enumerate(val.samples)
            for one in sample.instances
            if random.random() < (0.4 if "snow" in sample.name else 0.9)
        ],
    }
    file = save_json(tmp_path / "found.json", found)
    gloam.evaluate(dawn, detections=file, conditions=dawn / "conditions.csv", out="out")
    assert sentences("out/report.html")["weak"].startswith("It does worst where weather is snow")


def test_an_evaluation_from_0_2_0_is_compared_and_its_page_says_what_it_did_not_record():
    with tarfile.open(Path(__file__).with_name("stored") / "0.2.0.tar.xz") as archive:
        archive.extractall(filter="data")
    gloam.evaluate("data", detections="eval/detections.json", out="again")
    overall = gloam.compare(["eval", "again"], out=".")["overall"]
    stored = json.loads(Path("eval/metrics.json").read_text())
    assert [one["value"] for one in overall["ap"]] == pytest.approx([stored["ap"]] * 2)
    assert overall["images"] == stored["images"]
    assert Path("comparison.html").read_text().count("recorded neither the model nor the data") == 1
