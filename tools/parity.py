"""Compares gloam with MMDetection on the same seeded weights and images.

python -m tools.parity DATA [--models r50 x101] [--images 4]
"""

import argparse
import sys
import warnings
from contextlib import ExitStack
from dataclasses import dataclass, fields, replace

import numpy as np
import torch

from gloam.data.formats import open_dataset
from gloam.detectors.batching import stack
from gloam.detectors.speedups import for_training
from gloam.masks.labelling import with_masks
from gloam.media.images import read_image
from gloam.model.config import LossConfig
from gloam.model.structures import Predictions
from gloam.training.batches import collate, semantic_map
from gloam.training.examples import load_example
from gloam.training.views import View
from gloam.weights.mmdet.tensors import renamed
from tools import peer

_ALL = 10**6
_ROUNDING = 1e-5  # of a mask's probability in float32


@dataclass
class Agreement:
    detections: int  # MMDetection's
    matched: float  # share of them that gloam has within 0.5 px and 0.002 of score
    mask_error: float  # largest difference in probability, over the three stages
    pasted_error: float  # share of the pasted masks' pixels that differ
    losses: int
    loss_error: float  # largest difference
    gradient_error: float  # norm of the difference, relative to the norm

    @property
    def holds(self):
        errors = (self.mask_error, self.pasted_error, self.loss_error, self.gradient_error / 100)
        return self.detections > 0 and self.matched >= 0.95 and all(error <= 1e-4 for error in errors)


def compare(name, dataset, scale=(1333, 800), proposals=1000, detections=100, training_proposals=300):
    """Detects in every image of `dataset`, and takes the losses of the first two as one batch."""
    settings = peer.config(name, dataset.classes, scale)
    settings.model.test_cfg.rpn.max_per_img = proposals
    settings.model.test_cfg.rcnn.max_per_img = detections
    # With room for every anchor and RoI, the two random samplers cannot differ.
    training = settings.model.train_cfg
    training.rpn_proposal.max_per_img = training_proposals
    for stage in (training.rpn, *training.rcnn):
        stage.sampler.update(num=2 * _ALL, pos_fraction=0.5)
    counts = dict.fromkeys(("anchors", "positive_anchors", "rois", "positive_rois", "mask_rois"), _ALL)
    loss_config = LossConfig(proposals=training_proposals, **counts)

    theirs = peer.seeded_model(settings, dataset.samples[0].path)
    ours = peer.as_gloam(settings, theirs, dataset.classes)

    rows = [_compare_image(settings, theirs, ours, sample.path) for sample in dataset.samples]
    matched, mask_errors, pasted_errors = zip(*rows, strict=True)
    matched = np.concatenate(matched)
    training_errors = _compare_training(theirs, for_training(ours.model), dataset.samples[:2], loss_config)
    return Agreement(len(matched), matched.mean(), max(mask_errors), max(pasted_errors), *training_errors)


