"""Outputs of the frozen backbone, kept on disk so that each is computed once and not every epoch."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from gloam.console import log
from gloam.devices import inference_dtype, precision, training_dtype
from gloam.errors import GloamError
from gloam.files import cache_root, replacing
from gloam.inference.batching import stack
from gloam.model.htc import HTC
from gloam.model.structures import to_device

_FORMAT_VERSION = 1  # part of every key, so another version's entries are simply never found
_DEFAULT_LIMIT_GB = 20.0


class FeatureCache:
    """Entries are found by the frozen weights and the resized pixels, so none can go stale."""

    def __init__(self, model: HTC) -> None:
        self.model = model
        self.folder = cache_root() / "features" / _model_key(model)
        self.folder.mkdir(parents=True, exist_ok=True)
        entries = sorted(
            (entry.stat().st_mtime, entry) for entry in self.folder.parent.glob("*/*.safetensors")
        )
        self._unused = dict.fromkeys(entry for _, entry in entries)  # by this run; oldest first
        stored = sum(entry.stat().st_size for entry in self._unused)
        self._room = min(_limit(), (shutil.disk_usage(self.folder).free + stored) / 2) - stored
        self.full = False

    def features(self, picture: np.ndarray, exact: bool) -> Tensor:
        """(h, w, C) for a resized picture.

        Training does not notice 8 bits. Scoring needs `exact`, bit for bit what inference computes.
        """
        entry = self._entry(picture, exact)
        return entry["features"] if exact else entry["features"] * entry["scale"]

    def fill(self, picture: np.ndarray, exact: bool) -> None:
        """Makes this picture's entry, or keeps the existing one from being evicted."""
        path = self._path(picture, exact)
        self._unused.pop(path, None)
        try:
            os.utime(path)
        except FileNotFoundError:
            self._entry(picture, exact)

    def _entry(self, picture: np.ndarray, exact: bool) -> dict[str, Tensor]:
        path = self._path(picture, exact)
        try:
            return load(path.read_bytes())
        except (FileNotFoundError, SafetensorError):
            entry = self._compute(picture, exact)
        self._store(path, save(entry))
        return entry

    def _compute(self, picture: np.ndarray, exact: bool) -> dict[str, Tensor]:
        device = self.model.device
        with torch.no_grad(), precision(device, self._dtype(exact)):
            features = self.model.frozen_features(to_device(stack([picture]), device))
        features = features[0].permute(1, 2, 0).float().cpu().contiguous()
        if exact:
            return {"features": features}
        scale = features.abs().amax((0, 1)).clamp(min=1e-6) / 127
        return {"features": (features / scale).round().to(torch.int8), "scale": scale}

    def _store(self, path: Path, content: bytes) -> None:
        while self._room < len(content) and self._unused:
            oldest = next(iter(self._unused))
            del self._unused[oldest]
            if oldest.exists():
                self._room += oldest.stat().st_size
                oldest.unlink(missing_ok=True)
        if self._room >= len(content):
            self._room -= len(content)
            with replacing(path) as scratch:
                scratch.write_bytes(content)
        elif not self.full:
            self.full = True
            log.warning(
                "The feature cache is full, so the remaining images are recomputed every epoch. "
                "For faster training, free some disk space or raise GLOAM_FEATURE_CACHE_GB."
            )

    def _dtype(self, exact: bool) -> torch.dtype:
        return (inference_dtype if exact else training_dtype)(self.model.device)

    def _path(self, picture: np.ndarray, exact: bool) -> Path:
        key = hashlib.sha256(repr((picture.shape, picture.dtype, exact, self._dtype(exact))).encode())
        key.update(np.ascontiguousarray(picture).data)
        return self.folder / f"{key.hexdigest()[:32]}.safetensors"


def pad_features(features: Sequence[Tensor]) -> Tensor:
    """(h, w, C) each -> (B, C, H, W), channels last."""
    height, width = (max(entry.shape[axis] for entry in features) for axis in (0, 1))
    batch = torch.zeros(len(features), height, width, features[0].shape[2])
    for slot, entry in zip(batch, features, strict=True):
        slot[: entry.shape[0], : entry.shape[1]] = entry
    return batch.permute(0, 3, 1, 2)


def _limit() -> float:
    try:
        return float(os.environ.get("GLOAM_FEATURE_CACHE_GB") or _DEFAULT_LIMIT_GB) * 1e9
    except ValueError as error:
        raise GloamError("GLOAM_FEATURE_CACHE_GB must be a plain number of gigabytes, such as 20.") from error


def _model_key(model: HTC) -> str:
    config = model.config
    key = hashlib.sha256(
        repr((_FORMAT_VERSION, model.device.type, config.pixel_mean, config.pixel_std, config.bgr)).encode()
    )
    trained = {name for name, weight in model.backbone.named_parameters() if weight.requires_grad}
    for name, tensor in model.backbone.state_dict().items():
        if name not in trained:
            key.update(tensor.cpu().numpy().tobytes())
    return f"{config.backbone}-{key.hexdigest()[:16]}"
