import contextlib
import subprocess
import sys

import cv2
import numpy as np
import onnx
import pytest
import torch

import gloam
from gloam import GloamError
from tests.support import noise, save_coco
from tools import yolo_peer

pytestmark = [
    pytest.mark.skipif(not yolo_peer.is_installed(), reason="needs Ultralytics: run 'make peer'"),
    pytest.mark.filterwarnings("ignore"),
]
NAMES = {0: "cat", 1: "dog"}  # two, so that the raw output is six rows deep, as the listed one is wide


def exported(folder, head, **options):
    """A three-layer network under one of Ultralytics' heads, whose seeded scores and boxes vary."""
    layers = "backbone: [[-1, 1, Conv, [16, 3, 2]], [-1, 1, Conv, [16, 5, 4]], [-1, 1, Conv, [16, 5, 4]]]"
    (file := folder / "tiny.yaml").write_text(f"nc: 2\n{layers}\n{head}\n")
    model = yolo_peer.ultralytics().YOLO(file, task="detect")
    torch.manual_seed(0)
    with torch.no_grad():
        for weight in model.model.parameters():
            if weight.ndim > 1 and weight.requires_grad:
                weight.normal_(0, 1.7 / weight[0].numel() ** 0.5)
        for name, bias in model.model.named_parameters():
            if name.endswith(".2.bias"):
                bias.fill_(-1 if "cv3" in name else 2)
    model.model.names = NAMES
    with contextlib.chdir(folder):
        return str(
            folder / model.export(format="onnx", simplify=False, device="cpu", **{"imgsz": 160} | options)
        )


V8 = "head: [[[1, 2], 1, Detect, [nc]]]"
YOLO26 = f"end2end: True\nreg_max: 1\n{V8}"


@pytest.fixture(scope="module")
def static(tmp_path_factory):
    return exported(tmp_path_factory.mktemp("yolo"), V8)


def assert_equal_to_ultralytics(found, file, picture, **options):
    model = yolo_peer.ultralytics().YOLO(file, task="detect")
    theirs = model(np.ascontiguousarray(picture[..., ::-1]), conf=0.3, device="cpu", **options)[0].boxes
    assert len(theirs) > 3
    assert found.names == [NAMES[label] for label in theirs.cls.tolist()]
    assert found.scores == pytest.approx(theirs.conf.numpy(), abs=1e-5)
    assert found.boxes == pytest.approx(theirs.xyxy.numpy(), abs=0.01)


def scene(width, height):
    return cv2.resize(noise(12, 9), (width, height))


@pytest.mark.parametrize(
    ("head", "options"),
    [
        (V8, {"imgsz": (96, 160)}),
        (V8, {"dynamic": True}),
        (V8, {"nms": True}),
        (YOLO26, {"nms": False}),
        (YOLO26, {"nms": False, "dynamic": True, "max_det": 50}),
    ],
    ids=["v8", "v8 dynamic", "v8 with NMS", "26", "26 dynamic"],
)
def test_boxes_equal_those_of_ultralytics(tmp_path, head, options):
    file = exported(tmp_path, head, **options)
    detector = gloam.load(file)
    for picture in (scene(333, 211), scene(61, 90)):
        assert_equal_to_ultralytics(detector(picture), file, picture, imgsz=options.get("imgsz", 160))
    if options.get("dynamic"):
        picture = scene(400, 200)
        assert_equal_to_ultralytics(detector(picture, size=128), file, picture, imgsz=256)


def test_a_static_file_is_scored_in_tiles_and_refuses_what_it_fixes(static, tmp_path):
    metrics = gloam.evaluate(save_coco(tmp_path / "labels.json"), static, tile=64, classes="dog", size=160)
    assert list(metrics["by_class"]) == ["dog"]
    for options, message in [
        ({"size": 96}, "160x160 px alone"),
        ({"precision": "int8"}, "the export sets it"),
        ({"device": "cuda"}, "on the CPU"),
    ]:
        with pytest.raises(GloamError, match=message):
            gloam.load(static, **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"task": "classify"}, "is a classifier"),
        ({"task": "obb"}, "rotated boxes"),
        ({"head": "RTDETRDecoder"}, "RT-DETR"),
        ({"task": None}, "nor a detector that Ultralytics exported"),
        ({"names": "open('ran', 'w')"}, "Cannot read the classes"),
    ],
)
def test_a_file_that_is_no_detector_gets_one_error(static, tmp_path, change, message):
    model = onnx.load(static)
    metadata = {entry.key: entry.value for entry in model.metadata_props} | change
    onnx.helper.set_model_props(model, {key: value for key, value in metadata.items() if value})
    onnx.save(model, "other.onnx")
    with pytest.raises(GloamError, match=message):
        gloam.load("other.onnx")
    assert not (tmp_path / "ran").exists()


def test_a_yolo_file_needs_no_pytorch(static):
    code = "import sys, gloam, numpy; gloam.load(sys.argv[1])(numpy.zeros((9, 9)))"
    code += "; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, static], text=True, timeout=120) == "False\n"
