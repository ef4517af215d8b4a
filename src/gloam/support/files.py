"""Reading and writing files so that a failure is explained and loses nothing."""

import csv
import errno
import hashlib
import itertools
import json
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from gloam.support.errors import GloamError

PathLike = str | os.PathLike[str]

RUNS = Path("runs")
_LOCK = ".lock"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def cache_root() -> Path:
    return Path(os.environ.get("GLOAM_CACHE") or user_cache_path("gloam"))


def short_path(path: PathLike) -> str:
    """Without the folders above it, since pages get passed on."""
    return "/".join(Path(path).parts[-2:])


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise GloamError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise GloamError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise GloamError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (ValueError, RecursionError) as error:
        raise GloamError(f"{path} is not valid JSON ({error}). Repair it or export it again.") from error


@contextmanager
def replacing(path: Path, durable: bool = False) -> Iterator[Path]:
    """Yields a scratch path that becomes `path` in one step, if the block succeeds.

    A `durable` file reaches the disk first, so that even a power cut leaves the old one or the new one.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(_scratch_name())
    try:
        scratch.touch()
        usual_mode = scratch.stat().st_mode
        yield scratch
        scratch.chmod(usual_mode)  # safetensors makes its files private
        if durable:
            with scratch.open("r+b") as file:
                os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        raise no_room(path, error) from error
    finally:
        scratch.unlink(missing_ok=True)


def no_room(path: Path, error: OSError) -> Exception:
    """`error` explained, if it says that `path` found no room."""
    if error.errno not in _NO_ROOM:
        raise error
    return GloamError(f"Cannot write {path} ({error.strerror}). Free some disk space.")


def write_json(path: Path, content: object, indent: int | None = None, durable: bool = False) -> None:
    with replacing(path, durable) as scratch:
        scratch.write_text(json.dumps(content, indent=indent, allow_nan=False) + "\n")


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", errors="surrogateescape") as file:
        file.writelines(f"{line}\n" for line in lines)


@contextmanager
def writing_csv(path: Path) -> Iterator[Callable[[Iterable[object]], object]]:
    """Yields a function that writes one row. Text that a spreadsheet would run gets an apostrophe first."""

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell

    # Excel needs the byte order mark to read UTF-8.
    with (
        replacing(path) as scratch,
        scratch.open("w", encoding="utf-8-sig", errors="replace", newline="") as file,
    ):
        writer = csv.writer(file)
        yield lambda row: writer.writerow(map(inert, row))


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yields a scratch folder whose content moves into `path`, which must be empty, if the block succeeds."""
    check_empty(path)
    made = not path.exists()
    try:
        with scratch_folder(path) as scratch:
            yield scratch
            for entry in list(scratch.iterdir()):
                entry.rename(path / entry.name)
    finally:
        if made and not any(path.iterdir()):
            path.rmdir()


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    scratch = parent / _scratch_name()
    scratch.mkdir(parents=True)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch)


def check_empty(folder: Path) -> None:
    _check_writable(folder)
    if any(folder.glob("[!.]*")):
        raise GloamError(f"{folder} is not empty. Choose another --out.")


def remove_scratch(folder: Path, older_than: float = 0) -> None:
    """What killed processes left behind."""
    for scratch in folder.glob(f".{'[0-9a-f]' * 12}.partial"):
        with suppress(FileNotFoundError):
            if not older_than or time.time() - scratch.stat().st_mtime > older_than:
                shutil.rmtree(scratch) if scratch.is_dir() else scratch.unlink()


def _scratch_name() -> str:
    return f".{uuid.uuid4().hex[:12]}.partial"


def new_file(path: PathLike) -> Path:
    if os.path.lexists(path):
        raise GloamError(f"{path} already exists. Choose another --out, or remove it first.")
    _check_writable(Path(path).parent)
    return Path(path)


@contextmanager
def all_or_none(new_files: Sequence[Path]) -> Iterator[None]:
    """For files that the block makes, since a second try would refuse those that a failure left."""
    absent = [file for file in new_files if not file.exists()]
    try:
        yield
    except BaseException:
        for file in absent:
            file.unlink(missing_ok=True)
        raise


@contextmanager
def output_folder(path: PathLike | None, job: str, resume: bool = False) -> Iterator[Path]:
    """`path`, which no other command can take meanwhile.

    By default it is the first free runs/JOB-n or, to `resume`, the one of those that was touched last.
    """
    if path is None and resume:
        begun = [one for one in RUNS.glob(f"{job}*/") if re.fullmatch(rf"{job}(-\d+)?", one.name)]
        path = max(begun, key=lambda one: one.stat().st_mtime_ns, default=None)
    folder = RUNS / job if path is None else Path(path)
    _check_writable(RUNS if path is None else folder)
    made = [parent for parent in folder.parents if not parent.exists()]
    for number in itertools.count(2):
        with suppress(FileExistsError):
            folder.mkdir(parents=True)  # at once, so that a job beside this one takes the next name
            made.insert(0, folder)
            break
        if path is not None:
            break
        folder = RUNS / f"{job}-{number}"
    try:
        with _claimed(folder):
            yield folder
    finally:
        with suppress(OSError):  # only what stayed empty goes
            for unused in made:
                unused.rmdir()


@contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout

    try:
        lock = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout as error:
        raise GloamError(
            f"Another gloam command is writing to {folder}. Wait for it, or choose another --out."
        ) from error
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows refuses while it is open, and filelock then removes it
                (folder / _LOCK).unlink()


def _check_writable(folder: Path) -> None:
    """Checked before the work starts, not after it."""
    nearest = next(parent for parent in (folder, *folder.parents) if parent.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise GloamError(f"{nearest} is not a folder that can be written to. Choose another --out.")


def check_version(path: Path, found: object, supported: int) -> None:
    if not isinstance(found, int) or found > supported:
        raise GloamError(
            f"{path} has format version {found}, and this gloam reads up to {supported}. Upgrade gloam."
        )
