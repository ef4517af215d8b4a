"""A cheaper `fast` preset. Importing it fails if gloam's settings were imported before this package."""

from dataclasses import replace

from gloam.training.presets import PRESETS
from tests import NARROW

_FAST = PRESETS["fast"]
NARROW_PRESET = replace(
    _FAST, model=replace(_FAST.model, backbone=NARROW), recipe=replace(_FAST.recipe, drop_lookalikes=False)
)