@torch.no_grad()
def _compare_image(settings, theirs, ours, path):
    batch = peer.test_batch(settings, theirs, path)
    levels = theirs.extract_feat(batch["inputs"])
    proposals = theirs.rpn_head.predict(levels, batch["data_samples"], rescale=False)
    stages = []  # MMDetection 3.x computes every stage's masks, but returns only the last
    with ExitStack() as hooks:
        for head in theirs.roi_head.mask_head:
            hooks.enter_context(head.conv_logits.register_forward_hook(lambda *call: stages.append(call[2])))
        expected = theirs.roi_head.predict(levels, proposals, batch["data_samples"], rescale=True)[0]
    boxes, scores, labels = expected.bboxes.numpy(), expected.scores.numpy(), expected.labels.numpy()

    found = ours(path, score=ours.model.config.least_score)
    alike = (
        (np.abs(boxes[:, None] - found.boxes).max(2) <= 0.5)
        & (np.abs(scores[:, None] - found.scores) <= 0.002)
        & (labels[:, None] == found.labels)
    )

    # The masks are compared on MMDetection's boxes.
    rois = expected.bboxes * torch.tensor(batch["data_samples"][0].scale_factor).repeat(2)
    their_masks = torch.stack(stages, 1)[torch.arange(len(rois)), :, expected.labels].sigmoid()
    features, _ = ours.finder.engine.network.find_boxes(stack([ours.finder.fit(read_image(path)).pixels]))
    given = Predictions(
        rois[None], expected.scores[None], expected.labels[None], torch.ones(1, len(rois), dtype=bool)
    )
    our_masks = ours.finder.engine.network.cascade.stage_masks(features, given)[0]

    def pasted(shift):
        grids = our_masks[:, -1].numpy() + shift
        return replace(found, boxes=boxes, scores=scores, labels=labels, mask_grids=grids).masks

    # A pixel whose probability is a half, to within rounding, may fall on either side.
    their_pixels = expected.masks.numpy()
    wrong = (pasted(-_ROUNDING) & ~their_pixels) | (their_pixels & ~pasted(_ROUNDING))
    solid = (boxes[:, 2:] > boxes[:, :2]).all(1)  # MMDetection paints a line for an empty box; gloam, nothing
    pasted_error = wrong[solid].sum() / int(their_pixels.sum())
    return alike.any(1), float((our_masks - their_masks).abs().max()), pasted_error


def _compare_training(theirs, ours, samples, loss_config):
    examples = [load_example(View(sample), read_image(sample.path), ours.config) for sample in samples]
    maps = [semantic_map(example, 1, background=len(ours.classes)) for example in examples]
    batch = peer.train_batch(theirs, examples, maps)
    expected = {
        _our_loss_name(name): sum(value) if isinstance(value, list) else value
        for name, value in theirs.train().loss(batch["inputs"], batch["data_samples"]).items()
        if "loss" in name
    }
    sum(expected.values()).sum().backward()
    losses = ours.train().losses(*collate(examples, ours), loss_config)
    sum(losses.values()).backward()
    loss_error = max(abs(losses[name].item() - expected[name].item()) for name in {*losses, *expected})

    their_gradients = renamed({name: w.grad for name, w in theirs.named_parameters() if w.requires_grad})
    our_gradients = {name: weight.grad for name, weight in ours.named_parameters() if weight.requires_grad}
    differences = [our_gradients[name] - their_gradients[name] for name in {*our_gradients, *their_gradients}]
    norm = torch.nn.utils.get_total_norm
    return len(losses), loss_error, float(norm(differences) / norm(list(their_gradients.values())))


def _our_loss_name(name):
    if name == "loss_semantic_seg":
        return "semantic"
    part = "rpn" if "rpn" in name else f"stage{int(name[1]) + 1}"
    return f"{part}.{ {'cls': 'class', 'bbox': 'box', 'mask': 'mask'}[name.rpartition('_')[2]] }"


def comparable(dataset, count, masks="auto"):
    """Images spread over the data, less crowds and maskless boxes, which MMDetection cannot train on."""
    labelled = [sample for sample in dataset.samples if sample.instances]
    masked = with_masks(
        dataset.having(labelled[:: max(1, len(labelled) // count)][:count]), masks, torch.device("cpu")
    )
    return dataset.having(
        replace(sample, instances=tuple(one for one in sample.instances if one.mask and not one.crowd))
        for sample in masked.samples
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--models", nargs="+", choices=peer.CONFIGS, default=["r50", "x101"])
    parser.add_argument("--images", type=int, default=4)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", module="mmdet")
    dataset = comparable(open_dataset(arguments.data), arguments.images)
    agreed = True
    for name in arguments.models:
        result = compare(name, dataset)
        figures = ", ".join(f"{field.name} {getattr(result, field.name):.3g}" for field in fields(result))
        print(f"{name} {'agrees' if result.holds else 'DIFFERS'}: {figures}", flush=True)
        agreed &= result.holds
    sys.exit(0 if agreed else 1)


if __name__ == "__main__":
    main()
