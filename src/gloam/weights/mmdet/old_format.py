"""Checkpoints from before PyTorch 1.6, which is what MMDetection's model zoo holds.

Recent PyTorch opens them only with its unrestricted unpickler. The format is five pickles (a magic
number, a version, system facts, the content, the storages' keys), then each storage's length and bytes.
"""

import pickle
import pickletools
from collections import Counter, OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch import Tensor

_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C


class _Unpickler(pickle.Unpickler):
    """Resolves the given names and no others, so a pickle can call nothing else."""

    def __init__(self, file: BinaryIO, names: Mapping[str, object], storages: dict[str, Tensor]) -> None:
        super().__init__(file)
        self._names, self._storages = names, storages
        # The unpickler makes room for its highest memo index, so five bytes could ask for 64 GB.
        start = file.tell()
        for opcode, index, position in pickletools.genops(file):
            if opcode.name.endswith("PUT") and isinstance(index, int) and index > (position or 0):
                raise pickle.UnpicklingError("a memo index is out of range")
        file.seek(start)

    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{module}.{name}".replace("__builtin__.", "builtins.")
        if full_name not in self._names:
            raise pickle.UnpicklingError(f"GLOBAL {full_name} is not allowed")
        return self._names[full_name]

    def persistent_load(self, saved: Any) -> Tensor:
        _, dtype, key, _, length, _ = saved
        if key not in self._storages:
            self._storages[key] = torch.empty(length, dtype=dtype)  # filled once the pickles are read
        return self._storages[key]


def read_old_format(path: Path, stand_ins: Mapping[str, object]) -> Any:
    names = {
        "collections.Counter": Counter,
        "collections.OrderedDict": OrderedDict,
        "_codecs.encode": str.encode,  # how pickle's protocol 2 writes bytes
        "torch._utils._rebuild_tensor_v2": lambda flat, at, size, step, *_: flat.as_strided(size, step, at),
        "torch.DoubleStorage": torch.float64,
        "torch.FloatStorage": torch.float32,
        "torch.HalfStorage": torch.float16,
        "torch.LongStorage": torch.int64,
        **stand_ins,
    }
    storages: dict[str, Tensor] = {}
    with path.open("rb") as file:
        if _Unpickler(file, {}, {}).load() != _MAGIC_NUMBER:
            raise ValueError("not a checkpoint")
        _, _, content, keys = (_Unpickler(file, names, storages).load() for _ in range(4))
        for key in keys:
            storage = storages.pop(key)
            length = int.from_bytes(file.read(8), "little")
            if length != len(storage) or file.readinto(storage.numpy().data) != storage.nbytes:
                raise ValueError("cut short")
    if storages:
        raise ValueError("a tensor has no data")
    return content
