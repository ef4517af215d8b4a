"""SAM 2.1, prompted with boxes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch

from gloam.media.orientation import Box
from gloam.support import rle
from gloam.support.devices import precision, training_dtype
from gloam.support.hub import Published, load_pretrained

REPOSITORY = "facebook/sam2.1-hiera-tiny"
_WEIGHTS = Published(
    REPOSITORY,
    "de431c4043854a71d8101e17995dfe596bf101a5",
    "48c14467e5cf9e51870511feb72c89688e82dd74523142c0538b663e193ac2a7",
)
_MEAN, _STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
_NATIVE_SIDE, _CLOSE_SIDE = 1024, 256
# For each input side: its cost in close-ups, and the least object that it serves, as a share of the picture.
_SIDES = {512: (4, 1 / 16), 768: (10, 1 / 32), _NATIVE_SIDE: (20, 0)}
_SURROUNDINGS = 1.0  # of a close-up, on each side of its box
_BOXES_AT_ONCE = 8
_FOREGROUND_LOGIT = -1.0  # at 0, SAM leaves pinholes in large objects


type _View = tuple[int, int, int, int]


class Guess(NamedTuple):
    mask: rle.Rle
    confidence: float  # SAM's own estimate of its IoU


class Segmenter:
    """Loads networks on first use, so that a pass served from the cache never pays for one."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._networks: dict[int, Any] = {}

    def __call__(self, pixels: np.ndarray, boxes: Sequence[Box]) -> list[Guess]:
        """One mask for each box of an (H, W, 3) image, clipped to that box."""
        height, width = pixels.shape[:2]
        side, apart = _NATIVE_SIDE, np.zeros(len(boxes), bool)
        if self.device.type != "cuda":
            side, apart = _cheapest(np.array(boxes) / [width, height, width, height])
        together = [box for box, alone in zip(boxes, apart, strict=True) if not alone]
        whole = iter(self._guesses(pixels, together, (0, 0, width, height), side) if together else ())
        return [
            self._guesses(pixels, [box], _around(box, width, height), _CLOSE_SIDE)[0]
            if alone
            else next(whole)
            for box, alone in zip(boxes, apart, strict=True)
        ]

    @torch.inference_mode()
    def _guesses(self, pixels: np.ndarray, boxes: Sequence[Box], view: _View, side: int) -> list[Guess]:
        (height, width), (left, top, right, bottom) = pixels.shape[:2], view
        relative = (torch.tensor(boxes) - torch.tensor(2 * [left, top])) / torch.tensor(
            2 * [right - left, bottom - top]
        )
        relative = relative.float()
        if side not in self._networks:
            self._networks[side] = _load_network(side).to(self.device)
        network = self._networks[side]

        image = torch.from_numpy(_network_input(pixels[top:bottom, left:right], side)).permute(2, 0, 1)[None]
        with precision(self.device, training_dtype(self.device)):
            embeddings = [level.float() for level in network.get_image_embeddings(image.to(self.device))]
        guesses = []
        # Prompts stay in full precision: bfloat16 would move their corners by pixels.
        for start in range(0, len(boxes), _BOXES_AT_ONCE):
            chunk = slice(start, start + _BOXES_AT_ONCE)
            prompts = (relative[None, chunk] * side).to(self.device)
            output = network(image_embeddings=embeddings, input_boxes=prompts, multimask_output=False)
            maps = output.pred_masks[0, :, 0].cpu().numpy()  # (boxes, side / 4, side / 4)
            confidences = output.iou_scores[0, :, 0].tolist()
            for box, logits, confidence in zip(boxes[chunk], maps, confidences, strict=True):
                guesses.append(Guess(_clipped_mask(logits, box, view, width, height), confidence))
        return guesses


def _cheapest(relative_boxes: np.ndarray) -> tuple[int, np.ndarray]:
    """The side at which to see the whole picture, and (N,) which objects get a close-up instead."""
    shares = np.sqrt((relative_boxes[:, 2:] - relative_boxes[:, :2]).prod(1))

    def cost(side: int) -> int:
        apart = shares < _SIDES[side][1]
        return apart.sum() + _SIDES[side][0] * (not apart.all())

    side = min(_SIDES, key=cost)
    return side, shares < _SIDES[side][1]


def _around(box: Box, width: int, height: int) -> _View:
    reach = _SURROUNDINGS * max(box[2] - box[0], box[3] - box[1], 16)
    left, top, right, bottom = np.rint(np.add(box, [-reach, -reach, reach, reach])).astype(int).tolist()
    return max(left, 0), max(top, 0), min(right, width), min(bottom, height)


def _load_network(side: int) -> Any:
    from transformers import Sam2Config, Sam2Model

    config: Any = Sam2Config()  # its defaults describe hiera-tiny
    config.prompt_encoder_config.image_size = side
    config.vision_config.backbone_feature_sizes = [[side // stride] * 2 for stride in (4, 8, 16)]
    network = Sam2Model(config)
    names = list(network.state_dict())  # the file also holds the parts for video
    load_pretrained(
        _WEIGHTS, lambda weights: network.load_state_dict({name: weights[name] for name in names})
    )
    return network.eval()


def _network_input(pixels: np.ndarray, side: int) -> np.ndarray:
    shrinking = min(pixels.shape[:2]) > side
    square = cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)
    return (square.astype(np.float32) / 255 - _MEAN) / _STD


def _clipped_mask(logits: np.ndarray, box: Box, view: _View, width: int, height: int) -> rle.Rle:
    """Scales up only the box's part of the logit map of `view`."""
    left, top, right, bottom = (math.floor(edge + 0.5) for edge in box)
    scale_x, scale_y = logits.shape[1] / (view[2] - view[0]), logits.shape[0] / (view[3] - view[1])
    to_logits = np.array(
        [
            [scale_x, 0, (left - view[0] + 0.5) * scale_x - 0.5],
            [0, scale_y, (top - view[1] + 0.5) * scale_y - 0.5],
        ]
    )
    patch = cv2.warpAffine(
        logits,
        to_logits,
        (right - left, bottom - top),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return rle.encode(patch > _FOREGROUND_LOGIT, left, top, width, height)
