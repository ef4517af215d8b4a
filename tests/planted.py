"""Detectors and detections whose faults are known beforehand."""

from dataclasses import dataclass, field

import numpy as np

from gloam.detections import Detections
from gloam.detectors.protocol import Fitted, Traits
from gloam.pipeline.detector import Detector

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
