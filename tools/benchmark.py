"""Times gloam and a peer in turn on the same images, from the file to the result, one image at a time.

python -m tools.benchmark IMAGES --against detr        the default model against DETR
python -m tools.benchmark IMAGES --against r50 x101    MMDetection's HTC on the same weights, with 100 masks
"""

import argparse
import statistics
import time
import warnings
from pathlib import Path

import torch
from PIL import Image

import gloam
from gloam.defaults import SCORE
from gloam.devices import choose_device, inference_dtype, precision
from gloam.files import visible_files
from gloam.media.images import is_image
from tools import peer

_DETR = "facebook/detr-resnet-50"


def against_detr(device):
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    processor = AutoImageProcessor.from_pretrained(_DETR)
    model = AutoModelForObjectDetection.from_pretrained(_DETR).eval().to(device)

    def detr(path):
        image = Image.open(path).convert("RGB")
        outputs = model(**processor(image, return_tensors="pt").to(device))
        return processor.post_process_object_detection(outputs, SCORE, [image.size[::-1]])[0]["boxes"].cpu()

    return gloam.load(device=str(device)), detr


def against_mmdetection(name, first_image, device):
    classes = [f"class {number}" for number in range(12)]
    settings = peer.config(name, classes)
    model = peer.seeded_model(settings, first_image)
    detector = peer.as_gloam(settings, model, classes, str(device))
    model.to(device)

    def mmdetection(path):
        return model(**peer.test_batch(settings, model, path), mode="predict")[0].pred_instances.cpu()

    return lambda path: detector(path, score=0.001, masks=True).masks, mmdetection


def median_seconds(contenders, paths, device):
    """Both return results on the host, so a device's queue is empty when the clock stops."""
    times = [[] for _ in contenders]
    for path in [paths[0], *paths]:  # the first pass warms up
        for record, contender in zip(times, contenders, strict=True):
            start = time.perf_counter()
            with torch.inference_mode(), precision(device, inference_dtype(device)):
                contender(path)
            record.append(time.perf_counter() - start)
    return [statistics.median(record[1:]) for record in times]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--against", nargs="+", choices=["detr", *peer.CONFIGS], required=True)
    parser.add_argument("--images", type=int, default=20)
    parser.add_argument("--device")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", module="mmdet")
    device = choose_device(arguments.device)
    paths = list(filter(is_image, visible_files(arguments.folder)))
    paths = paths[:: max(1, len(paths) // arguments.images)][: arguments.images]
    print(f"{len(paths)} images, {device}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    for name in arguments.against:
        contenders = against_detr(device) if name == "detr" else against_mmdetection(name, paths[0], device)
        ours, theirs = median_seconds(contenders, paths, device)
        print(f"{name}: gloam {ours:.3f} s, peer {theirs:.3f} s, ratio {theirs / ours:.2f}", flush=True)


if __name__ == "__main__":
    main()
