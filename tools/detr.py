"""facebook/detr-resnet-50 as transformers alone runs it: the benchmark's rival, and a check of `hf:` models.

python -m tools.detr PICTURE...    how far gloam's boxes for that model lie from transformers' own
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import gloam
from gloam.detections import Detections
from gloam.support.hub import pretrained_file

REPOSITORY = "facebook/detr-resnet-50"
_FILES = ("model.safetensors", "config.json", "preprocessor_config.json")
_SCORE = 0.01


class Detr:
    def __init__(self, device):
        from transformers import AutoImageProcessor, AutoModelForObjectDetection

        folder, *_ = [pretrained_file(REPOSITORY, name).parent for name in _FILES]
        self._processor = AutoImageProcessor.from_pretrained(folder)
        self._model = AutoModelForObjectDetection.from_pretrained(folder).eval().to(device)
        names = self._model.config.id2label
        self.classes = tuple(names.get(label, "N/A") for label in range(max(names) + 1))

    @torch.inference_mode()
    def __call__(self, source, score):
        image = Image.open(source).convert("RGB") if isinstance(source, Path) else Image.fromarray(source)
        outputs = self._model(**self._processor(image, return_tensors="pt").to(self._model.device))
        found = self._processor.post_process_object_detection(outputs, score, [image.size[::-1]])[0]
        boxes, scores = (found[key].float().cpu().numpy() for key in ("boxes", "scores"))
        return Detections(boxes, scores, found["labels"].cpu().numpy(), self.classes, *image.size)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", nargs="+", type=Path)
    pictures = parser.parse_args().pictures
    published, detector = Detr("cpu"), gloam.load(f"hf:{REPOSITORY}", device="cpu")
    for picture in pictures:
        ours, theirs = detector(picture, score=_SCORE), published(picture, _SCORE)
        theirs = theirs[np.argsort(-theirs.scores, kind="stable")]
        theirs = theirs[np.array(theirs.names, str) != "N/A"]
        if list(ours.names) != list(theirs.names):
            raise SystemExit(f"{picture}: gloam finds {ours}, and transformers {theirs}")
        within = theirs.boxes.clip(0, [theirs.width, theirs.height] * 2)
        print(
            f"{picture.name}: {len(ours)} boxes, within {np.abs(ours.boxes - within).max(initial=0):.2g} px; "
            f"scores within {np.abs(ours.scores - theirs.scores).max(initial=0):.2g}"
        )


if __name__ == "__main__":
    main()
