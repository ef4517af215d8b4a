"""What a detection job has finished, a line for each picture. Its tables are made from this alone."""

import base64
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gloam.detections import Detections
from gloam.support.errors import GloamError
from gloam.support.files import check_version, no_room, write_lines
from gloam.support.wording import differences

FORMAT_VERSION = 1
FOLDER_NAME = ".gloam-detect"
# Bytes that the tables may need: at the least, for a picture, and for an object.
_LEAST_ROOM, _PICTURE_ROOM, _OBJECT_ROOM = 32_768, 200, 600


class Entry(NamedTuple):
    name: str  # of the source
    path: Path | None
    found: Detections
    masks: list[Any]  # as RLE, or none
    raw: (
        Detections | None
    )  # what the detector gave, where there is still a video to follow or a drawing to make


class Ending(NamedTuple):
    """Follows the last frame of a video or a camera, and an image whose drawing was made late."""

    name: str
    error: str | None = None
    dropped: int = 0


class Journal:
    def __init__(self, out: Path, classes: tuple[str, ...]) -> None:
        self.folder, self._classes = out / FOLDER_NAME, classes
        self._file, self._reserve = self.folder / "journal.jsonl", self.folder / "reserve"
        self._whole_bytes = self._needed = self._reserved = 0

    def exists(self) -> bool:
        return self._file.exists()

    def begin(self, settings: Mapping[str, Any]) -> None:
        """Or takes up the one that is there, without the line that a kill may have cut."""
        if not self.exists():
            write_lines(self._file, [json.dumps({"format_version": FORMAT_VERSION, "settings": settings})])
        with self._file.open("rb") as file:
            try:
                header = json.loads(file.readline())
                check_version(self._file, header["format_version"], FORMAT_VERSION)
                changes = differences(header["settings"], json.loads(json.dumps(settings)))
            except (ValueError, KeyError, TypeError) as error:
                raise GloamError(f"{self._file} is damaged. Start again in another --out.") from error
            if changes:
                raise GloamError(
                    f"The job in {self.folder.parent} was begun otherwise: {'; '.join(changes)}. Repeat its "
                    "command, or choose another --out."
                )
            self._whole_bytes = file.tell()
            for line in file:
                if not line.endswith(b"}\n") or b"\0" in line:  # a power cut can leave zeros
                    break
                self._whole_bytes += len(line)
                self._needed += json.loads(line).get("room", 0)
        os.truncate(self._file, self._whole_bytes)
        self._reserve.unlink(missing_ok=True)

    def __iter__(self) -> Iterator[Entry | Ending]:
        """What it held when the iteration began."""
        end = self._whole_bytes
        with self._file.open("rb") as file:
            file.readline()
            while file.tell() < end:
                line = json.loads(file.readline())
                if "ending" in line:
                    yield Ending(*line["ending"])
                    continue
                found, raw = (one and self._unpacked(one) for one in (line["found"], line["raw"]))
                yield Entry(line["name"], line["path"] and Path(line["path"]), found, line["masks"], raw)

    def add(self, item: Entry | Ending) -> None:
        if isinstance(item, Ending):
            self._append({"ending": item})
            return
        path = item.path and str(item.path)
        names = len(json.dumps([item.name, path]))
        room = (
            _PICTURE_ROOM
            + 2 * names
            + len(item.found) * (_OBJECT_ROOM + len(item.name.encode(errors="replace")))
        )
        room += 2 * len(json.dumps(item.masks))
        found, raw = (
            _packed(replace(item.found, mask_grids=None)),
            None if item.raw is None else _packed(item.raw),
        )
        self._append(
            {"name": item.name, "path": path, "found": found, "masks": item.masks, "raw": raw, "room": room}
        )

    def free_room(self) -> None:
        """Gives back the disk space that was held, so that the tables fit even on a disk that has filled."""
        self._reserve.unlink(missing_ok=True)
        self._reserved = 0

    def remove(self) -> None:
        self._file.unlink(missing_ok=True)  # first, since it alone says that the job is unfinished
        shutil.rmtree(self.folder, ignore_errors=True)

    def _append(self, content: dict[str, Any]) -> None:
        line, needed = json.dumps(content).encode() + b"\n", self._needed + content.get("room", 0)
        with _explained(self._file):
            while self._reserved < needed + _LEAST_ROOM:
                with self._reserve.open("ab") as file:
                    self._reserved += file.write(os.urandom(_LEAST_ROOM // 4))  # which no disk compresses
            with self._file.open("r+b") as file:
                file.seek(self._whole_bytes)
                file.write(line)
        self._whole_bytes, self._needed = self._whole_bytes + len(line), needed

    def _unpacked(self, packed: dict[str, Any]) -> Detections:
        arrays: dict[str, Any] = {
            name: np.frombuffer(base64.b64decode(content), dtype).reshape(shape)
            for name, (dtype, shape, content) in packed.pop("arrays").items()
        }
        return Detections(classes=self._classes, **arrays, **packed)


def _packed(found: Detections) -> dict[str, Any]:
    arrays = {
        name: (values.dtype.str, values.shape, base64.b64encode(values.tobytes()).decode())
        for name, values in found.arrays().items()
    }
    return {name: getattr(found, name) for name in ("width", "height", "frame", "seconds")} | {
        "arrays": arrays
    }


@contextmanager
def _explained(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise no_room(file, error) from error
