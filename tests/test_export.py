import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import gloam
from gloam import GloamError
from gloam.detectors.batching import resize, stack
from gloam.detectors.export.resizing import Resizing
from gloam.detectors.export.runtimes import compile_openvino
from gloam.media.images import read_image
from gloam.model.backbones import BACKBONES
from gloam.model.backbones.dino import DinoShape
from gloam.support.extras import library
from gloam.training.presets import PRESETS
from gloam.weights.model_file import save_model
from tests import SHALLOW
from tests.support import noise, small_model

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def onnx_file(trained, tmp_path_factory):
    return gloam.export(trained, to="onnx", out=tmp_path_factory.mktemp("onnx") / "model.onnx", masks=True)


def exact(model):
    return gloam.load(model, device="cpu", precision="float32")


def opinionated(model):
    for name, weight in model.named_parameters():
        weight.data *= 30 if name.endswith(("logits.weight", "objectness.weight")) else 1  # or all scores tie
    return model


def assert_same(boxes, scores, labels, expected):
    """Near-ties may swap places, or fall on either side of NMS."""
    alike = (
        (np.abs(expected.boxes[:, None] - boxes).max(2) < 0.5)
        & (np.abs(expected.scores[:, None] - scores) < 0.003)
        & (expected.labels[:, None] == labels)
    )
    assert abs(len(boxes) - len(expected)) <= 0.05 * len(expected) + 1
    assert (~alike.any(1)).sum() <= 0.1 * len(expected) + (len(expected) > 1)


@pytest.mark.parametrize("seed", range(20))
def test_the_graphs_resizing_equals_opencvs(seed):
    random = np.random.default_rng(seed)
    config = replace(PRESETS["fast"].model, short_side=64, long_side=100, antialias=seed % 2 == 0)
    picture = noise(*random.integers(1, 60 if seed % 3 else 400, 2), seed)
    picture = picture * np.float32(0.37) if seed % 5 == 0 else picture
    expected = stack([resize(picture, config)])
    pixels, sizes, _ = Resizing(config)(torch.tensor(picture).float())
    assert sizes.equal(expected.sizes)
    differences = (pixels - expected.pixels).abs()
    assert differences.max() <= 1
    assert differences.mean() < 0.13


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_the_bare_graph_matches_pytorch_at_any_size_and_on_a_blank_image(onnx_file, trained, scenes, runtime):
    if runtime == "openvino":
        run = compile_openvino(library(runtime).Core().read_model(onnx_file))
    else:
        session = library(runtime).InferenceSession(onnx_file)
        run = lambda inputs: session.run(None, inputs)  # noqa: E731
    detector, scene = exact(trained), read_image(scenes / "val/scene-01.png")
    large = scene.repeat(5, 0).repeat(4, 1)
    for picture in (
        scene,
        large,
        scene.transpose(1, 0, 2),
        scene[::3, ::3],
        scene[90:95],
        np.zeros_like(scene),
    ):
        resized = resize(np.ascontiguousarray(picture), detector.finder.config)
        outputs = run({"image": np.float32(resized)})
        assert_same(outputs[0], outputs[1], outputs[2], detector(resized, score=0.001))
        # The graph rounds a few pixels otherwise than OpenCV, which can tip NMS, so PyTorch gets those too.
        original = np.ascontiguousarray(picture, np.float32)
        pixels = Resizing(detector.finder.config)(torch.from_numpy(original))[0][0].permute(1, 2, 0)
        seen = np.uint8(pixels[: resized.shape[0], : resized.shape[1]].numpy())
        assert np.abs(np.int16(seen) - resized).max() <= 1
        outputs, expected = run({"image": original}), detector(seen).resized(*picture.shape[1::-1])
        for box, score in zip(expected.boxes, expected.scores, strict=True):
            near = np.abs(outputs[0] - box).max(1) < 0.02 * max(picture.shape)
            assert (near & (np.abs(outputs[1] - score) < 0.05)).any()
    assert len(detector(scene)) > 0


def test_gloam_runs_an_export_as_it_runs_the_model(onnx_file, trained, scenes, tmp_path):
    exported = gloam.load(shutil.copy(onnx_file, tmp_path / "no suffix"))
    ours, theirs = (one(scenes / "val/scene-02.png", masks=True) for one in (exported, exact(trained)))
    assert ours.names == theirs.names != []
    assert (ours.masks != theirs.masks).mean() < 1e-3
    expected = gloam.evaluate(scenes, exact(trained))["ap"]
    assert gloam.evaluate(scenes, onnx_file)["ap"] == pytest.approx(expected, abs=0.002)
    with pytest.raises(GloamError, match="the export sets it"):
        gloam.load(onnx_file, precision="int8")
    with pytest.raises(GloamError, match="on the CPU"):
        gloam.load(onnx_file, device="cuda")
    with pytest.raises(GloamError, match="is an export"):
        gloam.train(scenes, init=onnx_file)


