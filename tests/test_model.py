from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from gloam.detectors.batching import stack
from gloam.detectors.speedups import for_inference, for_training
from gloam.model.backbones import BACKBONES
from gloam.model.backbones.vit import VisionTransformer, from_published
from gloam.model.ops.shapes import fixed_shapes
from gloam.model.structures import Candidates, to_device
from gloam.support.devices import precision
from gloam.support.hub import checked_weights, pretrained_file
from gloam.training.batches import collate
from gloam.training.examples import Example, Mask
from gloam.training.presets import PRESETS
from gloam.weights.model_file import blank_model
from tests.support import CPU, noise, small_model

EVERY_ROI = replace(
    PRESETS["fast"].loss,
    proposals=20,
    anchors=9999,
    positive_anchors=9999,
    rois=99,
    positive_rois=99,
    mask_rois=30,
)
NO_BOXES = np.zeros((0, 4), np.float32)


def example(boxes=((8, 8, 40, 48), (44, 20, 76, 50)), masked=True, width=80):
    masks = [np.zeros((60, width), np.uint8) if masked else None for _ in boxes]
    for mask, (x1, y1, x2, y2) in zip(masks, boxes, strict=True):
        if masked:
            mask[y1 + 4 : y2, x1 : x2 - 4] = 1
    labels = [number % 2 for number in range(len(boxes))]
    return Example(
        noise(width, 60),
        np.float32(boxes).reshape(-1, 4),
        labels,
        [Mask(one) if masked else None for one in masks],
        NO_BOXES,
    )


def gradients_after_step(model, examples):
    losses = model.losses(*collate(examples, model), EVERY_ROI)
    sum(losses.values()).backward()
    gradients = {name: weight.grad for name, weight in model.named_parameters() if weight.requires_grad}
    assert all(loss.isfinite() for loss in losses.values())
    assert [
        name for name, gradient in gradients.items() if gradient is None or not gradient.isfinite().all()
    ] == []
    return losses, gradients


@pytest.mark.parametrize(
    ("preset", "changes", "parameters"),
    [
        ("paper-r50", {"semantic_classes": 183}, 79_996_765),
        ("paper-r50", {"semantic_branch": False}, 77_194_662),
        ("paper", {"semantic_classes": 183}, 137_895_005),
    ],
)
def test_parameter_counts_equal_the_published_model(preset, changes, parameters):
    model = blank_model(replace(PRESETS[preset].model, **changes), list("abcdefghijkl"))
    assert sum(weight.numel() for weight in model.parameters()) == parameters


@pytest.mark.parametrize("preset", PRESETS)
def test_accelerators_path_never_reads_a_tensors_values(preset):
    """A meta tensor has no values, so any host sync or data-dependent shape raises."""
    meta = torch.device("meta")
    model = blank_model(PRESETS[preset].model, ["a", "b"]).place(meta)
    images, targets = (to_device(part, meta) for part in collate([example(), example(())], model))
    assert len(for_training(model).losses(images, targets, PRESETS[preset].loss)) == 12
    assert for_inference(model)(images, masks=True).masks.shape == (2, 100, 28, 28)


def test_fixed_shapes_give_the_same_predictions_and_losses():
    model = for_training(small_model())
    images, targets = collate([example(), example([(5, 5, 30, 30)], width=50)], model)
    with torch.no_grad():
        compact, compact_losses = model(images, masks=True), model.losses(images, targets, EVERY_ROI)
        with fixed_shapes():
            fixed, fixed_losses = model(images, masks=True), model.losses(images, targets, EVERY_ROI)
    torch.testing.assert_close(fixed_losses, compact_losses)
    assert compact.valid.any()
    assert fixed.valid.equal(compact.valid)
    for ours, theirs in zip(fixed, compact, strict=True):
        torch.testing.assert_close(ours[fixed.valid], theirs[compact.valid], atol=1e-4, rtol=0)


@pytest.mark.parametrize("mask_heads", [True, False])
@pytest.mark.parametrize("semantic_branch", [True, False])
def test_every_trained_weight_gets_a_gradient(mask_heads, semantic_branch):
    model = small_model(mask_heads=mask_heads, semantic_branch=semantic_branch)
    losses, gradients = gradients_after_step(model, [example()])
    assert [name for name, gradient in gradients.items() if not gradient.any()] == []
    assert ("stage3.mask" in losses, "semantic" in losses) == (mask_heads, semantic_branch)


