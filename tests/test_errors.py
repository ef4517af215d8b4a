import itertools
import sys
from collections import Counter
from unittest.mock import MagicMock

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import gloam
from gloam.data.formats import open_dataset
from gloam.evaluation.matching import match
from gloam.evaluation.mistakes import review
from gloam.evaluation.precision import average_precision, precision_by_recall, resamples
from gloam.evaluation.results import from_file
from gloam.evaluation.thresholds import sweep
from gloam.report.confusion import confusion
from tests.planted import CAT, DOG, scripted
from tests.support import coco_content, noise, random_results, save_coco, save_json
from tools import peer


def matches_of(labels, results):
    dataset = open_dataset(labels, need_images=False)
    return match(dataset, *from_file(results, dataset, dataset))


def cells_of(matches, score):
    rows = confusion(matches, review(matches, score)).rows
    return {(row.name, cell.heading): cell.number for row in rows for cell in row.cells.values()}


@pytest.mark.parametrize("seed", range(4))
def test_the_ap_lost_to_each_error_is_tides(tmp_path, monkeypatch, seed):
    if not (peer.FOLDER / "tidecv").is_dir():
        pytest.skip("needs 'make peer'")
    monkeypatch.syspath_prepend(peer.FOLDER)
    for name in ("seaborn", "tidecv.plotting"):
        monkeypatch.setitem(sys.modules, name, MagicMock())
    import tidecv

    labels, results, content, found = random_results(tmp_path, seed)
    truth, detections = tidecv.Data("truth"), tidecv.Data("found")
    for one in content["annotations"]:
        truth.add_ground_truth(one["image_id"], one["category_id"], one["bbox"])
    for one in found:
        detections.add_detection(one["image_id"], one["category_id"], one["score"], one["bbox"])
    theirs = tidecv.TIDE().evaluate(truth, detections, mode="bbox").fix_main_errors()
    names = {
        "Cls": "class",
        "Loc": "location",
        "Both": "both",
        "Dupe": "duplicate",
        "Bkg": "background",
        "Miss": "miss",
    }
    expected = {names[error.short_name]: loss / 100 for error, loss in theirs.items()}
    assert min(expected.values()) > 0
    # TIDE's recall levels are n / 100 and COCO's are a linspace, which round apart at a few levels.
    assert gloam.evaluate(labels, detections=results)["ap50_lost"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_a_resample_scores_as_pycocotools_scores_the_repeated_images(tmp_path, seed):
    labels, results, content, found = random_results(tmp_path, seed, crowds=True)
    weights = resamples(np.arange(len(content["images"])))[1 + seed].astype(int)
    copies = list(enumerate(np.repeat(np.arange(len(weights)), weights).tolist()))

    def repeated(entries):
        chosen = [one | {"image_id": new} for new, old in copies for one in entries if one["image_id"] == old]
        return [one | {"id": number} for number, one in enumerate(chosen, 1)]

    images = [{"id": new} for new, _ in copies]
    truth = COCO(
        save_json(
            tmp_path / "t.json", content | {"images": images, "annotations": repeated(content["annotations"])}
        )
    )
    oracle = COCOeval(truth, truth.loadRes(repeated(found)), "bbox")
    oracle.evaluate(), oracle.accumulate()
    table = average_precision(matches_of(labels, results).ranking(), range(3), weights[None])
    np.testing.assert_allclose(table[0], oracle.eval["precision"][..., 0, -1].mean(1), atol=1e-9)


def test_intervals_hold_the_score_narrow_with_more_images_and_keep_sequences_together(tmp_path):
    widths = []
    for images in (20, 320):
        labels, results, *_ = random_results(tmp_path, 0, images)
        metrics = gloam.evaluate(labels, detections=results)
        low, high = metrics["ap_interval"]
        assert low < metrics["ap"] < high
        widths.append(high - low)
    assert 2.5 < widths[0] / widths[1] < 6  # the root of 16
    weights = resamples(np.array([7, 3, 7, 5]))
    assert (weights[:, 0] == weights[:, 2]).all()
    assert (weights[:, 1:].sum(1) == 3).all()


def test_a_curves_mean_is_its_classs_ap50(tmp_path):
    labels, results, *_ = random_results(tmp_path, 0)
    curve = precision_by_recall(matches_of(labels, results).ranking(), 1)
    assert curve.mean() == pytest.approx(gloam.evaluate(labels, detections=results)["by_class_ap50"]["b"])


def test_the_best_threshold_and_the_confusion_matrix_of_a_case_worked_by_hand(tmp_path):
    cat, dog, elsewhere = [5, 10, 30, 40], [40, 10, 30, 40], [0, 52, 8, 8]
    found = [
        (0, 17, cat, 0.9),
        (0, 17, dog, 0.8),
        (1, 3, dog, 0.7),
        (1, 3, elsewhere, 0.7),
        (1, 17, elsewhere, 0.2),
    ]
    results = [dict(zip(("image_id", "category_id", "bbox", "score"), one, strict=True)) for one in found]
    matches = matches_of(
        save_json(tmp_path / "labels.json", coco_content()), save_json(tmp_path / "r.json", results)
    )
    assert sweep(matches).best() == {
        "score": 0.7,
        "f1": 0.5,
        "precision": 0.5,
        "recall": 0.5,
        "false_alarms_per_image": 1,
        "objects": 4,
    }
    assert cells_of(matches, 0.7) == {
        ("cat", "cat"): 1,
        ("cat", "miss"): 1,
        ("dog", "cat"): 1,
        ("dog", "dog"): 1,
        ("background", "dog"): 1,
    }


@pytest.mark.parametrize("seed", range(4))
def test_the_matrix_accounts_for_every_detection_and_object_and_agrees_with_the_counts(tmp_path, seed):
    labels, results, content, found = random_results(tmp_path, seed)
    matches = matches_of(labels, results)
    cells, kinds = cells_of(matches, 0.4), Counter(one.kind for one in review(matches, 0.4).mistakes)
    assert len(kinds) == 6
    for label, name in enumerate("abc"):
        kept = sum(one["category_id"] == label and one["score"] >= 0.4 for one in found)
        objects = sum(one["category_id"] == label for one in content["annotations"])
        assert sum(count for (_, column), count in cells.items() if column == name) == kept
        unmixed = sum(cells.get((name, column), 0) for column in (name, "loose box", "miss"))
        assert unmixed <= objects <= sum(count for (row, _), count in cells.items() if row == name)
    mixed = sum(cells.get(pair, 0) for pair in itertools.permutations("abc", 2))
    named = {kind: sum(count for pair, count in cells.items() if kind in pair) for kind in kinds}
    assert named | {"class": mixed} == kinds


@pytest.mark.parametrize(("step", "miss"), [(2, 0.5), (0, 1)])
def test_a_class_that_is_never_detected_is_lost_to_misses(tmp_path, step, miss):
    results = [one | {"score": 1} for one in coco_content()["annotations"][::step]] if step else []
    labels, found = (
        save_json(tmp_path / "labels.json", coco_content()),
        save_json(tmp_path / "r.json", results),
    )
    assert gloam.evaluate(labels, detections=found)["ap50_lost"]["miss"] == pytest.approx(miss)


@pytest.mark.parametrize("seed", range(3))
def test_each_classs_threshold_is_the_best_of_all_that_pycocotools_matches_allow(tmp_path, seed):
    labels, _, content, found = random_results(tmp_path, seed, crowds=True)
    found = [one | {"score": round(one["score"], 1)} for one in found]  # many ties
    best = gloam.evaluate(labels, detections=save_json(tmp_path / "r.json", found))["best_f1_by_class"]
    numbered = [one | {"id": number} for number, one in enumerate(content["annotations"], 1)]
    truth = COCO(save_json(tmp_path / "t.json", content | {"annotations": numbered}))
    oracle = COCOeval(truth, truth.loadRes(found), "bbox")
    oracle.evaluate()
    for label, name in enumerate("abc"):
        images = [
            one for one in oracle.evalImgs if one and (one["category_id"], one["aRng"]) == (label, [0, 1e10])
        ]
        objects = sum((one["gtIgnore"] == 0).sum() for one in images)
        rows = [
            (score, hit > 0)
            for one in images
            for score, hit, ignored in zip(
                one["dtScores"], one["dtMatches"][0], one["dtIgnore"][0], strict=True
            )
            if not ignored
        ]
        kept = {least: [hit for score, hit in rows if score >= least] for least, _ in rows}
        f1, least = max((2 * sum(hits) / (len(hits) + objects), least) for least, hits in kept.items())
        hits = kept[least]
        assert best[name] == pytest.approx(
            {
                "score": least,
                "f1": f1,
                "precision": np.mean(hits),
                "recall": sum(hits) / objects,
                "false_alarms_per_image": hits.count(False) / 40,
                "objects": objects,
            }
        )


@pytest.mark.parametrize("classes", [None, "dog"])
def test_thresholds_are_for_the_boxes_that_detect_gives_and_ap_for_all(tmp_path, classes):
    labels = save_coco(tmp_path / "labels.json")
    rows = [(CAT, 0.875, 0), (CAT, 0.75, 1), (DOG, 0.5, 1)]  # the cat might be a dog
    detector = scripted(lambda _: rows, one_box_each=True, precision="int8")
    metrics = gloam.evaluate(labels, detector, classes=classes, out="out")
    assert detector(noise(), score=0.4, classes="dog").boxes.tolist() == [DOG]
    assert (metrics["by_class"]["dog"], metrics["best_f1_by_class"]["dog"]["precision"]) == (0.5, 1)
    chosen = gloam.load(detector, thresholds="out/metrics.json")
    assert chosen(noise(), classes="dog").boxes.tolist() == [DOG]
    assert metrics.pop("precision") == "int8"
    assert gloam.evaluate(labels, detections="out/detections.json") == metrics


def test_a_class_that_is_never_found_takes_the_common_threshold(tmp_path):
    detector = scripted(lambda _: [(CAT, 0.75, 0), (CAT, 0.25, 1)])
    best = gloam.evaluate(save_coco(tmp_path / "labels.json"), detector)["best_f1_by_class"]["dog"]
    assert (best["score"], best["f1"], best["false_alarms_per_image"]) == (0.75, 0, 0)
