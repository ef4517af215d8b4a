"""MMDetection's tensors under gloam's names, and the architecture that they imply."""

import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from gloam.model.backbones import BACKBONES
from gloam.model.box_stage import BINS
from gloam.weights.mmdet.settings import Unsupported

_RENAMES = {
    r"backbone\.((?:conv1|bn1|layer\d\.\d+\.(?:conv\d|bn\d|downsample\.[01])))": r"backbone.trunk.\1",
    r"neck\.lateral_convs\.(\d)\.conv": r"pyramid.laterals.\1",
    r"neck\.fpn_convs\.(\d)\.conv": r"pyramid.outputs.\1",
    r"rpn_head\.rpn_conv": "rpn.hidden",
    r"rpn_head\.rpn_cls": "rpn.objectness",
    r"rpn_head\.rpn_reg": "rpn.deltas",
    r"roi_head\.bbox_head\.(\d)\.shared_fcs\.0": r"cascade.box_stages.\1.fc1",
    r"roi_head\.bbox_head\.(\d)\.shared_fcs\.1": r"cascade.box_stages.\1.fc2",
    r"roi_head\.bbox_head\.(\d)\.fc_cls": r"cascade.box_stages.\1.logits",
    r"roi_head\.bbox_head\.(\d)\.fc_reg": r"cascade.box_stages.\1.deltas",
    r"roi_head\.mask_head\.(\d)\.convs\.(\d+)\.conv": r"cascade.mask_stages.\1.convs.\2",
    r"roi_head\.mask_head\.(\d)\.conv_res\.conv": r"cascade.mask_stages.\1.inflow",
    r"roi_head\.mask_head\.(\d)\.upsample": r"cascade.mask_stages.\1.upsample",
    r"roi_head\.mask_head\.(\d)\.conv_logits": r"cascade.mask_stages.\1.logits",
    r"roi_head\.semantic_head\.lateral_convs\.(\d)\.conv": r"semantic.laterals.\1",
    r"roi_head\.semantic_head\.convs\.(\d+)\.conv": r"semantic.convs.\1",
    r"roi_head\.semantic_head\.conv_embedding\.conv": "semantic.embedding",
    r"roi_head\.semantic_head\.conv_logits": "semantic.logits",
}

_KNOWN_VARIANTS = {
    r"conv_offset": "deformable convolutions (DCN)",
    r"\.gn\d?\.": "group normalisation (GN)",
    r"rfp_|weight_diff|\.switch\.": "DetectoRS (RFP or SAC)",
    r"context_block": "GCNet's context blocks",
    r"glbctx_head|feat_relay_head": "SCNet",
    r"^backbone\.stages\.": "a Swin or ConvNeXt backbone",
    r"^backbone\.stage\d": "an HRNet backbone",
    r"^backbone\.stem\.": "a deep-stem backbone (ResNetV1d, Res2Net or ResNeSt)",
    r"^bbox_head\.\d\.": "the layout of MMDetection 1.x",
    r"^bbox_head\.": "a single-stage detector",
    r"^roi_head\.bbox_head\.fc_": "one box stage (Faster or Mask R-CNN)",
}


def renamed(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    for pattern, variant in _KNOWN_VARIANTS.items():
        if any(re.search(pattern, name) for name in weights):
            raise Unsupported(variant)
    result = {}
    for name, tensor in weights.items():
        layer, _, kind = name.rpartition(".")
        new = next(
            (found.expand(to) for old, to in _RENAMES.items() if (found := re.fullmatch(old, layer))), None
        )
        if new is None:
            raise Unsupported(f"a layer that HTC does not have, {layer or name}")
        if new.endswith("fc1") and kind == "weight" and tensor.shape[-1] % BINS**2 == 0:
            tensor = tensor.unflatten(1, (-1, BINS**2)).mT.flatten(1)  # gloam's RoIs are channels-last
        result[f"{new}.{kind}"] = tensor
    return result


def architecture(weights: Mapping[str, Tensor]) -> tuple[dict[str, Any], int]:
    """Fields of ModelConfig, and the number of classes, from renamed weights."""

    def outputs(layer: str) -> int:
        if f"{layer}.weight" not in weights:
            raise Unsupported(f"no tensor for gloam's layer {layer}")
        return len(weights[f"{layer}.weight"])

    def count(pattern: str) -> int:
        return sum(re.fullmatch(rf"{pattern}\.weight", name) is not None for name in weights)

    width = outputs("backbone.trunk.layer1.0.conv2")
    groups = width // weights["backbone.trunk.layer1.0.conv2.weight"].shape[1]
    blocks = tuple(count(rf"backbone\.trunk\.layer{layer}\.\d+\.conv3") for layer in range(1, 5))
    shape = (blocks, groups, width // groups)
    backbone = next((name for name, record in BACKBONES.items() if record.shape == shape), None)
    if backbone is None:
        raise Unsupported(f"a backbone of {blocks} bottleneck blocks in {groups} groups of {width // groups}")
    if (stages := count(r"cascade\.box_stages\.\d\.logits")) != 3:
        raise Unsupported(f"{stages} box stages")
    if outputs("cascade.box_stages.0.deltas") != 4:
        raise Unsupported("a box regressor for each class (reg_class_agnostic=False)")

    mask_convs = count(r"cascade\.mask_stages\.0\.convs\.\d+")
    fields = {
        "backbone": backbone,
        "channels": outputs("pyramid.outputs.0"),
        "box_channels": outputs("cascade.box_stages.0.fc1"),
        "mask_heads": mask_convs > 0,
        "semantic_branch": "semantic.logits.weight" in weights,
    }
    if fields["mask_heads"]:
        if not count(r"cascade\.mask_stages\.\d\.inflow"):
            raise Unsupported("mask heads without information flow (Cascade Mask R-CNN)")
        fields |= {"mask_convs": mask_convs, "mask_channels": outputs("cascade.mask_stages.0.convs.0")}
    if fields["semantic_branch"]:
        fields |= {
            "semantic_convs": count(r"semantic\.convs\.\d+"),
            "semantic_classes": outputs("semantic.logits"),
        }
    return fields, outputs("cascade.box_stages.0.logits") - 1
