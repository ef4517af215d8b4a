"""The CPU's shortcuts against the plain computation."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from gloam.acceleration import int8, onednn, roi_align
from gloam.acceleration.twins import for_inference, twin
from gloam.data.formats import open_dataset
from gloam.detectors.batching import resize, stack
from gloam.media.images import read_image
from gloam.model import proposals
from gloam.model.ops.boxes import area
from gloam.weights.model_file import load_model
from tests.support import CPU, random_boxes, real_data, small_model

needs_int8 = pytest.mark.skipif(not int8.is_available(), reason="needs an x86 CPU")


@needs_int8
@pytest.mark.parametrize("inputs", [96, 49])
@pytest.mark.parametrize("after_gelu", [False, True])
def test_a_large_row_costs_the_others_no_accuracy(inputs, after_gelu):
    torch.manual_seed(0)
    weight, bias, add = torch.randn(24, inputs), torch.randn(24), torch.randn(2, 5, 24)
    features = torch.randn(2, 5, inputs) * torch.tensor([[0.5], [1], [10], [1e3], [1e5]])
    features = F.gelu(features) if after_gelu else features
    product, expected = int8.RowProduct(weight, bias), features @ weight.T
    for found in (product(features, add) - add, product(features)):
        assert ((found - bias - expected).norm(dim=2) < 0.03 * expected.norm(dim=2)).all()
    assert product(0 * features)[0, 0].equal(bias)


@needs_int8
def test_an_overflow_shows_in_its_rows_product():
    features = torch.ones(2, 96)
    features[0, 5] = torch.inf
    found = int8.RowProduct(torch.ones(8, 96), torch.zeros(8))(features)
    assert found.isfinite().any(1).tolist() == [False, True]


@needs_int8
@pytest.mark.parametrize("dimming", [1, 32])
@torch.inference_mode()
def test_int8_keeps_the_features_of_a_dark_picture_as_of_any_other(dimming):
    model = load_model("default").model.place(CPU).eval()
    fast, config = for_inference(model, "int8"), model.config.at_size(192)
    for sample in open_dataset(real_data("exdark")).split("val").samples[::200]:
        images = stack([resize(read_image(sample.path).astype("float32") / dimming, config)])
        expected = model.frozen_features(images)
        assert (fast.frozen_features(images) - expected).norm() < 0.08 * expected.norm()


@pytest.mark.parametrize("boxes", [torch.zeros(0, 4), torch.full((3, 4), 20.0)], ids=["none", "empty"])
def test_pooling_nothing_gives_zeros_and_a_gradient_of_zero(boxes):
    features = torch.randn(1, 5, 8, 8, requires_grad=True)
    pooled = roi_align.pooler([features], [8], 56)(boxes, torch.zeros(len(boxes), dtype=torch.long), 7)
    assert pooled.equal(torch.zeros(len(boxes), 5, 7, 7))
    assert not torch.autograd.grad(pooled.sum(), features)[0].any()


@pytest.mark.parametrize("overlap", [0.01, 0.2, 0.7])
def test_empty_boxes_take_no_places_among_the_proposals_that_are_tried(overlap, monkeypatch):
    generator, rpn, tried = torch.Generator().manual_seed(0), small_model(proposal_nms=overlap).rpn, []
    boxes = random_boxes(800, 99, 99, generator).view(2, 400, 4)
    logits = -torch.rand(2, 400, generator=generator).sort().values
    boxes[1, 100:], logits[1, 100:] = 0, 0  # as a small level is made up
    logits, survivors = logits.view(1, -1), proposals.survivors

    def counting(boxes, *rest):
        tried.append(int((area(boxes) > 0).sum()))
        return survivors(boxes, *rest)

    monkeypatch.setattr(proposals, "survivors", counting)
    fast, plain = (logits[one.distinct(boxes, logits, 20)].sort(descending=True) for one in (twin(rpn), rpn))
    assert fast.values[:20].equal(plain.values[:20])
    assert tried[:-1] == [80, 160, 320, 500][: len(tried) - 1]


@needs_int8
@torch.no_grad()
def test_a_convolution_that_serves_two_sizes_lays_its_weights_out_once_for_each(monkeypatch):
    layer, packed, laid_out = nn.Conv2d(32, 32, 1), onednn._packed, []
    monkeypatch.setattr(onednn, "_layout", lambda *call: str(call).encode())  # as if each size had its own
    monkeypatch.setattr(onednn, "_packed", lambda *call: laid_out.append(call[2][3]) or packed(*call))
    fast = twin(layer)
    for width in (8, 40, 8, 40, 90, 40, 8):
        features = torch.randn(1, 32, 6, width)
        torch.testing.assert_close(fast(features), layer(features), atol=1e-4, rtol=0)
    assert laid_out == [8, 40, 90, 8]
