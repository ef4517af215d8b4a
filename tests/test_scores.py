import json

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import gloam
from gloam import GloamError
from gloam.cli.score_summaries import of_metrics
from gloam.support import rle
from tests.support import coco_content, real_data, save_coco, save_image, save_json

HEADLINES = ("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large")


def truth_as_results(content):
    return [annotation | {"score": 0.9} for annotation in content["annotations"]]


def drawn_masks(folder, seed):
    """Star-shaped polygons of every size, and some crowds, which COCO stores as runs."""
    random, content = np.random.default_rng(seed), {"info": {}, "images": [], "annotations": []}
    content["categories"] = [{"id": 1, "name": "person"}, {"id": 5, "name": "kite"}]
    for number in range(60):
        angles, size = np.sort(random.uniform(0, 2 * np.pi, 9)), random.choice([14, 45, 95])
        spokes = size * random.uniform(0.6, 1, (9, 1)) * np.stack([np.cos(angles), np.sin(angles)], 1)
        polygon = [(random.uniform(size, 200 - size, 2) + spokes).ravel().tolist()]
        (runs,) = coco_mask.frPyObjects(polygon, 200, 240)
        crowd = number % 11 == 0
        content["annotations"].append(
            {
                "id": number + 1,
                "image_id": number % 12,
                "category_id": int(random.choice([1, 5])),
                "segmentation": runs | {"counts": runs["counts"].decode()} if crowd else polygon,
                "bbox": coco_mask.toBbox(runs).tolist(),
                "area": int(coco_mask.area(runs)),
                "iscrowd": int(crowd),
            }
        )
    content["images"] = [{"id": n, "file_name": f"{n}.png", "width": 240, "height": 200} for n in range(12)]
    return save_json(folder / "labels.json", content)


@pytest.mark.parametrize(("is_real", "seed"), [(False, 0), (False, 1), (True, 0)])
def test_box_and_mask_scores_equal_pycocotools(tmp_path, is_real, seed):
    file = (
        real_data("coco-masks") / "annotations/instances_val2017.json"
        if is_real
        else drawn_masks(tmp_path, seed)
    )
    truth, random, results = COCO(file), np.random.default_rng(seed), []
    for annotation in list(truth.anns.values()) * 3:
        box = np.abs(annotation["bbox"] + random.normal(0, 0.1, 4) * np.tile(annotation["bbox"][2:], 2))
        mask = np.roll(truth.annToMask(annotation), random.integers(-3, 4, 2), (0, 1)) > 0
        results.append(
            {
                "image_id": annotation["image_id"],
                "category_id": annotation["category_id"] if random.random() < 0.8 else 1,
                "bbox": box.tolist(),
                "segmentation": rle.encode(mask, 0, 0, *mask.shape[::-1]),
                "score": round(random.random(), 1),  # many ties
            }
        )
    metrics = gloam.evaluate(file, detections=save_json(tmp_path / "results.json", results))

    for scores, kind, other in ((metrics, "bbox", "segmentation"), (metrics["mask"], "segm", "bbox")):
        found = truth.loadRes([{key: one[key] for key in one.keys() - {other}} for one in results])
        oracle = COCOeval(truth, found, kind)
        oracle.evaluate(), oracle.accumulate(), oracle.summarize()
        precision = oracle.eval["precision"][..., 0, -1]
        assert [scores[name] for name in HEADLINES] == pytest.approx(oracle.stats[:6], abs=1e-9)
        assert 0 < oracle.stats[:6].min() < 0.9
        assert scores["by_class"]["person"] == pytest.approx(precision[:, :, 0].mean(), abs=1e-9)
        assert scores["by_iou"]["0.80"] == pytest.approx(precision[6][precision[6] >= 0].mean(), abs=1e-9)


def test_truth_scores_one_though_ids_start_at_zero_and_images_are_absent(tmp_path):
    labels = save_json(tmp_path / "labels.json", coco_content())
    metrics = gloam.evaluate(
        labels, detections=save_json(tmp_path / "r.json", truth_as_results(coco_content()))
    )
    assert (metrics["ap"], metrics["ap_large"], metrics["split"]) == (pytest.approx(1), None, "all")


def test_nothing_detected_scores_zero(tmp_path):
    assert (
        gloam.evaluate(save_coco(tmp_path / "labels.json"), detections=save_json(tmp_path / "r.json", []))[
            "ap"
        ]
        == 0
    )


