"""Small models and data for the tests."""

import json
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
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


def save_text(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(text.encode())
    return file


def voc_xml(objects=(("cat", 6, 11, 35, 50, 0),), size=(80, 60), filename="old name.jpg"):
    parts = "".join(
        f"<object>\n<name>{name}</name><difficult>{difficult}</difficult><bndbox><xmin>{x1}</xmin>"
        f"<ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox>\n</object>\n"
        for name, x1, y1, x2, y2, difficult in objects
    )
    stated = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>\n<filename>{filename}</filename>{stated}\n{parts}</annotation>\n"


def save_video(
    file,
    frames,
    times=None,
    rotation=0,
    mirrored=False,
    codec="h264",
    pixel_format="yuv420p",
    held=None,
    **settings,
):
    """`times` are in milliseconds; by default the video runs at 10 frames a second.

    The last frame stays for `held` milliseconds. `settings` are those of PyAV's codec context.
    """
    file.parent.mkdir(parents=True, exist_ok=True)
    options = {"movflags": "faststart"} if file.suffix == ".mp4" else {}
    quality = {"h264": {"crf": "12"}, "hevc": {"crf": "12", "x265-params": "log-level=none"}}.get(codec, {})
    with av.open(str(file), "w", options=options) as container:
        stream = container.add_stream(codec, 10, {"g": "12"} | quality)
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.pix_fmt, stream.cctx.time_base = pixel_format, Fraction(1, 1000)
        stream.cctx.max_b_frames = 2 if codec in ("h264", "hevc", "mpeg4") else 0
        for name, value in settings.items():
            setattr(stream.cctx, name, value)
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        packets = []
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb48le" if pixels.itemsize == 2 else "rgb24")
            if "color_trc" in settings:
                frame = frame.reformat(format=pixel_format, dst_colorspace="BT2020", dst_color_range="MPEG")
            frame.pts, frame.time_base = times[index] if times else 100 * index, Fraction(1, 1000)
            packets += stream.encode(frame)
        packets += stream.encode()
        if held:
            max(packets, key=lambda packet: packet.pts).duration = held
        container.mux(packets)
    return file


def numbered(number, width=96, height=64):
    """A frame that spells its number in black and white bars."""
    bits = np.array([number >> bit & 1 for bit in range(12)], np.uint8)
    return np.ascontiguousarray(np.broadcast_to(255 * bits.repeat(width // 12)[:, None], (height, width, 3)))


def number_of(pixels):
    bar = pixels.shape[1] // 12
    return sum(int(level > 127) << bit for bit, level in enumerate(pixels[4, bar // 2 :: bar, 0]))


def objects_of(dataset):
    """What any format must keep: each image's content and split, with its class names and boxes."""
    return sorted(
        (
            sample.digest,
            sample.split or "",
            [(dataset.classes[one.label], *np.round(one.box, 2).tolist()) for one in sample.instances],
        )
        for sample in dataset.samples
    )


def random_results(folder, seed, images=40, crowds=False):
    """Labels without pictures, and detections with every kind of error: both files, then both contents."""
    random = np.random.default_rng(seed)
    truth, found = [], []
    for image in range(images):
        for _ in range(random.integers(6)):
            box, label = (
                np.append(random.uniform(0, 200, 2), random.uniform(20, 120, 2)),
                int(random.integers(3)),
            )
            crowd = int(crowds and random.random() < 0.1)
            truth.append(
                {
                    "image_id": image,
                    "category_id": label,
                    "bbox": box.tolist(),
                    "area": box[2] * box[3],
                    "iscrowd": crowd,
                }
            )
            for _ in range(random.integers(4)):
                moved = np.abs(box + random.normal(0, random.choice([3, 15, 90]), 4))
                guess = label if random.random() < 0.75 else int(random.integers(3))
                found.append(
                    {
                        "image_id": image,
                        "category_id": guess,
                        "bbox": moved.tolist(),
                        "score": random.random(),
                    }
                )
    content = {
        "info": {},
        "images": [
            {
                "id": n,
                "file_name": f"{n}.png",
                "width": 320,
                "height": 320,
                "conditions": {"sky": ["fog", "rain"][n % 2]},
            }
            for n in range(images)
        ],
        "categories": [{"id": key, "name": name} for key, name in enumerate("abc")],
        "annotations": truth,
    }
    return (
        save_json(folder / "labels.json", content),
        save_json(folder / "results.json", found),
        content,
        found,
    )
