"""Masks already made, kept by model, image content and box."""

import json
from collections.abc import Mapping
from pathlib import Path

from gloam.masks.sam import Guess
from gloam.media.orientation import Box
from gloam.support.files import cache_root, check_version, write_json

FORMAT_VERSION = 1


def box_key(box: Box) -> str:
    return ",".join(f"{edge:.2f}" for edge in box)


class MaskCache:
    """One small file for each image, so an interrupted pass loses one image at most."""

    def __init__(self, model: str) -> None:
        self.folder = cache_root() / "masks" / model.replace("/", "--")

    def read(self, digest: str) -> dict[str, Guess]:
        path = self._path(digest)
        try:
            stored = json.loads(path.read_bytes())
            check_version(path, stored["format_version"], FORMAT_VERSION)
            return {key: Guess(**guess) for key, guess in stored["masks"].items()}
        except FileNotFoundError, ValueError, KeyError, TypeError:  # absent or damaged: make them again
            return {}

    def write(self, digest: str, guesses: Mapping[str, Guess]) -> None:
        masks = {key: guess._asdict() for key, guess in guesses.items()}
        write_json(self._path(digest), {"format_version": FORMAT_VERSION, "masks": masks})

    def _path(self, digest: str) -> Path:
        return self.folder / digest[:2] / f"{digest}.json"
