"""The fast kernels against PyTorch's plain ones."""

import copy
import pickle
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torchvision.models.resnet import Bottleneck, ResNet

from gloam.acceleration.replays import Replays, _Graph
from gloam.detectors.batching import stack
from gloam.model.backbones.resnet import VARIANTS, ResNetBackbone
from gloam.model.convolution import Conv
from gloam.model.layers import Linear, attend
from gloam.model.ops import fused, winograd
from tests.support import CPU, noise, small_model


@pytest.mark.skipif(not fused.suits(torch.ones(1)), reason="needs an x86 CPU")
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
    blocks, groups, width, _ = VARIANTS[name]
    theirs = ResNet(Bottleneck, blocks, groups=groups, width_per_group=width, zero_init_residual=True)
    for norm in theirs.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
                values.data += 0.2 * torch.rand_like(values)
    ours = ResNetBackbone(name).eval()
    ours.load_pretrained(theirs.state_dict())
    assert [*ours.trunk.state_dict()] == [*theirs.state_dict()][:-2]  # a stored digest depends on the order
    image = torch.randn(1, 3, 64, 96)
    expected = torch.nn.Sequential(*[*theirs.eval().children()][:-2])(image)
    for mode in (torch.no_grad, torch.enable_grad):
        with mode():
            torch.testing.assert_close(
                ours(image, ours.frozen_features(image))[-1], expected, atol=1e-4, rtol=1e-4
            )


@pytest.mark.parametrize("make", [lambda: Conv(64, 64, 1), lambda: Conv(64, 64, 3), lambda: Linear(64, 64)])
@torch.no_grad()
def test_laid_out_weights_follow_every_change_and_go_with_their_layer(make):
    layer, features = make().eval(), torch.randn(1, 64, 5, 64)
    plain = torch.nn.Conv2d if isinstance(layer, Conv) else torch.nn.Linear
    changes = [
        lambda one: one.weight.mul_(2),
        lambda one: one.load_state_dict(make().state_dict(), assign=True),
        lambda one: (one.train()(features), one.bias.data.add_(1), one.eval()),
        lambda one: (one.train()(features), one.weight.data.add_(0.01), one.eval()),
    ]
    for change in changes:
        layer(features)
        change(layer)
        expected = plain.forward(layer, features)
        for one in (layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
            torch.testing.assert_close(one(features), expected, atol=1e-4, rtol=0)
    reference = weakref.ref(layer)
    del layer
    assert reference() is None


@torch.no_grad()
def test_weights_survive_being_laid_out_for_other_sizes():
    torch.manual_seed(0)
    for layer in (Conv(192, 192, 3), Conv(1024, 256, 1), Conv(256, 256, 3, groups=16)):
        for height, width in [(60, 80), (30, 40), (8, 10), (50, 76), (1, 1), (60, 80)]:
            features = torch.randn(1, layer.in_channels, height, width)
            expected = torch.nn.Conv2d.forward(layer, features)
            torch.testing.assert_close(layer.eval()(features), expected, atol=1e-4, rtol=0)


@pytest.mark.skipif(not fused.suits(torch.ones(1)), reason="needs an x86 CPU")
@pytest.mark.parametrize("tokens", [1, 7, 50])
@torch.no_grad()
def test_attention_equals_pytorchs(tokens, monkeypatch):
    monkeypatch.setattr(fused, "ATTENDS_FASTER", True)
    monkeypatch.setattr(fused, "_SCORES_AT_ONCE", 400)  # so that the longest is cut into rows
    torch.manual_seed(tokens)
    parts = (3 * torch.randn(2, tokens, 3, 4, 16)).unbind(2)
    expected = F.scaled_dot_product_attention(*(part.transpose(1, 2) for part in parts)).transpose(1, 2)
    torch.testing.assert_close(attend(*parts), expected, atol=1e-4, rtol=0)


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
