"""facebook/detr-resnet-50 as published, for comparison. Writes its detections for `gloam eval --detections`.

python -m tools.detr DATA --out FILE.json [--split S] [--only CLASS...]
"""

import argparse
from pathlib import Path

import torch
from PIL import Image

from gloam.data.coco.writing import sample_entry, writing_detections
from gloam.data.formats import open_dataset
from gloam.data.splits import select
from gloam.detections import Detections
from gloam.support.console import progress
from gloam.support.devices import choose_device
from gloam.support.files import new_file
from gloam.support.hub import pretrained_file

REPOSITORY = "facebook/detr-resnet-50"
_FILES = ("model.safetensors", "config.json", "preprocessor_config.json")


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
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--split")
    parser.add_argument("--only", nargs="+", metavar="CLASS", help="of COCO's, to match another detector's")
    arguments = parser.parse_args()
    file, detr = new_file(arguments.out), Detr(choose_device())
    kept = {key: name for key, name in enumerate(detr.classes, 1) if name in (arguments.only or detr.classes)}
    samples = select(open_dataset(arguments.data), arguments.split)[1].samples
    with writing_detections(file, kept.items()) as add:
        for sample in progress(samples, "DETR"):
            records = detr(sample.path, 0).to_coco()
            add(sample_entry(sample, file), [record for record in records if record["category_id"] in kept])


if __name__ == "__main__":
    main()
