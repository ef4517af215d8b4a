"""The fast kernels against PyTorch's plain ones."""

import copy
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.models.resnet import Bottleneck, ResNet

import gloam
from gloam.acceleration import attention, onednn, winograd
from gloam.acceleration.replays import Replays, _Graph
from gloam.acceleration.twins import _IN_TRAINING, for_inference, for_training, twin
from gloam.detectors.batching import stack
from gloam.detectors.engine import TorchEngine
from gloam.detectors.htc import HtcFinder
from gloam.model.backbones import BACKBONES
from gloam.training.batches import collate
from tests.support import CPU, noise, small_model
from tests.test_model import EVERY_ROI, example

on_x86 = pytest.mark.skipif(not onednn.takes(torch.float32), reason="needs an x86 CPU")


@on_x86
@pytest.mark.parametrize("seed", range(12))
def test_winograd_and_its_gradients_equal_the_plain_convolution(seed, monkeypatch):
    monkeypatch.setattr(winograd, "_TILES_AT_ONCE", 12)  # so that small maps are cut into bands
    torch.manual_seed(seed)
    batch, height, width = (int(torch.randint(1, most, ())) for most in (6, 6 if seed % 3 else 40, 23))
    features = torch.randn(batch, 5, height, width, requires_grad=True)
    weight, bias = torch.randn(7, 5, 3, 3, requires_grad=True), torch.randn(7, requires_grad=True)
    slope = torch.randn(batch, 7, height, width)
    ours = winograd.convolve(features, weight, bias).relu()
    plain = F.conv2d(features, weight, bias, padding=1).relu()
    results = [(one, *torch.autograd.grad(one, (features, weight, bias), slope)) for one in (ours, plain)]
    torch.testing.assert_close(*results, atol=3e-4, rtol=1e-4)
    with torch.no_grad():
        settled = winograd.Convolution(weight, bias)(features, None, True)
    torch.testing.assert_close(settled, plain, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["resnet50", "resnext50-32x4d"])
def test_a_resnet_with_folded_norms_equals_torchvisions(name):
    torch.manual_seed(0)
    blocks, groups, width = BACKBONES[name].shape
    theirs = ResNet(Bottleneck, blocks, groups=groups, width_per_group=width, zero_init_residual=True)
    for norm in theirs.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
                values.data += 0.2 * torch.rand_like(values)
    ours = BACKBONES[name].build()
    ours.load_pretrained(theirs.state_dict())
    assert [*ours.trunk.state_dict()] == [*theirs.state_dict()][:-2]  # a stored digest depends on the order
    image = torch.randn(1, 3, 64, 96)
    expected = torch.nn.Sequential(*[*theirs.eval().children()][:-2])(image)
    for one in (ours, twin(ours), twin(ours, _IN_TRAINING, fixed=False)):
        with torch.no_grad():
            found = one(image, one.frozen_features(image))[-1]
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("operators", ["present", "missing"])
def test_twins_give_the_plain_models_detections_losses_and_gradients(operators, monkeypatch, request):
    if operators == "missing":
        monkeypatch.setattr(onednn, "_ops", object())
        onednn.takes.cache_clear()
        request.addfinalizer(onednn.takes.cache_clear)
    model = small_model(channels=64)
    images, targets = collate([example()], model)
    results, weights = [], [weight for weight in model.parameters() if weight.requires_grad]
    for trained, run in ((model, model), (for_training(model), for_inference(model))):
        losses = trained.losses(images, targets, EVERY_ROI)
        with torch.no_grad():
            found = run(images, masks=True)
        best = found.boxes[0, :5], found.scores[0, :5], found.masks[0, :5]
        results.append((losses, torch.autograd.grad(sum(losses.values()), weights), best))
    torch.testing.assert_close(*results, atol=2e-3, rtol=1e-3)
    assert not any("acceleration" in type(module).__module__ for module in model.modules())


WITHOUT_THE_FOLDER = """
import importlib.util, sys, gloam
from gloam.training.batches import Part, collate
from gloam.training.optimizer import Optimizer
from gloam.training.presets import PRESETS
from gloam.weights.model_file import load_model
from tests.test_model import EVERY_ROI, example

assert importlib.util.find_spec("gloam.acceleration") is None
print(*gloam.load(sys.argv[1], device="cpu")(example().picture, score=0).scores[:5])
model = load_model(sys.argv[1]).model
optimizer = Optimizer(model, PRESETS["fast"].recipe, EVERY_ROI)
part = Part(*collate([example()], model), 0, 1, True)
print(*(sum(optimizer.step([part], 1e-3, seed=0).values()) for _ in range(2)))
"""


def test_detection_and_training_work_with_the_folder_deleted(untrained_file):
    shutil.copytree(Path(gloam.__file__).parent, "gloam", ignore=shutil.ignore_patterns("acceleration"))
    users = [file.name for file in Path("gloam").rglob("*.py") if "gloam.acceleration" in file.read_text()]
    assert users == ["speedups.py"]
    Path("tests").symlink_to(Path(__file__).parent)
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_THE_FOLDER, untrained_file], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    scores, (before, after) = ([*map(float, line.split())] for line in done.stdout.splitlines())
    accelerated = gloam.load(untrained_file, device="cpu", precision="float32")
    assert scores == pytest.approx(accelerated(example().picture, score=0).scores[:5], abs=1e-4)
    assert after < before


