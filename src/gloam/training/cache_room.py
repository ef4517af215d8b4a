"""The disk space that cached features may take, and which entries make way for new ones."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from gloam.support.console import log
from gloam.support.errors import GloamError
from gloam.support.files import cache_root, remove_scratch, replacing

_DEFAULT_LIMIT_GB = 20.0
_ABANDONED_SECONDS = 3600


class CacheRoom:
    """One process's share, for all the backbones that it runs."""

    def __init__(self, processes: int = 1) -> None:
        self._root = cache_root() / "features"
        self._root.mkdir(parents=True, exist_ok=True)
        self._unused = _stored(self._root)  # by this run
        stored = sum(self._unused.values())
        room = min(_limit(), (shutil.disk_usage(self._root).free + stored) / 2) - stored
        self._room = min(room, room / processes)
        self.full, self._began = False, time.time()

    def folder_for(self, key: str) -> Path:
        (folder := self._root / key).mkdir(exist_ok=True)
        remove_scratch(folder, older_than=_ABANDONED_SECONDS)
        return folder

    def keep(self, path: Path) -> bool:
        """Saves the entry from eviction, and says whether it exists."""
        self._unused.pop(path, None)
        try:
            os.utime(path)
        except FileNotFoundError:
            return False
        return True

    def store(self, path: Path, content: bytes) -> None:
        while self._room < len(content) and self._unused:
            oldest = next(iter(self._unused))
            size = self._unused.pop(oldest)
            with suppress(FileNotFoundError):
                if oldest.stat().st_mtime < self._began:  # or else another process has taken it up
                    oldest.unlink()
                    self._room += size
        if self._room >= len(content):
            self._room -= len(content)
            try:
                with replacing(path) as scratch:
                    scratch.write_bytes(content)
                return
            except GloamError:  # something else has filled the disk, which need not end the training
                self._room = 0
        if not self.full:
            self.full = True
            log.warning(
                "The feature cache is full, so the remaining images are recomputed every epoch. "
                "For faster training, free some disk space or raise GLOAM_FEATURE_CACHE_GB."
            )


def _stored(root: Path) -> dict[Path, int]:
    """Each entry's size, oldest first. Another run may be evicting them meanwhile."""
    found = []
    for entry in root.glob("*/*.safetensors"):
        with suppress(FileNotFoundError):
            status = entry.stat()
            found.append((status.st_mtime, entry, status.st_size))
    return {entry: size for _, entry, size in sorted(found)}


def _limit() -> float:
    try:
        return float(os.environ.get("GLOAM_FEATURE_CACHE_GB") or _DEFAULT_LIMIT_GB) * 1e9
    except ValueError as error:
        raise GloamError("GLOAM_FEATURE_CACHE_GB must be a plain number of gigabytes, such as 20.") from error
