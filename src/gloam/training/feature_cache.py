"""Outputs of the frozen backbone, kept on disk so that each is computed once and not every epoch."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from gloam.detectors.batching import stack
from gloam.detectors.speedups import chosen_precision, for_inference
from gloam.model.htc import HTC
from gloam.model.structures import Images, to_device
from gloam.support.devices import memory_explained, precision
from gloam.training.cache_room import CacheRoom

_FORMAT_VERSION = 3  # part of every key, so another version's entries are simply never found


class FeatureCache:
    """Entries are found by the frozen weights and the resized pixels, so none can go stale."""

    def __init__(self, model: HTC, mixed_precision: bool, room: CacheRoom) -> None:
        automatic = chosen_precision("auto", model)
        self._precisions = {True: automatic, False: automatic if mixed_precision else "float32"}  # by `exact`
        self._networks = {name: for_inference(model, name) for name in self._precisions.values()}
        self.room, self.folder = room, room.folder_for(_model_key(model))

    def features(
        self, picture: np.ndarray, exact: bool, keep: bool = True, cells: tuple[slice, ...] = ()
    ) -> Tensor:
        """(h, w, C) for a resized picture, or for those `cells` of it.

        Training does not notice 8 bits. Scoring needs `exact`, bit for bit what inference computes.
        """
        entry = (self._entry if keep else self._compute)(picture, exact)
        return entry["features"][cells] if exact else entry["features"][cells] * entry["scale"]

    def fill(self, picture: np.ndarray, exact: bool) -> None:
        """Makes this picture's entry, or keeps the existing one from being evicted."""
        if not self.room.keep(self._path(picture, exact)):
            self._entry(picture, exact)

    def _entry(self, picture: np.ndarray, exact: bool) -> dict[str, Tensor]:
        path = self._path(picture, exact)
        try:
            return load(path.read_bytes())
        except FileNotFoundError, SafetensorError:
            entry = self._compute(picture, exact)
        self.room.store(path, save(entry))
        return entry

    def _compute(self, picture: np.ndarray, exact: bool) -> dict[str, Tensor]:
        network = self._networks[self._precisions[exact]]
        features = features_alone(network, picture, torch.float32).contiguous()  # each layer knows its type
        if exact:
            return {"features": features}
        scale = features.abs().amax((0, 1)).clamp(min=1e-6) / 127
        return {"features": (features / scale).round().to(torch.int8), "scale": scale}

    def _path(self, picture: np.ndarray, exact: bool) -> Path:
        arithmetic = self._precisions[exact]
        key = hashlib.sha256(repr((picture.shape, picture.dtype, exact, arithmetic)).encode())
        key.update(np.ascontiguousarray(picture).data)
        return self.folder / f"{key.hexdigest()[:32]}.safetensors"


def features_alone(model: HTC, picture: np.ndarray, dtype: torch.dtype) -> Tensor:
    """(h, w, C) on the model's device. In a batch, its padding would change a transformer's features."""
    device = model.device
    remedy = "Close other programs, or start a new run with a lower short_side in --config."
    with memory_explained(device, remedy), torch.no_grad(), precision(device, dtype):
        return model.frozen_features(to_device(stack([picture]), device))[0].permute(1, 2, 0).float()


def with_features(images: Images, features: Sequence[Tensor], stride: int) -> Images:
    """Pads each picture's (h, w, C) features as far as its pixels are."""
    height, width = (side // stride for side in images.pixels.shape[2:])
    batch = features[0].new_zeros(len(features), height, width, features[0].shape[2])
    for slot, entry in zip(batch, features, strict=True):
        slot[: entry.shape[0], : entry.shape[1]] = entry
    return images._replace(frozen=batch.permute(0, 3, 1, 2))


def _model_key(model: HTC) -> str:
    config = model.config
    seeing = config.pixel_mean, config.pixel_std, config.bgr, config.windowed
    key = hashlib.sha256(repr((_FORMAT_VERSION, model.device.type, *seeing)).encode())
    trained = {name for name, weight in model.backbone.named_parameters() if weight.requires_grad}
    for name, tensor in model.backbone.state_dict().items():
        if name not in trained:
            key.update(tensor.cpu().numpy().tobytes())
    return f"{config.backbone}-{key.hexdigest()[:16]}"
