"""Any object detector that transformers loads, with its own resizing and post-processing."""

import copy
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
import torch

from gloam.detections import Detections
from gloam.detectors.foreign.common import cause, detections
from gloam.detectors.foreign.hub_files import load_hub_model
from gloam.detectors.protocol import Fitted, Traits
from gloam.support.devices import memory_explained
from gloam.support.errors import GloamError

_NO_NAME = "N/A"  # fills the gaps in COCO's numbering
_SOFTMAX_FAMILIES = ("detr", "table-transformer", "yolos")
_SHRINKS_FLOATS = ("rf_detr",)  # and so would lose by rounding to bytes in between
_STRIDE = 32
_THINNEST = 32  # long sides to a short one, beyond which a processor would leave a side no pixels
_CPU_EFFORT, _ACCELERATOR_GAIN = 3.0, 20


class HubFinder:
    def __init__(self, source: str, name: str, device: torch.device) -> None:
        network, self._processor = load_hub_model(source)
        self.module = network.to(device)
        self._post_process = _post_processing(network.config, self._processor)
        names = {label: name for label, name in network.config.id2label.items() if name != _NO_NAME}
        classes = tuple(dict.fromkeys(names[label] for label in sorted(names)))
        self._places = {label: classes.index(name) for label, name in names.items()}
        self._sizes: dict[str, dict[str, int]] = {}  # the processor's settings that --size replaces
        self.traits = Traits(
            name=name,
            classes=classes,
            size=min(_sides(self._processor.size).values(), default=Traits.size),
            device=str(device),
            effort=_CPU_EFFORT if device.type == "cpu" else _CPU_EFFORT / _ACCELERATOR_GAIN,
        )
        self._own_size = self.traits.size

    def fit(self, pixels: np.ndarray) -> Fitted:
        height, width = pixels.shape[:2]
        if (least := max(height, width) // _THINNEST) > min(height, width):
            pixels = cv2.resize(pixels, (max(width, least), max(height, least)))
        if self.module.config.model_type in _SHRINKS_FLOATS:
            pixels = pixels.astype(np.float32)
        resized = self._processed(pixels, do_rescale=False, do_normalize=False, do_pad=False)["pixel_values"]
        return Fitted(resized[0].permute(1, 2, 0).contiguous().numpy(), width, height)

    def find(self, pictures: Sequence[Fitted], score: float, masks: bool) -> list[Detections]:
        return [self._find(picture, score) for picture in pictures]

    def at_size(self, size: int) -> HubFinder:
        def scaled(setting: Any) -> dict[str, int]:
            sides = _sides(setting)
            step = _stride(self.module.config) if "height" in sides else 1
            return {
                key: max(round(side * size / self._own_size / step), 1) * step for key, side in sides.items()
            }

        other = copy.copy(self)
        if size != self._own_size:
            settings = {key: getattr(self._processor, key, None) for key in ("size", "pad_size")}
            other._sizes = {key: scaled(setting) for key, setting in settings.items() if setting}
        else:
            other._sizes = {}
        effort = self.traits.effort * (size / self.traits.size) ** 2
        other.traits = replace(self.traits, size=size, effort=effort)
        return other

    def digest(self) -> str:
        digest = hashlib.sha256(repr((self.traits.classes, self._processor.size, self._sizes)).encode())
        for tensor in self.module.state_dict().values():
            digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()[:12]

    def _processed(self, pixels: np.ndarray, **steps: bool) -> Any:
        picture = torch.tensor(pixels).permute(2, 0, 1)
        options = self._sizes | steps
        return self._processor(picture, return_tensors="pt", input_data_format="channels_first", **options)

    @torch.inference_mode()
    def _find(self, picture: Fitted, score: float) -> Detections:
        device = self.module.device
        try:
            with memory_explained(device, "Close other programs, or use a smaller --size."):
                inputs = self._processed(picture.pixels, do_resize=False).to(device)
                # A network that was trained on padded pictures gives its boxes in fractions of those.
                seen = tuple(inputs["pixel_values"].shape[2:])
                (found,) = self._post_process(self.module(**inputs), threshold=score, target_sizes=[seen])
            boxes, scores, labels = (found[key].cpu().numpy() for key in ("boxes", "scores", "labels"))
            boxes = boxes.reshape(len(scores), 4)
        except (RuntimeError, ValueError, TypeError, KeyError, AttributeError) as error:
            remedy = (
                "Leave out --size" if self._sizes else "Wrap it in a function and give that to gloam.load"
            )
            raise GloamError(f"Cannot detect with {self.traits.name} ({cause(error)}). {remedy}.") from error
        places = np.array([self._places.get(label, -1) for label in labels.tolist()], int)
        named = places >= 0
        return detections(boxes[named], scores[named], places[named], self.traits.classes, picture, score)


def _stride(config: Any) -> int:
    """What the sides of a network's fixed input must be multiples of."""
    if config.model_type == "rf_detr":
        return config.backbone_config.patch_size * config.backbone_config.num_windows
    return _STRIDE


def _sides(setting: Any) -> dict[str, int]:
    return {key: side for key, side in dict(setting or {}).items() if side}


def _post_processing(config: Any, processor: Any) -> Callable[..., Any]:
    """The processor's own, unless it was saved from a family whose head scores classes the other way.

    A softmax head has a last class for "no object". A sigmoid head scores each class alone.
    """
    import transformers

    if config.model_type in _SOFTMAX_FAMILIES or not getattr(config, "use_focal_loss", True):
        processor = transformers.DetrImageProcessor()
    elif type(processor).__name__.startswith(("Detr", "Yolos")):
        processor = transformers.DeformableDetrImageProcessor()
    if not hasattr(processor, "post_process_object_detection"):
        raise GloamError(
            f"transformers cannot turn a '{config.model_type}' model's output into boxes with its "
            f"{type(processor).__name__}. Wrap it in a function and give that to gloam.load."
        )
    return processor.post_process_object_detection
