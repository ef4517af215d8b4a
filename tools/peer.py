"""MMDetection's HTC with seeded weights, as the reference that gloam is compared with."""

import importlib
import importlib.machinery
import sys
import tempfile
import warnings
from functools import cache
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import torch
import torchvision

import gloam

FOLDER = Path(__file__).parents[1] / ".peer"
CONFIGS = {
    "r50": "htc_r50_fpn_1x_coco.py",
    "r50-no-semantic": "htc-without-semantic_r50_fpn_1x_coco.py",
    "x101": "htc_x101-64x4d_fpn_16xb1-20e_coco.py",
}


def is_installed():
    return (FOLDER / "mmdet").is_dir()


@cache
def activate():
    """Makes mmdet importable. mmcv-lite has no compiled operators, so torchvision stands in for two."""
    if not is_installed():
        sys.exit("MMDetection is not installed. Run 'make peer'.")
    sys.path.append(str(FOLDER))
    operators = MagicMock(__spec__=importlib.machinery.ModuleSpec("mmcv._ext", None))
    operators.nms = lambda boxes, scores, iou_threshold, offset: torchvision.ops.nms(
        boxes.float(), scores.float(), iou_threshold
    )
    sys.modules["mmcv._ext"] = operators

    def roi_align(features, rois, size, scale, samples, mode, aligned):
        return torchvision.ops.roi_align(features, rois, size, scale, samples, aligned)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        importlib.import_module("mmcv.ops")
        sys.modules["mmcv.ops.roi_align"].roi_align = roi_align
        importlib.import_module("mmdet.utils").register_all_modules()


def config(name, classes, scale=(1333, 800)):
    activate()
    from mmengine import Config

    settings = Config.fromfile(FOLDER / "mmdet/.mim/configs/htc" / CONFIGS[name])
    settings.model.backbone.init_cfg = None
    for head in (*settings.model.roi_head.bbox_head, *settings.model.roi_head.mask_head):
        head.num_classes = len(classes)
    for pipeline in (settings.test_pipeline, settings.test_dataloader.dataset.pipeline):
        pipeline[:] = [step for step in pipeline if step["type"] != "LoadAnnotations"]
        next(step for step in pipeline if step["type"] == "Resize")["scale"] = scale
    return settings


def test_batch(settings, model, source):
    """An image file or RGB array, through MMDetection's own decoding and preprocessing."""
    from mmcv.transforms import Compose

    steps, given = settings.test_pipeline, {"img_path": str(source)}
    if isinstance(source, np.ndarray):
        steps, given = [{"type": "LoadImageFromNDArray"}, *steps[1:]], {"img": source[..., ::-1]}
    item = Compose(steps)(given | {"img_id": 0})
    return model.data_preprocessor({"inputs": [item["inputs"]], "data_samples": [item["data_samples"]]})


def build(settings):
    from mmdet.registry import MODELS

    return MODELS.build(settings.model)


@torch.no_grad()
def seeded_model(settings, image, seed=0):
    """Random weights, scaled so that boxes, scores and masks vary as a trained model's do."""
    torch.manual_seed(seed)
    model = build(settings)
    for name, weight in model.named_parameters():
        if weight.ndim > 1:
            gain = next((gain for key, gain in _GAINS.items() if key in name), 1)
            weight.normal_(0, gain / weight[0].numel() ** 0.5)
        elif name.endswith("bias"):
            weight.normal_(0, 0.05)
        else:  # small residual branches, or a deep random network amplifies rounding errors
            weight.uniform_(0.5, 1.5).mul_(0.2 if "bn3" in name else 1)
    model.rpn_head.rpn_reg.bias.view(-1, 4)[:, 2:] += 0.9  # or nearly every RoI falls on the finest level

    for norm in model.backbone.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.train().momentum = 1.0
    model.backbone(test_batch(settings, model, image)["inputs"])
    return model.eval()


_GAINS = {"rpn_reg": 0.3, "fc_cls": 3, "head.convs": 1.4, "conv_logits": 3}


def as_gloam(settings, model, classes, device="cpu"):
    """The same model, by way of a checkpoint and `gloam import`."""
    meta = {"cfg": settings.pretty_text, "dataset_meta": {"classes": tuple(classes)}}
    with tempfile.TemporaryDirectory() as folder:
        torch.save({"meta": meta, "state_dict": model.state_dict()}, Path(folder, "htc.pth"))
        return gloam.load(gloam.import_mmdet(Path(folder, "htc.pth"), Path(folder, "model")), device=device)


def train_batch(model, examples, semantic_maps):
    """gloam's training examples, and their full-size semantic maps, as MMDetection's batch."""
    from mmdet.structures import DetDataSample
    from mmdet.structures.mask import BitmapMasks
    from mmengine.structures import InstanceData, PixelData

    inputs, samples = [], []
    for example, semantic in zip(examples, semantic_maps, strict=True):
        shape = example.picture.shape[:2]
        sample = DetDataSample(metainfo={"img_shape": shape, "ori_shape": shape, "scale_factor": (1.0, 1.0)})
        sample.gt_instances = InstanceData(
            bboxes=torch.tensor(example.boxes),
            labels=torch.tensor(example.labels, dtype=torch.long),
            masks=BitmapMasks([mask.bitmap for mask in example.masks], *shape),
        )
        sample.gt_sem_seg = PixelData(sem_seg=torch.tensor(semantic)[None].to(torch.uint8))
        inputs.append(torch.tensor(example.picture).flip(2).permute(2, 0, 1))
        samples.append(sample)
    return model.data_preprocessor({"inputs": inputs, "data_samples": samples}, training=True)
