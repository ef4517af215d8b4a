"""Writing a data set out with a mask for every box."""

from pathlib import Path

from gloam.data.coco.writing import write_labels
from gloam.data.formats import open_dataset
from gloam.data.splits import WHOLE, select
from gloam.masks.labelling import with_masks
from gloam.support.devices import choose_device
from gloam.support.files import PathLike, new_file
from gloam.support.team import joined


def make_masks(
    data: PathLike, out: PathLike, *, split: str | None = None, stride: int = 1, device: str | None = None
) -> Path:
    """Writes COCO JSON with RLE masks: the given ones, and SAM 2.1's for the other boxes."""
    target = new_file(out)
    with joined(choose_device(device)) as (team, where):
        _, dataset = select(open_dataset(data, stride=stride), split or WHOLE)
        team.check_same(lambda: {"data": dataset.signature()})
        masked = with_masks(dataset, "auto", where, team)
        team.from_leader(lambda: write_labels(masked, target))
    return target
