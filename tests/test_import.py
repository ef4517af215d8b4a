import os

import numpy as np
import pytest
import torch

import gloam
from gloam import GloamError
from gloam.weights.mmdet.config_text import parse_config
from gloam.weights.mmdet.settings import Unsupported, model_settings
from gloam.weights.mmdet.tensors import renamed
from gloam.weights.model_file import load_model
from tools import peer

CONFIG_2X = """
/home/user/configs/_base_/datasets/coco_instance.py
img_norm_cfg = dict(mean=[103.53, 116.28, 123.675], std=[1.0, 1.0, 1.0], to_rgb=False)
test_pipeline = [dict(type='MultiScaleFlipAug', img_scale=(1000, 600), transforms=[
    dict(type='Resize', keep_ratio=True), dict(type='Normalize', **img_norm_cfg)])]
data = dict(test=dict(pipeline=test_pipeline))
model = dict(type='HybridTaskCascade', rpn_head=dict(loss_bbox=dict(beta=1.0 / 9.0)))
test_cfg = dict(rpn=dict(max_num=500, nms_thr=0.6), rcnn=dict(nms=dict(type='nms', iou_thr=0.4)))
/home/user/configs/mine.py
model = dict(rpn_head=dict(anchor_generator=dict(scales=[4])))
"""


@pytest.fixture(scope="module")
def theirs():
    """The configuration and weights of a narrow HTC for two classes."""
    if not peer.is_installed():
        pytest.skip("needs MMDetection: run 'make peer'")
    settings = peer.config("r50", "ab")
    for head in settings.model.roi_head.bbox_head:
        head.fc_out_channels = 8
    from mmdet.registry import MODELS

    return settings.pretty_text, MODELS.build(settings.model).state_dict()


def imported(tmp_path, content, **options):
    torch.save(content, tmp_path / "htc.pth", **options)
    return load_model(gloam.import_mmdet(tmp_path / "htc.pth", tmp_path / "model.safetensors")).model


def test_3x_training_checkpoint_with_its_bookkeeping(tmp_path, theirs):
    from mmengine.logging import MessageHub

    hub = MessageHub("test")
    hub.update_scalar("train/loss", 1.5)
    hub.update_info("best_score", np.float64(0.4))
    meta = {"cfg": theirs[0], "dataset_meta": {"classes": ("cat", "dog")}, "seed": np.int64(3)}
    model = imported(tmp_path, {"meta": meta, "state_dict": theirs[1], "message_hub": hub.state_dict()})
    assert (model.classes, model.config.semantic_classes, model.config.bgr) == (("cat", "dog"), 183, False)
    assert model.rpn.hidden.weight.equal(theirs[1]["rpn_head.rpn_conv.weight"])


def test_2x_checkpoint_in_the_old_file_format_keeps_its_preprocessing(tmp_path, theirs):
    weights = {f"module.{name}": tensor for name, tensor in theirs[1].items()}
    content = {"meta": {"config": CONFIG_2X, "CLASSES": ("cat", "dog")}, "state_dict": weights}
    content["meta"]["hook_msgs"] = {"best_score": np.float64(0.4)}
    model = imported(tmp_path, content, _use_new_zipfile_serialization=False)
    config = model.config
    assert model.classes == ("cat", "dog")
    assert all(model.state_dict()[name].equal(tensor) for name, tensor in renamed(theirs[1]).items())
    assert (config.short_side, config.long_side, config.bgr, config.pixel_std) == (600, 1000, True, (1, 1, 1))
    assert (config.anchor_scales, config.proposals, config.detection_nms) == ((4,), 500, 0.4)


def test_wrong_number_of_class_names_is_refused(tmp_path, theirs):
    with pytest.raises(GloamError, match=r"2 classes, but 3 names.*--classes"):
        imported(tmp_path, {"meta": {"CLASSES": ["a", "b", "c"]}, "state_dict": theirs[1]})


@pytest.mark.parametrize(
    ("key", "name"),
    [
        ("backbone.layer2.0.conv2.conv_offset.weight", "DCN"),
        ("backbone.stages.0.blocks.0.norm1.weight", "Swin"),
        ("bbox_head.0.fc_cls.weight", "1.x"),
        ("neck.bfp.refine.weight", "neck.bfp.refine"),
    ],
)
def test_unsupported_weights_are_refused_by_name(tmp_path, key, name):
    with pytest.raises(GloamError, match=rf"htc\.pth.*{name}"):
        imported(tmp_path, {"state_dict": {key: torch.zeros(1)}})
    assert not (tmp_path / "model.safetensors").exists()


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("model = dict(backbone=dict(style='caffe'))", "caffe"),
        ("model = dict(test_cfg=dict(rcnn=dict(nms=dict(type='soft_nms'))))", "soft_nms"),
        ("model = dict(roi_head=dict(bbox_head=[dict(bbox_coder=dict(target_stds=[1, 1, 1, 1]))]))", "stds"),
    ],
)
def test_unsupported_settings_are_refused_by_name(text, name):
    with pytest.raises(Unsupported, match=name):
        model_settings(parse_config(text))


@pytest.mark.parametrize("zipped", [True, False])
def test_code_in_a_checkpoint_never_runs(tmp_path, zipped):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(GloamError, match="mkdir"):
        imported(tmp_path, {"meta": MakesAFolder()}, _use_new_zipfile_serialization=zipped)
    assert not (tmp_path / "ran").exists()


def test_code_in_a_configuration_never_runs(tmp_path):
    assert parse_config("import os\nx = os.mkdir('ran')\nos.mkdir('ran')") == {"x": "os.mkdir('ran')"}
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("zipped", [True, False])
def test_a_cut_short_checkpoint_is_refused(tmp_path, zipped):
    file = tmp_path / "htc.pth"
    torch.save({"state_dict": {"a": torch.ones(999)}}, file, _use_new_zipfile_serialization=zipped)
    file.write_bytes(file.read_bytes()[:-500])
    with pytest.raises(GloamError, match="cut short"):
        gloam.import_mmdet(file, tmp_path / "model")