def test_a_detection_inside_a_crowd_costs_nothing(tmp_path):
    content = coco_content()
    results = [
        {"image_id": 0, "category_id": 17, "bbox": [6, 11, 5, 5], "score": 1},
        *truth_as_results(content),
    ]
    content["annotations"][0]["iscrowd"] = 1
    labels = save_coco(tmp_path / "labels.json", content)
    assert gloam.evaluate(labels, detections=save_json(tmp_path / "r.json", results))["ap"] == pytest.approx(
        1
    )


def test_classes_and_images_are_matched_by_name_never_by_index(tmp_path, notes):
    theirs = coco_content()
    theirs["categories"] = [{"id": 3, "name": "yeti"}, {"id": 17, "name": "CAT"}]
    theirs["annotations"] = [one | {"image_id": one["image_id"] + 1} for one in truth_as_results(theirs)]
    theirs["images"] = [one | {"id": one["id"] + 1} for one in theirs["images"]]
    metrics = gloam.evaluate(
        save_coco(tmp_path / "labels.json"), detections=save_json(tmp_path / "r.json", theirs)
    )
    assert (metrics["by_class"], metrics["unscored_classes"]) == ({"cat": pytest.approx(1)}, ["dog"])
    assert "yeti" in notes.text


@pytest.mark.parametrize("change", [{"image_id": 9}, {"category_id": 9}, {"score": "high"}])
def test_results_that_do_not_fit_the_labels_are_refused(tmp_path, change):
    results = save_json(tmp_path / "r.json", [truth_as_results(coco_content())[0] | change])
    with pytest.raises(GloamError, match=r"r\.json: detection number 1"):
        gloam.evaluate(save_coco(tmp_path / "labels.json"), detections=results)


@pytest.mark.parametrize("model_labelled", [False, True])
def test_mask_ap_needs_true_masks(tmp_path, untrained_file, model_labelled):
    content = coco_content()
    for annotation in content["annotations"]:
        annotation.update(segmentation=[[5, 10, 35, 10, 35, 50]], model_labelled_mask=model_labelled)
    metrics = gloam.evaluate(save_coco(tmp_path / "labels.json", content), untrained_file)
    assert ("mask" in metrics) != model_labelled


def test_model_its_saved_detections_and_detects_output_score_alike(tmp_path, scenes, trained):
    metrics = gloam.evaluate(scenes, trained, out=tmp_path / "eval")
    assert json.loads((tmp_path / "eval/metrics.json").read_text()) == metrics
    assert metrics.pop("precision") == gloam.load(trained).precision
    assert gloam.evaluate(scenes, detections=tmp_path / "eval/detections.json") == metrics
    # train/ and val/ use the same file names.
    gloam.detect(scenes, model=trained, out=tmp_path / "detect", score=0.001, pictures=False)
    again = gloam.evaluate(scenes, detections=tmp_path / "detect/detections.json")
    assert [again[key] for key in (*HEADLINES, "by_class")] == [
        metrics[key] for key in (*HEADLINES, "by_class")
    ]


def test_detections_of_another_splits_namesakes_are_not_taken_for_vals(scenes, trained):
    summary = gloam.detect(scenes / "train", model=trained, pictures=False)
    with pytest.raises(GloamError, match="none of this split's images"):
        gloam.evaluate(scenes, detections=summary.folder / "detections.json")


def test_detections_in_a_folder_are_not_taken_for_its_labels(tmp_path, untrained_file):
    gloam.detect(save_image(tmp_path / "a.png"), model=untrained_file, out=tmp_path / "out", score=0)
    with pytest.raises(GloamError, match="no labels"):
        gloam.evaluate(tmp_path, untrained_file)


def test_each_condition_is_scored_on_its_own_images(tmp_path):
    content = coco_content(3)
    for image, weather in zip(content["images"], ("fog", "fog", "rain"), strict=True):
        image["conditions"] = {"weather": weather}
    results = save_json(tmp_path / "r.json", truth_as_results(content)[:4])
    metrics = gloam.evaluate(save_json(tmp_path / "labels.json", content), detections=results)
    found = {value: (one["images"], one["ap"]) for value, one in metrics["by_condition"]["weather"].items()}
    assert found == {"fog": (2, pytest.approx(1)), "rain": (1, 0)}
    assert ["rain", "0.0", "0.0", "1"] in [line.split() for line in of_metrics(metrics).splitlines()]
