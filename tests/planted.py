"""Detectors and detections whose faults are known beforehand."""

import html
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

import gloam
from gloam.detections import Detections
from gloam.detectors.protocol import Fitted, Traits
from gloam.pipeline.detector import Detector
from tests.support import save_json

CAT, DOG = [5, 10, 35, 50], [40, 10, 70, 50]  # as in `coco_content`


@dataclass
class Scripted:
    """`script` turns pixels into rows of box, score and label, best first."""

    script: object
    traits: Traits
    seen: list = field(default_factory=list)

    def fit(self, pixels):
        return Fitted(pixels, *pixels.shape[1::-1])

    def find(self, pictures, score, masks):
        self.seen += pictures
        return [self._found(picture, score) for picture in pictures]

    def _found(self, picture, least):
        rows = [row for row in self.script(picture.pixels) if row[1] > least]
        return Detections(
            boxes=np.array([row[0] for row in rows], np.float32).reshape(-1, 4),
            scores=np.array([row[1] for row in rows], np.float32),
            labels=np.array([row[2] for row in rows], np.int64),
            classes=self.traits.classes,
            width=picture.width,
            height=picture.height,
        )

    def digest(self):
        return self.traits.name


def scripted(script, name="the scripted model", classes=("cat", "dog"), **traits):
    return Detector(Scripted(script, Traits(name=name, classes=classes, **traits)))


class Weather(NamedTuple):
    images: int = 30
    skill: float = 0.9  # the chance of finding a car; a bird is found a third as often
    birds: float = 0.3  # the chance that an image has birds too


def planted(weathers, seed=0, luck=0):
    """Labels without pictures, and their detections as a data set. `luck` changes the detections alone."""
    scenery, random = np.random.default_rng(seed), np.random.default_rng([seed, luck, 1])
    images, objects, found = [], [], []
    for name, weather in weathers.items():
        for _ in range(weather.images):
            key = len(images)
            entry = {"id": key, "file_name": f"{name}-{key}.png", "width": 400, "height": 100}
            images.append(entry | {"conditions": {"weather": name}})
            labels = [1] * scenery.integers(1, 4) + [2] * 2 * (scenery.random() < weather.birds)
            for place, label in enumerate(labels):
                box = np.array([10 + 70 * place, 10, 50, 50])
                objects.append(
                    {"id": len(objects), "image_id": key, "category_id": label, "bbox": box.tolist()}
                )
                if random.random() < weather.skill / (1 if label == 1 else 3):
                    moved = (box + random.normal(0, 2, 4)).tolist()
                    found.append(objects[-1] | {"bbox": moved, "score": random.uniform(0.3, 1)})
            ghost = {
                "image_id": key,
                "category_id": 1,
                "bbox": [10, 75, 20, 20],
                "score": random.uniform(0, 0.5),
            }
            found.append(ghost)
    content = {"images": images, "categories": [{"id": 1, "name": "car"}, {"id": 2, "name": "bird"}]}
    return content | {"annotations": objects}, content | {"annotations": found}


def without(found, weather):
    images = [image for image in found["images"] if image["conditions"]["weather"] != weather]
    kept = {image["id"] for image in images}
    return found | {
        "images": images,
        "annotations": [one for one in found["annotations"] if one["image_id"] in kept],
    }


def evaluated(labels, found, out="out"):
    """The metrics. The report is in `out`."""
    files = save_json(Path("streets/labels.json"), labels), save_json(Path(out, "found.json"), found)
    return gloam.evaluate(files[0], detections=files[1], out=out)


def sentences(page):
    """A page's summary, by what each part is about."""
    parts = re.findall(r'(?s)(?=<(p|span) data-about="([\w-]+)">(.*?)</\1>)', Path(page).read_text())
    said = defaultdict(str)
    for _, about, text in parts:
        said[about] += " ".join(html.unescape(re.sub("<.*?>", "", text)).split())
    return dict(said)


def afraid_of_the_dark(**traits):
    """Perfect on `coco_content`, but blind below a third of `noise`'s brightness."""
    return scripted(lambda pixels: [(CAT, 0.9, 0), (DOG, 0.8, 1)] * bool(pixels.mean() > 42), **traits)
