"""Generated night scenes with box labels, on which a small model trains in seconds."""

import cv2
import numpy as np
from PIL import Image

from gloam.support.files import write_json

_CLASSES = ("ball", "cone", "crate")
_WIDTH, _HEIGHT = 256, 192


def write_scenes(folder, count, seed):
    """Pictures, and their boxes as COCO JSON."""
    folder.mkdir(parents=True)
    random = np.random.default_rng(seed)
    images = []
    annotations = []
    for number in range(1, count + 1):
        pixels, objects = _scene(random)
        name = f"scene-{number:02}.png"
        Image.fromarray(pixels).save(folder / name)
        images.append({"id": number, "file_name": name, "width": _WIDTH, "height": _HEIGHT})
        annotations += ({"image_id": number, **entry} for entry in objects)
    content = {
        "images": images,
        "categories": [{"id": number, "name": name} for number, name in enumerate(_CLASSES, 1)],
        "annotations": [{"id": number, **entry} for number, entry in enumerate(annotations, 1)],
    }
    write_json(folder / "labels.json", content)


def _scene(random):
    """Two or three objects under one weak lamp, with sensor noise."""
    surfaces = cv2.resize(
        random.uniform(0.1, 0.35, (4, 5, 3)), (_WIDTH, _HEIGHT), interpolation=cv2.INTER_CUBIC
    )
    objects = []
    lane_width = _WIDTH // 3
    for lane in random.permutation(3)[: random.integers(2, 4)]:
        label, side = int(random.integers(len(_CLASSES))), int(random.integers(36, 76))
        left = int(lane * lane_width + random.integers(lane_width - side))
        top = int(random.integers(_HEIGHT - side))
        y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
        shape = (x**2 + y**2 <= 1.01, 2 * abs(x) <= y + 1.06, abs(x) <= 1)[label]
        shaded = random.uniform(0.55, 1, 3) * (1 - 0.15 * (x + y))[..., None]
        surfaces[top : top + side, left : left + side][shape] = shaded[shape]
        objects.append({"category_id": label + 1, "bbox": [left, top, side, side]})

    y, x = np.mgrid[:_HEIGHT, :_WIDTH]
    distance = np.hypot(x - random.uniform(0, _WIDTH), y - random.uniform(0, _HEIGHT))
    light = surfaces * (25 + 60 * np.exp(-distance / 90))[..., None]
    return random.normal(light, 2).clip(0, 255).astype(np.uint8), objects
