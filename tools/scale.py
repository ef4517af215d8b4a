"""Time and memory at the usual size and at ten times that, each in a new process.

python -m tools.scale EXDARK [--only training video labels photo]

Training and video use a narrow model at 96 px, so that any growth in memory stands out.
"""

import argparse
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from PIL import Image

from gloam.data.formats import open_dataset
from gloam.media.images import read_image
from gloam.media.video import writing_video
from gloam.support.files import write_json
from gloam.weights.model_file import save_model
from tests.scenes import write_scenes
from tests.support import SMALL_SETTINGS, small_model
from tools.everyday import apart, by_command


def training(steps, _):
    write_scenes(Path("data/train"), 200, seed=0)
    write_scenes(Path("data/val"), 8, seed=1)
    Path("small.toml").write_text(SMALL_SETTINGS)
    return f"train data --config small.toml --masks box --epochs {steps // 50}"


def video(frames, picture):
    save_model(small_model(short_side=96), Path("small.safetensors"), {})
    pixels = np.asarray(Image.fromarray(read_image(picture)).resize((320, 240)))
    with writing_video(Path("clip.mp4"), 1 / 25) as writer:
        for number in range(frames):
            writer.write(np.roll(pixels, number, 1), number / 25)
    return "detect clip.mp4 --model small.safetensors --csv"


def labels(images, _):
    """As large as COCO's train file, with 7.3 polygons of 24 points an image, and no pictures."""
    random, count = np.random.default_rng(0), int(7.27 * images)
    outlines = random.uniform(0, 480, (count, 48)).round(2)
    annotations = [
        {"id": n, "image_id": n % images, "category_id": n % 80, "iscrowd": 0, "area": 900.0}
        | {"bbox": outline[:4], "segmentation": [outline]}
        for n, outline in enumerate(outlines.tolist())
    ]
    content = {
        "images": [{"id": n, "file_name": f"{n}.jpg", "width": 640, "height": 480} for n in range(images)],
        "categories": [{"id": n, "name": f"class {n}"} for n in range(80)],
        "annotations": annotations,
    }
    write_json(Path("instances_train.json"), content)
    write_json(
        Path("found.json"), [{**one, "segmentation": None, "score": 0.5} for one in annotations[:images]]
    )
    return "eval instances_train.json --detections found.json"


def photo(megapixels, picture):
    height = round((megapixels * 1e6 * 3 / 4) ** 0.5)
    Image.fromarray(read_image(picture)).resize((height * 4 // 3, height)).save("large.jpg")
    return "detect large.jpg --masks"


JOBS = {
    "training": (training, 100, "steps"),
    "video": (video, 1000, "frames"),
    "labels": (labels, 11_829, "images"),
    "photo": (photo, 10, "megapixels"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=[*JOBS])
    arguments = parser.parse_args()
    samples = open_dataset(arguments.data).samples
    picture = samples[len(samples) // 3].path.resolve()
    for name in arguments.only:
        make, usual, unit = JOBS[name]
        for size in (usual, 10 * usual):
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                print(f"{name}, {size:,} {unit}: {by_command(apart(make, size, picture))}", flush=True)


if __name__ == "__main__":
    main()
