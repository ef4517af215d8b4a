"""A training run's loss and scores, epoch by epoch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gloam.report.charts import chart, save_chart


def write_curves(path: Path, history: Sequence[Mapping[str, Any]]) -> None:
    epochs = [entry["epoch"] for entry in history]
    with chart(9, 3.4) as figure:
        loss, score = figure.subplots(1, 2)
        loss.plot(epochs, [entry["loss"] for entry in history], ".-")
        loss.set(xlabel="epoch", title="Training loss")
        for key, name in (("ap50", "AP50"), ("ap", "AP50:95")):
            score.plot(epochs, [100 * entry["val"][key] for entry in history], ".-", label=name)
        score.set(xlabel="epoch", title="Boxes on val")
        score.legend()
        for axes in (loss, score):
            axes.locator_params("x", integer=True, min_n_ticks=1)
        save_chart(figure, path)
