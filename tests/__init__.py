"""Adds small backbones to gloam's list, before its settings take that list as their choices.

A published trunk is built, hashed, quantised and saved at every turn, which is most of a short training.
"""

from dataclasses import replace

from gloam.model.backbones import BACKBONES
from gloam.model.backbones.dino import DinoShape
from gloam.model.backbones.resnet import ResNetShape
from gloam.support.hub import Published

NARROW, SHALLOW = "dinov2-narrow", "resnext-shallow"

BACKBONES[NARROW] = replace(
    BACKBONES["dinov2-small"], shape=DinoShape(64), weights=Published(f"tests/{NARROW}")
)
# Both kinds of block: with a projection, and without.
BACKBONES[SHALLOW] = replace(BACKBONES["resnext50-32x4d"], shape=ResNetShape((1, 2, 1, 1), 32, 4))
