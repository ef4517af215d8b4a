"""The object that users call on pictures."""

import copy
import itertools
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np
import torch

from gloam.defaults import SCORE, Tile
from gloam.detections import Detections
from gloam.devices import choose_device
from gloam.errors import GloamError
from gloam.files import PathLike
from gloam.inference.batching import padded, resize
from gloam.inference.engine import Engine, TorchEngine
from gloam.inference.export.runtimes import ExportedEngine
from gloam.inference.tiling import Window, merge, windows
from gloam.media.images import ImageSource, is_image, read_image
from gloam.media.video import Frame, check_stride, is_video, read_frames
from gloam.model.htc import HTC
from gloam.model.structures import Predictions
from gloam.threads import failing_last, prefetch
from gloam.weights.model_file import exported_file, load_model

_ACCELERATOR_BATCH = 4


class Prepared(NamedTuple):
    picture: np.ndarray  # resized for the model
    width: int  # of the original
    height: int
    tiles: Sequence[Window] = ()
    original: np.ndarray | None = None  # kept only where there are tiles to cut from it


class Detector:
    """Finds objects in pictures. Make one with `gloam.load`."""

    def __init__(self, engine: Engine, notes: Mapping[str, Any] | None = None) -> None:
        self.engine, self.config, self.classes = engine, engine.config, engine.classes
        self.notes = notes or {}  # the model file's record of how it was made

    @property
    def model(self) -> HTC:
        """The PyTorch module."""
        if not isinstance(self.engine, TorchEngine):
            raise GloamError("An exported model has no PyTorch module. Load the model that it was made from.")
        self.engine.replays = None  # a graph would go on reading weights that the caller may now replace
        return self.engine.model

    def digest(self) -> str:
        """Tells this model, at this size, from any other."""
        resized = self.config.short_side != self.engine.config.short_side
        return self.engine.digest() + f" at {self.config.short_side} px" * resized

    def at_size(self, size: int | None) -> Detector:
        """The same model, seeing pictures with a short side of `size` px."""
        if size is None or size == self.config.short_side:
            return self
        if isinstance(self.engine, ExportedEngine):
            raise GloamError(
                f"This export works at {self.config.short_side} px alone. Leave out --size, or export the "
                "model again with it."
            )
        sized = copy.copy(self)
        sized.config = self.engine.config.at_size(size)
        return sized

    @overload
    def __call__(
        self,
        source: list[ImageSource] | tuple[ImageSource, ...],
        *,
        score: float = ...,
        masks: bool = ...,
        tile: Tile = ...,
        size: int | None = ...,
    ) -> list[Detections]: ...

    @overload
    def __call__(
        self,
        source: ImageSource,
        *,
        score: float = ...,
        masks: bool = ...,
        tile: Tile = ...,
        size: int | None = ...,
    ) -> Detections: ...

    def __call__(
        self,
        source: ImageSource | list[ImageSource] | tuple[ImageSource, ...],
        *,
        score: float = SCORE,
        masks: bool = False,
        tile: Tile = None,
        size: int | None = None,
    ) -> Detections | list[Detections]:
        """The objects that score above `score`: one result for a picture, a list for a list."""
        if size is not None:
            return self.at_size(size)(source, score=score, masks=masks, tile=tile)
        if isinstance(source, list | tuple):
            return list(self.stream(source, score=score, masks=masks, tile=tile))
        if isinstance(source, str | os.PathLike) and is_video(Path(source)):
            raise GloamError(f"{source} is a video. Loop over detector.stream(path) for its frames.")
        return next(self.run([self.prepare_pixels(read_image(source), tile)], score, masks))

    def stream(
        self,
        sources: Iterable[ImageSource] | PathLike,
        *,
        score: float = SCORE,
        masks: bool = False,
        tile: Tile = None,
        stride: int = 1,
        size: int | None = None,
    ) -> Iterator[Detections]:
        """One result for each picture, or each frame of a video file, decoding a few pictures ahead."""
        if size is not None:
            return self.at_size(size).stream(sources, score=score, masks=masks, tile=tile, stride=stride)
        check_stride(stride)
        if isinstance(sources, str | os.PathLike):
            if Path(sources).is_dir():
                raise GloamError(f"{sources} is a folder. Pass a list of its files, or use gloam.detect.")
            if not is_image(Path(sources)):
                return self._stream_video(Path(sources), stride, score, masks, tile)
            sources = [sources]
        # Arrays are read at once: a camera loop may refill the same buffer for its next frame.
        chosen = itertools.islice(sources, 0, None, stride)
        taken = (source.copy() if isinstance(source, np.ndarray) else source for source in chosen)
        return self.run(
            prefetch(lambda source: self.prepare_pixels(read_image(source), tile), taken), score, masks
        )

    def prepare_pixels(self, pixels: np.ndarray, tile: Tile = None) -> Prepared:
        height, width = pixels.shape[:2]
        tiles = windows(width, height, self.config, tile)
        return Prepared(resize(pixels, self.config), width, height, tiles, pixels if tiles else None)

    def run(self, prepared: Iterable[Prepared], score: float, masks: bool) -> Iterator[Detections]:
        self._check_request(score, masks)
        waiting: deque[Sequence[Window]] = deque()

        def views() -> Iterator[Prepared]:
            for item in prepared:
                waiting.append(item.tiles)
                yield item
                if item.original is not None:
                    yield from (self.prepare_pixels(tile.crop(item.original), False) for tile in item.tiles)

        results = self._each(views(), score, masks)
        for whole in results:
            parts = [(tile, next(results)) for tile in waiting.popleft()]
            yield merge(whole, parts, self.config) if parts else whole

    def _stream_video(
        self, path: Path, stride: int, score: float, masks: bool, tile: Tile
    ) -> Iterator[Detections]:
        moments: deque[tuple[int, float]] = deque()

        def frames() -> Iterator[Frame]:
            for frame in read_frames(path, stride, past_damage=True):
                moments.append((frame.number, frame.seconds))
                yield frame

        prepared = prefetch(lambda frame: self.prepare_pixels(frame.pixels(), tile), frames())
        for found in self.run(prepared, score, masks):
            number, seconds = moments.popleft()
            yield replace(found, frame=number, seconds=seconds)

    def _each(self, prepared: Iterable[Prepared], score: float, masks: bool) -> Iterator[Detections]:
        batch_size = 1 if self.engine.device.type == "cpu" else _ACCELERATOR_BATCH
        with failing_last(prepared) as sound:
            # Only pictures of one padded size share a batch, so that none changes another's result.
            for _, alike in itertools.groupby(sound, lambda item: [*map(padded, item.picture.shape[:2])]):
                while batch := list(itertools.islice(alike, batch_size)):
                    found = self.engine.predict([item.picture for item in batch], score, masks)
                    yield from (self._detections(found, index, item) for index, item in enumerate(batch))

    def _check_request(self, score: float, masks: bool) -> None:
        if not 0 <= score <= 1:
            raise GloamError(f"A score threshold lies between 0 and 1, not at {score}.")
        if masks and not self.config.mask_heads:
            remedy = (
                "train one with masks" if isinstance(self.engine, TorchEngine) else "export it with --masks"
            )
            raise GloamError(f"This model has no mask heads. Leave out --masks, or {remedy}.")

    def _detections(self, found: Predictions, index: int, item: Prepared) -> Detections:
        valid = found.valid[index]
        resized = np.array(item.picture.shape[1::-1] * 2, np.float32)
        original = np.array([item.width, item.height] * 2, np.float32)
        return Detections(
            boxes=np.minimum(found.boxes[index, valid].numpy() * (original / resized), original),
            scores=found.scores[index, valid].numpy(),
            labels=found.labels[index, valid].numpy(),
            classes=self.classes,
            width=item.width,
            height=item.height,
            mask_grids=None if found.masks is None else found.masks[index, valid].numpy(),
        )


def load(model: PathLike | None = None, *, size: int | None = None, device: str | None = None) -> Detector:
    """Opens a packaged model by name (by default `default`), a model file, a run folder or an export."""
    where = device_for(model, device)
    if file := exported_file(model):
        engine = ExportedEngine(file)
        return Detector(engine, engine.notes).at_size(size)
    stored = load_model(model)
    return Detector(TorchEngine(stored.model.place(where), replay=True), stored.notes).at_size(size)


def as_detector(model: PathLike | Detector | None, size: int | None, device: str | None) -> Detector:
    return model.at_size(size) if isinstance(model, Detector) else load(model, size=size, device=device)


def device_for(model: PathLike | None, name: str | None) -> torch.device:
    if not exported_file(model):
        return choose_device(name)
    if str(name).lower() not in ("none", "auto", "cpu"):
        raise GloamError(f"gloam runs an exported model on the CPU, not on '{name}'. Leave out --device.")
    return torch.device("cpu")
