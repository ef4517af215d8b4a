import json
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch

import gloam
from gloam import Detections, GloamError
from tests.support import coco_content, noise, save_coco, save_image

CLASSES = ["cat", "dog"]
BOXES, SCORES = np.array([[5.0, 10, 35, 50], [40, 10, 70, 50]]), np.array([0.5, 0.75])


def as_supervision(**fields):
    return pytest.importorskip("supervision").Detections(BOXES, confidence=SCORES, **fields)


FORMS = {
    "lists": lambda: (BOXES.tolist(), SCORES.tolist(), [0, 1]),
    "names": lambda: (BOXES, SCORES, ["Cat", "dog"]),
    "tensors": lambda: {
        "boxes": torch.tensor(BOXES, requires_grad=True),
        "scores": torch.tensor(SCORES).bfloat16(),
        "labels": torch.tensor([0.0, 1.0]),
    },
    "batch of one": lambda: [{"boxes": list(torch.tensor(BOXES)), "scores": SCORES, "labels": (0, 1)}],
    "rows": lambda: np.column_stack([BOXES, SCORES, [0, 1]]),
    "detections": lambda: Detections(BOXES * 2, SCORES, np.array([1, 0]), ("dog", "cat"), 160, 120),
    "supervision": lambda: as_supervision(class_id=np.array([0, 1])),
    "named supervision": lambda: as_supervision(data={"class_name": np.array(CLASSES)}),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_usual_form_gives_the_same_detections_best_first(form):
    found = gloam.load(lambda _: form(), classes=CLASSES)(noise())
    assert (found.names, found.scores.tolist()) == (["dog", "cat"], [0.75, 0.5])
    assert found.boxes.tolist() == BOXES[::-1].tolist()


@pytest.mark.parametrize("nothing", [[], ([], [], []), np.zeros((0, 6)), torch.zeros(0, 6)], ids=str)
def test_finding_nothing_is_no_error(nothing):
    assert gloam.load(lambda _: nothing, classes=CLASSES)(noise()).boxes.shape == (0, 4)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (None, "returned None"),
        ({"boxes": BOXES}, "without scores, labels"),
        ((BOXES, SCORES[:1], [0, 1]), r"scores \(1,\)"),
        ((BOXES[None], SCORES[None], [[0, 1]]), "for one picture"),
        (([[1, 2, 3, 4], [1]], SCORES, [0, 1]), "uneven"),
        ((BOXES, SCORES * 100, [0, 1]), "score 50"),
        ((BOXES, [np.nan, 1], [0, 1]), "finite"),
        ((BOXES, [0, 1], SCORES), "label 0.5"),
        ((BOXES, SCORES, [1, 2]), "label 2.*from 0 to 1"),
        ((BOXES, SCORES, [-1, 0]), "label -1"),
        ((BOXES, SCORES, ["cat", "yeti"]), "'yeti'"),
        ((BOXES / 80, SCORES, [0, 1]), "fractions"),
        ((BOXES * 8, SCORES, [0, 1]), "far outside"),
        (([[40, 10, 30, 40]], [1], [0]), "ends before it starts"),
    ],
)
def test_a_wrong_answer_is_named(answer, message):
    with pytest.raises(GloamError, match=message):
        gloam.load(lambda _: answer, classes=CLASSES)(noise())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": None}, "names of its labels"),
        ({"classes": {1: "cat"}}, "from 0"),
        ({"precision": "int8"}, "cannot run a function in int8"),
        ({"device": "cuda"}, "cannot move"),
        ({"size": 5}, "--size"),
    ],
)
def test_options_that_cannot_apply_are_refused(options, message):
    with pytest.raises(GloamError, match=message):
        gloam.load(lambda _: [], **{"classes": CLASSES} | options)


def white_square(pixels):
    assert pixels.dtype == np.uint8
    rows, columns = np.nonzero(pixels[..., 0] > 127)
    pixels[:] = 0
    if not len(rows):
        return []
    return [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]], [0.9], ["dog"]


@pytest.mark.parametrize("options", [{}, {"tile": 128}, {"size": 100}, {"size": 640}], ids=str)
def test_boxes_are_in_the_originals_pixels_which_stay_as_they_were(options):
    picture = np.zeros((200, 300, 3), np.uint8)
    picture[140:180, 220:280] = 255
    detector = gloam.load(white_square, classes=CLASSES)
    assert detector(picture, **options).boxes == pytest.approx(np.array([[220, 140, 280, 180]]), abs=0.5)
    assert len(detector(picture)) == 1
    assert len(detector(picture, classes="cat")) == 0


def test_a_function_sees_the_short_side_that_size_names():
    seen = []
    gloam.load(lambda pixels: seen.append(pixels.shape) or [], classes=CLASSES, size=640)(noise(80, 60))
    assert seen == [(640, 853, 3)]


def test_the_digest_tells_code_and_bound_values_apart():
    def scaled(factor, pixels):
        return BOXES * factor, SCORES, [0, 1]

    functions = [partial(scaled, 1), partial(scaled, 1), partial(scaled, 2), lambda _: [], lambda _: None]
    digests = [gloam.load(function, classes=CLASSES).digest() for function in functions]
    assert (digests[0] == digests[1], len(set(digests))) == (True, 4)


JOBS = """
import json, sys, gloam
def truth(pixels):
    return [[5, 10, 35, 50], [40, 10, 70, 50]], [0.9, 0.8], ["cat", "dog"]
options = {"model": truth, "classes": ["dog", "cat"]}
found = gloam.detect("a.png", out="found", **options)
metrics = gloam.evaluate("data/labels.json", **options)
gloam.stress  # imports its module
print(json.dumps([found.objects, metrics["ap"], "torch" in sys.modules]))
"""


def test_a_function_is_passed_straight_to_a_job_which_imports_no_pytorch(tmp_path):
    save_coco(tmp_path / "data/labels.json", coco_content())
    save_image(tmp_path / "a.png")
    printed = subprocess.run(
        [sys.executable, "-c", JOBS], capture_output=True, check=True, timeout=120
    ).stdout
    assert json.loads(printed) == [{"cat": 1, "dog": 1}, pytest.approx(1), False]
