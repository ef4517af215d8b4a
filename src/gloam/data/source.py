"""The path that a user gave as DATA, as every reader sees it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gloam.data.entries import bytes_of
from gloam.data.pairing import Partners
from gloam.media.images import is_image
from gloam.support.listing import visible_files


@dataclass(frozen=True)
class Source:
    path: Path  # a folder, or one label file
    stride: int = 1

    @cached_property
    def files(self) -> list[Path]:
        return visible_files(self.path) if self.path.is_dir() else [self.path]

    @cached_property
    def images(self) -> list[Path]:
        return list(filter(is_image, self.files))

    @cached_property
    def partners(self) -> Partners:
        """Leads from a label file to its image."""
        return Partners(self.images)

    def ending_in(self, *suffixes: str) -> list[Path]:
        return [file for file in self.files if file.suffix.lower() in suffixes]


def mentions(file: Path, word: bytes) -> bool:
    """Tells a format's own files from other tools', even those that do not parse. `word` is in lower case."""
    return file.is_file() and word in bytes_of(file).translate(None, b"\0").lower()