def test_changes_to_the_lent_model_take_effect_and_the_fast_path_returns():
    engine, picture, seen = TorchEngine(small_model(), precision="float32"), noise(), []
    detector = gloam.Detector(HtcFinder(engine))
    model = detector.model
    stage, block = model.cascade.box_stages[2], model.backbone.trunk.blocks[11]
    changes = [
        lambda: stage.fc2.weight.mul_(3),
        lambda: stage.fc1.weight.data[3].add_(0.1),
        lambda: stage.logits.bias.data[0].add_(1),
        lambda: setattr(stage, "logits", nn.Linear(16, 3)),
        lambda: setattr(model.rpn, "nms", 0.1),
        lambda: seen.append(block.fc1.register_forward_hook(lambda *call: -9 * call[2])),
        lambda: seen.pop().remove(),
    ]
    scores = detector(picture, score=0).scores
    for change in changes:
        with torch.no_grad():
            change()
            expected = copy.deepcopy(model)(stack([detector.finder.fit(picture).pixels]), least_score=0)
        before, scores = scores, detector(picture, score=0).scores
        assert scores[:9] == pytest.approx(expected.scores[0, :9], abs=1e-5)
        assert not np.array_equal(scores, before)
        assert (engine.network is model) == bool(seen)
    network = engine.network
    detector(picture)
    assert engine.network is network
    assert pickle.loads(pickle.dumps(detector))(picture, score=0).scores.tolist() == scores.tolist()


@pytest.mark.parametrize("layer", ["pyramid.outputs.0", "cascade.box_stages.0.fc1"])
def test_scores_that_overflow_float16_are_redone_in_float32(layer):
    model, pictures = small_model(), [noise(96, 64)]
    model.get_submodule(layer).weight.data *= 2e5
    engine = TorchEngine(model, precision="float16")  # as on a GPU
    with torch.no_grad():
        assert engine.network(stack(pictures)).scores.isnan().any()
        expected = model(stack(pictures), least_score=0)
    found = engine.predict(pictures, 0, masks=False)
    assert found.valid.any()
    assert found.scores.equal(expected.scores)


@torch.no_grad()
def test_weights_survive_being_laid_out_for_other_sizes():
    torch.manual_seed(0)
    for layer in (
        nn.Conv2d(192, 192, 3, 1, 1),
        nn.Conv2d(1024, 256, 1),
        nn.Conv2d(256, 256, 3, 1, 1, groups=16),
    ):
        fast = twin(layer)
        for height, width in [(60, 80), (30, 40), (8, 10), (50, 76), (1, 1), (60, 80)]:
            features = torch.randn(1, layer.in_channels, height, width)
            torch.testing.assert_close(fast(features), layer(features), atol=1e-4, rtol=0)


@on_x86
@pytest.mark.parametrize("tokens", [1, 7, 50])
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-4), (torch.bfloat16, 0.05)])
@torch.no_grad()
def test_attention_equals_pytorchs(tokens, dtype, error, monkeypatch):
    monkeypatch.setitem(attention._SLOW_IN, dtype, True)
    monkeypatch.setattr(attention, "_SCORES_AT_ONCE", 400)  # so that the longest is cut into rows
    torch.manual_seed(tokens)
    parts = torch.randn(2, tokens, 3, 4, 16).to(dtype).unbind(2)
    expected = F.scaled_dot_product_attention(*(part.transpose(1, 2) for part in parts)).transpose(1, 2)
    torch.testing.assert_close(attention.attend(*parts), expected, atol=error, rtol=0)


@torch.inference_mode()
def test_replays_record_late_and_answer_for_each_new_picture(monkeypatch):
    """A stand-in for a CUDA graph, which likewise sees only the tensors that it was recorded with."""
    model, recorded = small_model(), []

    def record(self, network, images):
        found = network(images)
        recorded.append(images.pixels.shape[3])

        def replay():
            for kept, new in zip(found[:4], network(images), strict=False):
                kept.copy_(new)

        return _Graph(replay, images, found)

    monkeypatch.setattr(Replays, "_record", record)
    replays = Replays(CPU)
    for seed, width in enumerate([90, 80, 64, 70, 95, 64]):
        picture = noise(width, 64, seed)
        found = replays.run(lambda images: model(images, least_score=0), "boxes", stack([picture]))
        assert found.boxes.equal(model(stack([picture]), least_score=0).boxes)
        assert recorded == [96] * (seed >= 3)


@torch.inference_mode()
def test_a_failed_recording_ends_all_replaying_but_no_answer(monkeypatch, notes):
    model, replayed = small_model(), []

    def record(self, network, images):
        if images.pixels.shape[3] == 96:
            raise RuntimeError("CUDA out of memory\nand some advice")
        return _Graph(lambda: replayed.append(images), images, network(images))

    monkeypatch.setattr(Replays, "_record", record)
    replays = Replays(CPU)
    for seed, width in enumerate(3 * [64] + 4 * [96] + 4 * [64]):
        images = stack([noise(width, 64, seed)])
        found = replays.run(lambda images: model(images, least_score=0), "boxes", images)
        assert found.boxes.equal(model(images, least_score=0).boxes)
    assert len(replayed) == 1
    assert notes.messages == ["Running without CUDA graphs, which is slower: CUDA out of memory"]


@torch.inference_mode()
def test_a_threshold_applied_afterwards_gives_the_same_detections():
    model, images = small_model(), stack([noise()])
    everything = model(images, least_score=0)
    score = float(np.median(everything.scores[everything.valid]))
    late, early = everything.above(score), model(images, least_score=score)
    assert 0 < late.valid.sum() < everything.valid.sum()
    assert late.boxes[late.valid].equal(early.boxes[early.valid])
