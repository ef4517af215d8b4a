"""Recognising a label format from a path."""

from pathlib import Path

from gloam.data import exdark
from gloam.data.coco import labels as coco
from gloam.data.dataset import Dataset
from gloam.errors import GloamError
from gloam.files import PathLike


def open_dataset(source: PathLike, need_images: bool = True) -> Dataset:
    """Without `need_images`, a COCO file's stated sizes stand in for images that are absent."""
    path = Path(source)
    if not path.exists():
        raise GloamError(f"{path} does not exist. Check the path.")
    dataset = None
    if exdark.recognises(path):
        dataset = exdark.read(path)
    elif path.is_dir() or path.suffix.lower() == ".json":
        dataset = coco.read(path, need_images)
    if dataset is None:
        raise GloamError(
            f"Found no labels that gloam reads in {path}. Give a COCO JSON file, a folder that holds one, "
            "or the folder that holds ExDark/, ExDark_Annno/ and imageclasslist.txt."
        )
    if not dataset.samples:
        raise GloamError(f"{path} has no labelled images. Check that the images and labels are both there.")
    return dataset
