"""What the rest of gloam knows of a backbone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn

from gloam.support.hub import Published

# True: two in three of DINOv2's blocks attend within quarters of the picture. "always": all of them do.
# "finely": all of them attend within sixteenths.
Windowed = bool | Literal["always", "finely"]


@dataclass(frozen=True)
class Record[Shape]:
    """One backbone that a model may name."""

    family: Callable[[Record[Shape], float, Windowed], Backbone]
    shape: Shape  # what its family needs to build it
    weights: Published
    effort: float  # a picture's cost on a CPU, beside the first record's at the same size
    # Its frozen part is then most of the work, sees the padding, and bears reduced precision.
    transformer: bool = False

    def build(self, dropout: float = 0.0, windowed: Windowed = False) -> Backbone:
        return self.family(self, dropout, windowed)


class Backbone(nn.Module):
    """`frozen_features` runs the part that most recipes freeze, and `forward` the rest."""

    record: Record
    channels: tuple[int, ...]  # of each map that `forward` returns, finest first
    strides: tuple[int, ...]
    frozen_stride: int
    trunk: nn.Module  # the part that has published weights

    def trunk_state(self, published: dict[str, Tensor]) -> dict[str, Tensor]:
        """The published file's tensors under the trunk's own names."""
        raise NotImplementedError

    def load_pretrained(self, published: dict[str, Tensor]) -> None:
        self.trunk.load_state_dict(self.trunk_state(published))

    def frozen_features(self, images: Tensor) -> Tensor:
        """(B, 3, H, W) -> (B, C, H / frozen_stride, W / frozen_stride)"""
        raise NotImplementedError

    def step_sizes(self, decay: float, blocks: int | None) -> dict[Tensor, float]:
        """The frozen weights that a recipe may thaw, each with its share of the rate."""
        return {}

    def repeated_blocks(self) -> list[nn.Module]:
        """Alike, so that compiling one serves them all."""
        return []
