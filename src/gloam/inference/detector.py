"""The object that users call on pictures."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, overload

import numpy as np
import torch

from gloam.defaults import DEFAULT_MODEL, SCORE
from gloam.detections import Detections
from gloam.devices import choose_device, inference_dtype, precision
from gloam.errors import GloamError
from gloam.files import PathLike
from gloam.inference.batching import padded, resize, stack
from gloam.media.images import ImageSource, read_image
from gloam.model.htc import HTC
from gloam.model.structures import Images, Predictions, to_device
from gloam.threads import prefetch
from gloam.weights.model_file import load_model

_ACCELERATOR_BATCH = 4


class Prepared(NamedTuple):
    picture: np.ndarray  # resized for the model
    width: int  # of the original
    height: int


class Detector:
    """Finds objects in pictures. Make one with `gloam.load`."""

    def __init__(
        self,
        model: HTC,
        notes: Mapping[str, Any] | None = None,
        make_batch: Callable[[Sequence[np.ndarray]], Images] = stack,
    ) -> None:
        self.model = model
        self.notes = notes or {}  # the model file's record of how it was made
        self._make_batch = make_batch

    @property
    def classes(self) -> tuple[str, ...]:
        return self.model.classes

    @overload
    def __call__(
        self, source: list[ImageSource] | tuple[ImageSource, ...], *, score: float = ..., masks: bool = ...
    ) -> list[Detections]: ...

    @overload
    def __call__(self, source: ImageSource, *, score: float = ..., masks: bool = ...) -> Detections: ...

    def __call__(
        self,
        source: ImageSource | list[ImageSource] | tuple[ImageSource, ...],
        *,
        score: float = SCORE,
        masks: bool = False,
    ) -> Detections | list[Detections]:
        """The objects that score above `score`: one result for a picture, a list for a list."""
        if isinstance(source, list | tuple):
            return list(self.stream(source, score=score, masks=masks))
        return next(self.run([self.prepare(source)], score, masks))

    def stream(
        self, sources: Iterable[ImageSource], *, score: float = SCORE, masks: bool = False
    ) -> Iterator[Detections]:
        """One result for each source, in order, decoding a few pictures ahead."""
        # Arrays are read at once: a camera loop may refill the same buffer for its next frame.
        taken = (source.copy() if isinstance(source, np.ndarray) else source for source in sources)
        return self.run(prefetch(self.prepare, taken), score, masks)

    def prepare(self, source: ImageSource) -> Prepared:
        return self.prepare_pixels(read_image(source))

    def prepare_pixels(self, pixels: np.ndarray) -> Prepared:
        return Prepared(resize(pixels, self.model.config), pixels.shape[1], pixels.shape[0])

    def run(self, prepared: Iterable[Prepared], score: float, masks: bool) -> Iterator[Detections]:
        self._check_request(score, masks)
        batch_size = 1 if self.model.device.type == "cpu" else _ACCELERATOR_BATCH
        # Only pictures of one padded size share a batch, so that none changes another's result.
        for _, alike in itertools.groupby(prepared, lambda item: [*map(padded, item.picture.shape[:2])]):
            while batch := list(itertools.islice(alike, batch_size)):
                found = self._predict([item.picture for item in batch], score, masks)
                yield from (self._detections(found, index, item) for index, item in enumerate(batch))

    def _check_request(self, score: float, masks: bool) -> None:
        if not 0 <= score <= 1:
            raise GloamError(f"A score threshold lies between 0 and 1, not at {score}.")
        if masks and not self.model.config.mask_heads:
            raise GloamError("This model has no mask heads. Leave out --masks, or train one with masks.")

    @torch.inference_mode()
    def _predict(self, pictures: Sequence[np.ndarray], score: float, masks: bool) -> Predictions:
        device = self.model.device
        images = to_device(self._make_batch(pictures), device)
        with precision(device, inference_dtype(device)):
            found = self.model.eval()(images, masks, score)
        return to_device(found, torch.device("cpu"))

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


def load(model: PathLike | None = None, *, device: str | None = None) -> Detector:
    """Opens a model file, a run folder's model or, by default, the packaged ExDark model."""
    where = choose_device(device)
    stored = load_model(DEFAULT_MODEL if model is None else model)
    return Detector(stored.model.place(where), stored.notes)
