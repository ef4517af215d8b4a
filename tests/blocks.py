"""Clips of coloured blocks that move, and a detector that finds them without a network."""

import cv2
import numpy as np

from gloam import Detections, Detector
from gloam.detectors.protocol import Fitted, Traits
from tests.support import save_video

WIDTH, HEIGHT = 160, 96


class BlockFinder:
    """A block's brightest channel is its class, and that channel's level its score."""

    traits = Traits(name="blocks", classes=("Car", "People", "=Truck"), size=96, has_masks=True)

    def __init__(self, before=lambda: None):
        self.before, self.calls = before, 0

    def fit(self, pixels):
        return Fitted(pixels, pixels.shape[1], pixels.shape[0])

    def find(self, pictures, score, masks):
        self.before()
        self.calls += 1
        ((pixels, width, height),) = pictures
        stats = cv2.connectedComponentsWithStats(np.uint8(pixels.max(2) > 25))[2][1:]
        stats = stats[stats[:, 4] > 30]
        boxes = np.float32(np.c_[stats[:, :2], stats[:, :2] + stats[:, 2:4]])
        colours = pixels[stats[:, 1] + stats[:, 3] // 2, stats[:, 0] + stats[:, 2] // 2]
        grids = np.ones((len(boxes), 28, 28), np.float32) if masks else None
        found = Detections(
            boxes,
            np.float32(colours.max(1) / 255),
            colours.argmax(1),
            self.traits.classes,
            width,
            height,
            grids,
        )
        found = found[np.argsort(-found.scores, kind="stable")]
        return [found[found.scores > score]]

    def digest(self):
        return "blocks"


def block_detector(before=lambda: None):
    return Detector(BlockFinder(before))


def scene(*blocks):
    """Each block is its centre's x and y, its label and its score."""
    pixels = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    for x, y, label, score in blocks:
        pixels[round(y) - 8 : round(y) + 8, round(x) - 8 : round(x) + 8, label] = 255 * score
    return pixels


def traffic(path, frames=40):
    """A car that goes right, and a person who goes left."""
    steps = np.linspace(20, 140, frames)
    return save_video(path, [scene((x, 24, 0, 0.9), (160 - x, 70, 1, 0.8)) for x in steps])
