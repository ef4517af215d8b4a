"""gloam's command line, as the `narrow` fixture would have it."""

from gloam.cli import main
from gloam.training.presets import PRESETS
from tests.narrow import NARROW_PRESET

PRESETS["fast"] = NARROW_PRESET
main()
