"""The pass: a twin of a plain model, which shares its weights and runs faster. The model stays as it was."""

import copy
from collections.abc import Mapping

import torch
from torch import nn

from gloam.acceleration import arithmetic, blocks, layers, proposals, roi_align
from gloam.model.backbones import resnet, vit
from gloam.model.htc import HTC
from gloam.model.proposals import ProposalNetwork

type _StandIns = Mapping[type[nn.Module], type[layers.StandIn]]

_IN_TRAINING: _StandIns = {nn.Conv2d: layers.Conv, resnet.Bottleneck: blocks.Bottleneck}
_IN_INFERENCE: _StandIns = {
    **_IN_TRAINING,
    nn.Linear: layers.Linear,
    nn.ConvTranspose2d: layers.Upsampling,
    vit.Block: blocks.Block,
    ProposalNetwork: proposals.ProposalNetwork,
}
# These stay in float32: they give a score or a box.
_EXACT = {"objectness", "logits", "deltas"}


def for_training(model: HTC) -> HTC:
    """Its gradients reach the model's own weights, and it follows their changes."""
    return _pooling(twin(model, _IN_TRAINING, torch.float32, fixed=False))


def for_inference(model: HTC, precision: str = "float32") -> HTC:
    """Each layer reads its weights once, when it first runs."""
    if precision != "int8":
        return _pooling(twin(model, _IN_INFERENCE, getattr(torch, precision))).eval()
    if arithmetic.bfloat16_pays():
        double = twin(model, {**_IN_INFERENCE, vit.Block: blocks.Int8Block}, torch.bfloat16)
    else:
        double = twin(model, {**_IN_INFERENCE, vit.Block: blocks.WholeInt8Block})
    if isinstance(trunk := double.backbone.trunk, vit.VisionTransformer):
        # In the first block, a dark picture is a faint signal beside the positions, and 256 levels lose it.
        trunk.blocks[0].__class__ = blocks.Block
    if not (model.backbone.record.transformer and arithmetic.bfloat16_pays()):
        for stage in double.cascade.box_stages:
            stage.fc1.__class__ = layers.Int8Linear
    return _pooling(double).eval()


def twin[Module: nn.Module](
    module: Module,
    stand_ins: _StandIns = _IN_INFERENCE,
    dtype: torch.dtype = torch.float32,
    fixed: bool = True,
) -> Module:
    double = copy.copy(module)
    double._modules = {
        name: None
        if child is None
        else twin(child, stand_ins, torch.float32 if name in _EXACT else dtype, fixed)
        for name, child in module._modules.items()
    }
    if stand_in := stand_ins.get(type(module)):
        double.__class__ = stand_in  # type: ignore[assignment]
        stand_in.prepare(double, dtype, fixed)  # type: ignore[arg-type]
    return double


def _pooling(model: HTC) -> HTC:
    model.pooler = roi_align.pooler
    return model