def test_the_cascade_refines_without_mask_heads():
    model = small_model(mask_heads=False, semantic_branch=False)
    losses = model.losses(*collate([example()], model), EVERY_ROI)
    model.cascade.box_stages[0].deltas.bias.data += 3
    moved = model.losses(*collate([example()], model), EVERY_ROI)
    assert moved["stage1.class"].item() == pytest.approx(losses["stage1.class"].item())
    assert moved["stage2.class"].item() != pytest.approx(losses["stage2.class"].item())


def test_background_images_alone_take_a_step():
    losses, _ = gradients_after_step(small_model(), [example(()), example(())])
    assert losses["stage1.box"] == losses["stage1.mask"] == 0 < losses["stage1.class"]


def test_a_box_without_a_mask_still_trains():
    losses, _ = gradients_after_step(small_model(), [example(masked=False)])
    assert losses["stage1.mask"] == 0 < losses["rpn.box"]


@pytest.mark.parametrize("boxes", [(), ((8, 8, 40, 48),)])
def test_no_proposals_at_all(monkeypatch, boxes):
    model = small_model()
    nothing = Candidates(torch.zeros(1, 5, 4), torch.zeros(1, 5, dtype=bool))
    monkeypatch.setattr(model.rpn, "propose", lambda *_: nothing)
    gradients_after_step(model, [example(boxes)])
    assert not model(collate([example()], model)[0], masks=True).valid.any()


@pytest.mark.parametrize("backbone", ["dinov2-small", "resnet50"])
def test_dark_12_bit_levels_pass_the_first_convolutions_whole_in_reduced_precision(backbone):
    model = small_model(backbone=backbone)
    dark = np.arange(128, dtype=np.float32) * 255 / 4095  # a level for each row; bfloat16 has about 16 there
    images = stack([np.broadcast_to(dark[:, None, None], (128, 32, 3))])
    seen = []
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d) and layer.in_channels == 3:
            layer.register_forward_hook(lambda _, inputs, output: seen.append((inputs[0], output)))

    def first_layers(network, dtype):
        seen.clear()
        with torch.no_grad(), precision(CPU, dtype):
            network._levels(images)
        return [*seen]

    exact = first_layers(model, torch.float32)
    assert len(exact[-1][0][0, 0].unique()) == 128
    for network, dtype in (
        (for_training(model), torch.bfloat16),
        (for_inference(model, "bfloat16"), torch.float32),
    ):
        torch.testing.assert_close(first_layers(network, dtype), exact, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("windowed", "count", "spare"), [("always", 2, 0), ("finely", 4, 2)])
def test_a_transformer_that_is_windowed_throughout_sees_each_part_as_a_picture(windowed, count, spare):
    torch.manual_seed(0)
    whole, parted = VisionTransformer(64, (3, 12)), VisionTransformer(64, (3, 12), windowed)
    nn.init.normal_(whole.positions)
    parted.load_state_dict(whole.state_dict())
    images = torch.randn(2, 3, 8 * 14, 6 * 14)
    bands = nn.functional.pad(images, (0, spare * 14)).chunk(count, 2)
    expected = torch.cat([torch.cat([whole(part) for part in band.chunk(count, 3)], 3) for band in bands], 2)
    torch.testing.assert_close(parted(images), expected[..., :6], atol=1e-4, rtol=0)


def test_dinov2_equals_transformers():
    from transformers import Dinov2Model

    published = BACKBONES["dinov2-small"].weights
    weights, _ = checked_weights(published)
    settings = pretrained_file(published.repository, "config.json", published.commit)
    theirs = Dinov2Model.from_pretrained(settings.parent).eval()
    ours = VisionTransformer(384, taps=(5, 12))
    ours.load_state_dict(from_published(load_file(weights), 12))
    images = torch.randn(1, 3, 70, 98, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        hidden = theirs(images, output_hidden_states=True)
        expected = torch.cat([theirs.layernorm(hidden.hidden_states[5]), hidden.last_hidden_state], 2)
        torch.testing.assert_close(ours(images).flatten(2).mT, expected[:, 1:], atol=2e-3, rtol=0)
