"""What a checkpoint's configuration says that its weights cannot: preprocessing and thresholds."""

from typing import Any

from gloam.model.config import STAGE_STDS
from gloam.weights.mmdet.config_text import dictionaries, lookup


class Unsupported(Exception):
    """Its message names the variant."""


# Choices that change the result but leave no trace in the weights, with the values that gloam implements.
_REQUIRED: dict[str, list[Any]] = {
    "type": ["HybridTaskCascade", "CascadeRCNN"],
    "backbone.type": ["ResNet", "ResNeXt"],
    "backbone.style": ["pytorch"],
    "backbone.strides": [[1, 2, 2, 2]],
    "backbone.dilations": [[1, 1, 1, 1]],
    "neck.type": ["FPN"],
    "neck.num_outs": [5],
    "neck.act_cfg": [None],
    "neck.upsample_cfg.mode": ["nearest"],
    "rpn_head.type": ["RPNHead"],
    "rpn_head.anchor_generator.type": ["AnchorGenerator"],
    "rpn_head.anchor_generator.strides": [[4, 8, 16, 32, 64]],
    "rpn_head.anchor_generator.center_offset": [0],
    "rpn_head.anchor_generator.base_sizes": [None],
    "rpn_head.anchor_generator.octave_base_scale": [None],
    "rpn_head.anchor_generator.scale_major": [True],
    "rpn_head.bbox_coder.type": ["DeltaXYWHBBoxCoder"],
    "rpn_head.bbox_coder.target_stds": [[1, 1, 1, 1]],
    "roi_head.type": ["HybridTaskCascadeRoIHead", "CascadeRoIHead"],
    "roi_head.mask_info_flow": [True],
    "roi_head.semantic_fusion": [["bbox", "mask"], ["mask", "bbox"]],
    "roi_head.semantic_head.fusion_level": [1],
    "roi_head.semantic_roi_extractor.featmap_strides": [[8]],
    "roi_head.semantic_roi_extractor.roi_layer.output_size": [14],
    "roi_head.mask_roi_extractor.roi_layer.output_size": [14],
    "roi_head.bbox_head.bbox_coder.type": ["DeltaXYWHBBoxCoder"],
    "roi_head.bbox_head.bbox_coder.target_means": [[0, 0, 0, 0]],
    "roi_head.bbox_head.bbox_coder.clip_border": [True],
    "roi_head.bbox_head.loss_cls.use_sigmoid": [False],
    "roi_head.bbox_head.cls_predictor_cfg.type": ["Linear"],
    "roi_head.mask_head.predictor_cfg.type": ["Conv"],
    **{
        f"roi_head.{part}_roi_extractor.{key}": allowed
        for part in ("bbox", "mask", "semantic")
        for key, allowed in (
            ("type", ["SingleRoIExtractor"]),
            ("roi_layer.type", ["RoIAlign"]),
            ("roi_layer.sampling_ratio", [0]),
            ("roi_layer.aligned", [True]),
            ("roi_layer.pool_mode", ["avg"]),
        )
    },
    "test_cfg.rpn.min_bbox_size": [0],
    "test_cfg.rcnn.nms.type": ["nms"],
    "test_cfg.rcnn.nms.class_agnostic": [False],
    "test_cfg.rcnn.mask_thr_binary": [0.5],
}

# ModelConfig's field -> where 3.x and the various 2.x releases keep it
_CARRIED = {
    "anchor_scales": ["rpn_head.anchor_generator.scales"],
    "anchor_ratios": ["rpn_head.anchor_generator.ratios"],
    "finest_roi": ["roi_head.bbox_roi_extractor.finest_scale"],
    "proposals_per_level": ["test_cfg.rpn.nms_pre"],
    "proposals": ["test_cfg.rpn.max_per_img", "test_cfg.rpn.max_num"],
    "proposal_nms": ["test_cfg.rpn.nms.iou_threshold", "test_cfg.rpn.nms_thr"],
    "least_score": ["test_cfg.rcnn.score_thr"],
    "detection_nms": ["test_cfg.rcnn.nms.iou_threshold", "test_cfg.rcnn.nms.iou_thr"],
    "most_detections": ["test_cfg.rcnn.max_per_img"],
}


def model_settings(config: dict[str, Any]) -> dict[str, Any]:
    """The fields of ModelConfig that a parsed configuration states."""
    model = {"test_cfg": config.get("test_cfg")} | config.get("model", {})
    for path, allowed in _REQUIRED.items():
        for value in lookup(model, path):
            if (value.removeprefix("mmdet.") if isinstance(value, str) else value) not in allowed:
                raise Unsupported(f"model.{path} = {value!r}")
    stds = lookup(model, "roi_head.bbox_head.bbox_coder.target_stds")
    if stds and tuple(map(tuple, stds)) != STAGE_STDS:
        raise Unsupported(f"box stages with target_stds {stds}")

    found = {
        field: [value for path in paths for value in lookup(model, path)] for field, paths in _CARRIED.items()
    }
    return {field: values[0] for field, values in found.items() if values} | _preprocessing(config, model)


def _preprocessing(config: dict[str, Any], model: dict[str, Any]) -> dict[str, Any]:
    places = ("test_dataloader.dataset.pipeline", "data.test.pipeline", "test_pipeline")
    steps = list(dictionaries(next((found for place in places if (found := lookup(config, place))), [])))
    settings: dict[str, Any] = {}
    for step in steps:
        if scale := step.get("scale") or step.get("img_scale"):
            if isinstance(scale[0], list) and len(scale) > 1:
                raise Unsupported("testing at several scales")
            sides = scale[0] if isinstance(scale[0], list) else scale
            settings |= {"short_side": min(sides), "long_side": max(sides)}
        if step.get("keep_ratio") is False:
            raise Unsupported("resizing with keep_ratio=False")

    # 3.x normalises in the model and leaves OpenCV's BGR by default; 2.x does it in the pipeline, to RGB.
    if normalise := model.get("data_preprocessor"):
        to_rgb = normalise.get("bgr_to_rgb") or normalise.get("rgb_to_bgr")
    elif normalise := next(
        (step for step in steps if step.get("type") == "Normalize"), config.get("img_norm_cfg")
    ):
        to_rgb = normalise.get("to_rgb", True)
    else:
        return settings
    mean, std = normalise.get("mean") or (0, 0, 0), normalise.get("std") or (1, 1, 1)
    return settings | {"pixel_mean": mean, "pixel_std": std, "bgr": not to_rgb}
