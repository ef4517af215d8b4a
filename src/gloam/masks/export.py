"""Writing a data set out with a mask for every box."""

from pathlib import Path

from gloam.data.coco.writing import write_labels
from gloam.data.formats import open_dataset
from gloam.data.splits import WHOLE, select
from gloam.devices import choose_device
from gloam.files import PathLike, new_file
from gloam.masks.labelling import with_masks


def make_masks(data: PathLike, out: PathLike, *, split: str | None = None, device: str | None = None) -> Path:
    """Writes COCO JSON with RLE masks: the given ones, and SAM 2.1's for the other boxes."""
    target, where = new_file(out), choose_device(device)
    _, dataset = select(open_dataset(data), split or WHOLE)
    write_labels(with_masks(dataset, "auto", where), target)
    return target
