"""Saved detections as COCO has them: a plain list of results, or a data set with its own images and names."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

from gloam.data.coco import fields
from gloam.data.dataset import Dataset, Id, Sample
from gloam.evaluation.matching import RUNNER_UP
from gloam.evaluation.outside.images import Mention, match_images
from gloam.evaluation.outside.listing import Entry, Listing
from gloam.support import rle
from gloam.support.errors import GloamError

_NAME_THEM = "To match by names, put the list under 'annotations', beside COCO's 'images' and 'categories'."


def read_coco(path: Path, content: Any, split: Dataset, whole: Dataset) -> Listing:
    if isinstance(content, list):
        listing = _read(Listing(path), path, content, _by_id(path, content, split, whole), split, whole)
        if content and not listing.entries:
            raise GloamError(f"{path} has detections only in other splits' images. Choose another --split.")
        listing.searched = {id(entry.sample) for entry in listing.entries}
        return listing
    if not fields.is_data_set(content):
        raise GloamError(
            f"{path} holds no detections. Give gloam's detections.json, a list of COCO results or a folder "
            "of YOLO text files."
        )
    names = fields.category_names(path, content)
    owners = match_images(path, _mentions(path, content["images"]), split, whole)
    listing = Listing(path, names=names, searched=set(map(id, owners.values())), lists_images=True)
    return _read(listing, path, content["annotations"], owners, split, whole)


def _read(
    listing: Listing,
    path: Path,
    entries: list[Any],
    owners: Mapping[Id, Sample],
    split: Dataset,
    whole: Dataset,
) -> Listing:
    wanted, position = set(map(id, split.samples)), 0
    with fields.reading(path, lambda: f"detection number {position}"):
        for position, entry in enumerate(entries, 1):
            image, category = fields.identifier(entry["image_id"]), fields.identifier(entry["category_id"])
            if (sample := owners.get(image)) is None:
                if listing.lists_images:
                    continue
                raise ValueError(f"its image_id {image} is not in {whole.source}")
            if id(sample) in wanted:
                listing.entries.append(Entry(sample, category, _record(entry, sample)))
            # Other splits show the numbering too, except in COCO's files, each of which has ids of its own.
            if category not in listing.first_uses and (id(sample) in wanted or whole.format != "COCO"):
                listing.first_uses[category] = f"{path}: detection number {position}"
    return listing


def _by_id(path: Path, entries: list[Any], split: Dataset, whole: Dataset) -> dict[Id, Sample]:
    """The image that each id of a plain list stands for: the labels' own id, or else its file's name."""
    with fields.reading(path, "a detection"):
        files = {fields.identifier(entry["image_id"]): entry.get("file_name") for entry in entries}
        # Ultralytics takes a name's stem for its id, and adds the name.
        named = all(
            file and fields.identifier(PurePosixPath(file).stem) == key for key, file in files.items()
        )

    def keyed(samples: Sequence[Sample], key: str) -> dict[Id, Sample]:
        return {one.id if key == "id" else fields.identifier(getattr(one.path, key)): one for one in samples}

    if whole.format == "YOLO" or not whole.has_ids:
        keys = ["stem", "name"]
    else:
        keys = ["stem", "id"] if named and files else ["id", "stem", "name"]
    key = next((key for key in keys if files.keys() <= keyed(whole.samples, key).keys()), None)
    if key is None and not whole.has_ids and not files.keys() & keyed(whole.samples, "stem").keys():
        raise GloamError(
            f"{path} is a plain list, and {whole.format} labels have no ids for it to use. Give each image's "
            f"file name as its image_id. {_NAME_THEM}"
        )
    if len(scored := keyed(split.samples, key := key or keys[0])) < len(split.samples):
        raise GloamError(
            f"Images of {whole.source} share ids, so {path} is ambiguous. Score one --split. {_NAME_THEM}"
        )
    return keyed(whole.samples, key) | scored


def _mentions(path: Path, images: list[Any]) -> Iterator[Mention]:
    for position, image in enumerate(images, 1):
        with fields.reading(path, f"image number {position}"):
            routes: list[PurePath] = [PurePosixPath(image["file_name"].replace("\\", "/"))]
            if image.get("path"):
                routes.append((path.absolute().parent / image["path"]).resolve())
            size = [fields.number(image.get(side) or 0) for side in ("width", "height")]
            mention = Mention(fields.identifier(image["id"]), routes, size)
        yield mention


def _record(entry: dict[str, Any], sample: Sample) -> dict[str, Any]:
    record: dict[str, Any] = {"score": fields.number(entry["score"])}
    mask = None
    if "segmentation" in entry:
        size = sample.width, sample.height
        mask = fields.segmentation(entry["segmentation"], *size)
        record["segmentation"] = rle.from_coco(mask, *size) if mask else rle.empty(*size)
    box_from_mask = mask and not entry.get("bbox")
    record["bbox"] = rle.bounds(record["segmentation"]) if box_from_mask else fields.bbox(entry["bbox"])
    return record | {RUNNER_UP: True} if entry.get(RUNNER_UP) else record