def test_the_file_states_its_sampling_ratio_and_classes_and_no_path(onnx_file):
    graph = onnx.load(onnx_file)
    onnx.checker.check_model(graph)
    pools = [node for node in graph.graph.node if node.op_type == "RoiAlign"]
    assert {(one.name, one.i) for node in pools for one in node.attribute} >= {("sampling_ratio", 0)}
    assert all(any(one.name == "sampling_ratio" for one in node.attribute) for node in pools)
    assert json.loads({one.key: one.value for one in graph.metadata_props}["classes"]) == [
        "ball",
        "cone",
        "crate",
    ]
    content = onnx_file.read_bytes()
    assert (str(ROOT).encode() in content, sys.prefix.encode() in content) == (False, False)


def test_the_manuals_example_runs_without_gloam(onnx_file, trained, scenes):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.DOTALL)[1]
    shutil.copy(onnx_file, "model.onnx")
    shutil.copy(scenes / "val/scene-02.png", "night.jpg")
    barred = "import sys; sys.modules.update(dict.fromkeys(['gloam', 'torch', 'cv2', 'onnx']))\n"
    library("onnxruntime")  # the child inherits its setting
    printed = subprocess.run(
        [sys.executable, "-c", barred + code], capture_output=True, text=True, check=True
    )
    assert [line.split()[0] for line in printed.stdout.splitlines()] == exact(trained)("night.jpg").names


def test_int8_keeps_the_score_and_reports_to_nobody(onnx_file, trained, scenes, monkeypatch):
    def traced_before(_, masks, metadata):
        """Tracing the same model again would take most of this test."""
        graph = onnx.load(onnx_file)
        assert (masks, graph.graph.output.pop().name) == (False, "masks")
        onnx.helper.set_model_props(graph, metadata)
        return graph

    monkeypatch.setattr("gloam.detectors.export.graph.onnx_graph", traced_before)
    folder = gloam.export(trained, to="openvino", out="small", int8=scenes)
    assert sorted(path.name for path in folder.iterdir()) == ["model.bin", "model.xml"]
    assert (folder / "model.bin").stat().st_size < 0.4 * trained.model.stat().st_size
    metrics = gloam.evaluate(scenes, folder)
    assert metrics["ap50"] > trained.metrics["ap50"] - 0.15
    assert metrics["precision"] == "int8"
    assert sys.modules["openvino_telemetry"] is None
    with pytest.raises(GloamError, match="an export needs --masks"):
        gloam.load(folder)(noise(), masks=True)
    (folder / "model.bin").write_bytes(b"cut")
    with pytest.raises(GloamError, match=r"model\.xml.*damaged.*model\.bin"):
        gloam.load(folder)


@pytest.mark.parametrize("windowed", ["always", "finely"])
def test_a_graph_that_sees_parts_matches_pytorch_at_any_size(tmp_path, monkeypatch, windowed):
    # Tracing takes its time for each block. The third is the first that could see the whole picture.
    shallow = replace(BACKBONES["dinov2-small"], shape=DinoShape(384, (1, 2, 3)))
    monkeypatch.setitem(BACKBONES, "dinov2-small", shallow)
    model = opinionated(small_model(windowed=windowed))
    torch.nn.init.normal_(model.backbone.trunk.positions)
    save_model(model, tmp_path / "model.safetensors", {})
    exported = gloam.load(gloam.export(tmp_path, to="onnx", out="net.onnx"))
    for pixels in (noise(150, 70), noise(64, 200)):
        found, expected = (one(pixels, score=0.01) for one in (exported, exact(tmp_path)))
        assert len(expected) > 5
        assert_same(found.boxes, found.scores, found.labels, expected)


def test_a_resnext_with_awkward_class_names_goes_to_a_named_xml_file(tmp_path):
    classes = ['<a & "b">', "чайка, 鳥"]
    model = opinionated(small_model(classes, backbone=SHALLOW, antialias=False, voting_iou=None))
    save_model(model, tmp_path / "model.safetensors", {})
    exported = gloam.load(gloam.export(tmp_path, to="OpenVINO", out="ir/net.xml"))
    assert sorted(path.name for path in Path("ir").iterdir()) == ["net.bin", "net.xml"]
    assert exported.classes == tuple(classes)
    found, expected = (
        one(noise(150, 70), score=0.01) for one in (exported, gloam.load(tmp_path, device="cpu"))
    )
    assert len(expected) > 5
    assert_same(found.boxes, found.scores, found.labels, expected)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"to": "tflite"}, "onnx, openvino"),
        ({"to": "onnx", "int8": "."}, "--to openvino"),
        ({"to": "onnx", "out": "taken.bin"}, "already exists"),
        ({"to": "openvino", "out": "taken.xml"}, r"taken\.bin already exists"),
        ({"to": "openvino", "out": "."}, "not empty"),
        ({"to": "openvino", "out": "model.onnx"}, "other format"),
    ],
)
def test_a_bad_request_is_refused_before_any_work(options, cause):
    Path("taken.bin").write_text("mine")
    with pytest.raises(GloamError, match=cause):
        gloam.export("no model", **{"out": "new"} | options)
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]


def test_an_absent_runtime_is_an_error_and_no_fallback(onnx_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(GloamError, match="needs onnxruntime"):
        gloam.load(onnx_file)
