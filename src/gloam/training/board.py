"""TensorBoard logs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gloam.support.errors import GloamError


class Board:
    def __init__(self, run: Path) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError as error:
            raise GloamError("--tensorboard needs another package: pip install tensorboard") from error
        self._open = lambda step: SummaryWriter(run / "tensorboard", purge_step=step)
        self._writer: Any = None  # opened late, so that a refused run leaves no file

    def add_step(self, step: int, losses: Mapping[str, float]) -> None:
        self._add(
            step,
            {"loss/total": sum(losses.values())} | {f"loss/{name}": loss for name, loss in losses.items()},
        )

    def add_epoch(self, entry: Mapping[str, Any]) -> None:
        scores = {"val/AP50:95": entry["val"]["ap"], "val/AP50": entry["val"]["ap50"]}
        self._add(entry["step"], scores | {"learning_rate": entry["learning_rate"]})
        self._writer.flush()

    def _add(self, step: int, values: Mapping[str, float]) -> None:
        self._writer = self._writer or self._open(step)
        for name, value in values.items():
            self._writer.add_scalar(name, value, step)
