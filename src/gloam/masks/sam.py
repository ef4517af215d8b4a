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
_NATIVE_SIDE = 1024
_BOXES_AT_ONCE = 8
_FOREGROUND_LOGIT = -1.0  # at 0, SAM leaves pinholes in large objects


class Guess(NamedTuple):
    mask: rle.Rle
    confidence: float  # SAM's own estimate of its IoU


class Segmenter:
    """Loads networks on first use, so that a pass served from the cache never pays for one."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._networks: dict[int, Any] = {}

    @torch.inference_mode()
    def __call__(self, pixels: np.ndarray, boxes: Sequence[Box]) -> list[Guess]:
        """One mask for each box of an (H, W, 3) image, clipped to that box."""
        height, width = pixels.shape[:2]
        relative = torch.tensor(boxes, dtype=torch.float32) / torch.tensor([width, height, width, height])
        side = _NATIVE_SIDE if self.device.type == "cuda" else _least_side(relative)
        if side not in self._networks:
            self._networks[side] = _load_network(side).to(self.device)
        network = self._networks[side]

        image = torch.from_numpy(_network_input(pixels, side)).permute(2, 0, 1)[None]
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
                guesses.append(Guess(_clipped_mask(logits, box, width, height), confidence))
        return guesses


def _least_side(relative_boxes: torch.Tensor) -> int:
    """The native side costs five times the smallest, and only small objects gain much from it."""
    smallest = float((relative_boxes[:, 2:] - relative_boxes[:, :2]).prod(1).min().sqrt())
    return 512 if smallest >= 1 / 16 else 768 if smallest >= 1 / 32 else _NATIVE_SIDE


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


def _clipped_mask(logits: np.ndarray, box: Box, width: int, height: int) -> rle.Rle:
    """Scales up only the box's part of a whole-image logit map."""
    left, top, right, bottom = (math.floor(edge + 0.5) for edge in box)
    scale_x, scale_y = logits.shape[1] / width, logits.shape[0] / height
    to_logits = np.array(
        [[scale_x, 0, (left + 0.5) * scale_x - 0.5], [0, scale_y, (top + 0.5) * scale_y - 0.5]]
    )
    patch = cv2.warpAffine(
        logits,
        to_logits,
        (right - left, bottom - top),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return rle.encode(patch > _FOREGROUND_LOGIT, left, top, width, height)
