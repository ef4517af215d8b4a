"""Values that both the command line and the library need before anything heavy is imported."""

from typing import Literal

SCORE = 0.3

# auto keeps the given masks and asks SAM for the rest; sam and box replace them all.
MaskSource = Literal["auto", "sam", "box", "none"]
