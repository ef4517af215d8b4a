"""Small models and data for the tests."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from gloam.model.htc import HTC
from gloam.training.presets import PRESETS

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
CPU = torch.device("cpu")

SMALL_SETTINGS = """
[model]
short_side = 96
channels = 32
box_channels = 64
mask_channels = 16
proposals = 50
[loss]
proposals = 64
rois = 32
positive_rois = 16
[recipe]
least_epoch_images = 1
learning_rate = 0.002
"""


def real_data(name):
    if not (SHARED_DATA / name).exists():
        pytest.skip(f"needs the real data in ../shared/data/{name}")
    return SHARED_DATA / name


def small_model(classes=("a", "b"), **changes):
    """Seeded and untrained."""
    torch.manual_seed(0)
    narrow = {"short_side": 64, "channels": 16, "box_channels": 16, "mask_channels": 8, "proposals": 30}
    return HTC(replace(PRESETS["fast"].model, **narrow | changes), classes).place(CPU).eval()


def noise(width=80, height=60, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), dtype=np.uint8)


def save_image(path, pixels=None, orientation=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    if orientation:
        exif[0x0112] = orientation
    Image.fromarray(noise() if pixels is None else pixels).save(path, exif=exif)
    return path


def random_boxes(count, width, height, generator):
    corners = torch.rand(count, 2, 2, generator=generator) * torch.tensor([width, height])
    return torch.cat([corners.amin(1), corners.amax(1)], 1)


def coco_content(images=2):
    """The least that a COCO file can hold: no info, area, iscrowd or masks."""
    return {
        "images": [{"id": n, "file_name": f"{n}.png", "width": 80, "height": 60} for n in range(images)],
        "categories": [{"id": 17, "name": "cat"}, {"id": 3, "name": "dog"}],
        "annotations": [
            {"id": 2 * n + k, "image_id": n, "category_id": category, "bbox": [5 + 35 * k, 10, 30, 40]}
            for n in range(images)
            for k, category in enumerate((17, 3))
        ],
    }


def save_coco(file, content=None, image_folder=None, seed=0):
    content = content or coco_content()
    for number, image in enumerate(content["images"]):
        path = (image_folder or file.parent) / image["file_name"]
        if not path.exists():
            save_image(path, noise(seed=seed + number))
    return save_json(file, content)


def save_json(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(content))
    return file
