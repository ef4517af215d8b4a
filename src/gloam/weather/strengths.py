"""What each level of each challenge does, in words."""

import math
from collections.abc import Callable
from statistics import NormalDist

from gloam.weather.challenges import LEVELS

_STAINS = NormalDist(0, 0.9)  # the spread of `clouds`

# A strength from 0 to 1 -> its meaning
_MEANINGS: dict[str, Callable[[float], str]] = {
    "decolorization": lambda strength: f"{strength:.0%} of the colour gone",
    "lens blur": lambda strength: f"disc radius {0.02 * strength:.1%} of the short side",
    "codec error": lambda strength: f"JPEG quality {40 - 32 * strength:.0f}, {40 * strength:.0f} lost runs",
    "darkening": lambda strength: f"{7.5 * strength:g} stops less light",
    "dirty lens": lambda strength: f"stains on about {round(_STAINS.cdf(1.8 * strength - 1.6), 1):.0%}",
    "exposure": lambda strength: f"{4 * strength:g} stops more light",
    "Gaussian blur": lambda strength: f"deviation {0.012 * strength:.2%} of the short side",
    "noise": lambda strength: f"deviation {50 * strength:g} of 255",
    "rain": lambda strength: f"{2500 * strength:,.0f} streaks",
    "shadow": lambda strength: f"patches {2 ** (5 * strength):.0f} times darker",
    "snow": lambda strength: f"{2500 * strength:,.0f} flakes",
    "haze": lambda strength: f"{math.exp(-3 * strength**1.5):.0%} of far light gets through",
}


def meaning(kind: str, level: int) -> str:
    return _MEANINGS[kind](level / LEVELS[-1])
