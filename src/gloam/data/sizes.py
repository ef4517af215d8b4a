"""Holding the size that a label file states against the image's own."""

from dataclasses import replace
from pathlib import Path

from gloam.data.dataset import Instance
from gloam.data.problems import Kind, Problems
from gloam.media.images import MOST_PIXELS, read_header
from gloam.media.orientation import Header, upright_box, upright_pixels
from gloam.support import rle
from gloam.support.errors import GloamError


def stored_frame(image: Path, problems: Problems, stand_in: tuple[int, int] = (0, 0)) -> Header:
    """The image's header, or the `stand_in` size if it cannot be read and that is tolerated."""
    with problems.guard(Kind.UNREADABLE_IMAGE, image):
        return read_header(image)
    return Header(*stand_in, 1)


def label_frame(file: Path, stated: tuple[int, int], image: Path | None, problems: Problems) -> Header:
    """The upright size, and the EXIF turn that the labels of `file` still need.

    Labels are taken to be upright, unless the stated size fits only the stored pixels.
    """
    if max(stated[0], 1) * max(stated[1], 1) > MOST_PIXELS:
        raise GloamError(
            f"{file} gives an image the size {stated[0]:.6g} x {stated[1]:.6g}, and gloam reads up to "
            f"{MOST_PIXELS:,} pixels. Correct it."
        )
    if image is None:
        return Header(*stated, 1)
    header = stored_frame(image, problems, stated)
    if all(stated) and stated != (header.width, header.height):
        if header.orientation >= 5 and stated == (header.height, header.width):
            return header
        problems.add(
            Kind.WRONG_SIZE,
            image,
            f"{file} says that {image} is {stated[0]}x{stated[1]}, but it is "
            f"{header.width}x{header.height}, so its boxes would not fit. Use the image that was labelled, "
            "or correct the size and the boxes.",
        )
        return Header(*stated, 1)
    return header._replace(orientation=1)


def stored_size(header: Header) -> tuple[int, int]:
    """The width and height that the labels were drawn on."""
    return (header.height, header.width) if header.orientation >= 5 else (header.width, header.height)


def upright(instance: Instance, header: Header) -> Instance:
    if header.orientation == 1:
        return instance
    mask = instance.mask
    if mask is not None:
        bitmap = upright_pixels(rle.decode(rle.from_coco(mask, *stored_size(header))), header.orientation)
        mask = rle.encode(bitmap > 0, 0, 0, header.width, header.height)
    return replace(instance, box=upright_box(instance.box, header), mask=mask)
