"""Times what users call besides the network itself, through the command line and through Python.

python -m tools.everyday EXDARK [--only WORD...]

Each row is one run in a new process. Python's clock starts once gloam is imported, the command's at launch.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image

import gloam
from gloam.data.coco.writing import write_labels
from gloam.data.formats import open_dataset
from gloam.support.files import write_json
from tools.processes import apart


def make_inputs(data):
    dataset = open_dataset(data)
    train = dataset.split("train").samples
    for count in (1, 10, 1000):
        Path(f"{count}").mkdir()
        for sample in train[7 :: len(train) // count][:count] if count < 1000 else train[::3]:
            Path(f"{count}", sample.path.name).symlink_to(sample.path.resolve())
    Image.open(train[len(train) // 3].path).convert("RGB").resize((4000, 3000)).save("large.jpg", quality=92)
    Path("large").mkdir()
    for number, sample in enumerate(train[11 :: len(train) // 10][:10]):
        Image.open(sample.path).convert("RGB").resize((4000, 3000)).save(f"large/{number}.jpg", quality=92)
    write_labels(dataset.having(train[:: len(train) // 30][:30]), Path("boxes/labels.json"))
    scored_set("scored", [sample.path.resolve() for sample in dataset.samples], 5000)


def scored_set(folder, pictures, count, classes=80):
    """Real pictures with 7 generated boxes each, and 100 detections near them."""
    random = np.random.default_rng(0)
    boxes, labels = random.uniform(10, 120, (count, 7, 4)).round(1), random.integers(classes, size=(count, 7))
    content = {
        "images": [{"id": n, "file_name": str(pictures[n % len(pictures)])} for n in range(count)],
        "categories": [{"id": n, "name": f"class {n}"} for n in range(classes)],
        "annotations": [
            {"image_id": n, "category_id": label, "bbox": box}
            for n in range(count)
            for box, label in zip(boxes[n].tolist(), labels[n].tolist(), strict=True)
        ],
    }
    write_json(Path(folder, "labels.json"), content)
    found = []
    for n in range(count):
        near = random.integers(7, size=100)
        moved = np.abs(boxes[n, near] + random.normal(0, 12, (100, 4))).round(1)
        rows = zip(
            moved.tolist(), labels[n, near].tolist(), random.random(100).round(4).tolist(), strict=True
        )
        found += (
            {"image_id": n, "category_id": label, "bbox": box, "score": score} for box, label, score in rows
        )
    write_json(Path(f"{folder}.json"), found)


WAYS = ("command", "python")
# What it is, its command, and the same call.
JOBS = [
    ("start-up to the first result", "detect 1", ("detect", "1", {})),
    ("a folder of 10", "detect 10", ("detect", "10", {})),
    ("a folder of 1,000", "detect 1000", ("detect", "1000", {})),
    ("12 megapixels with masks", "detect large.jpg --masks", ("detect", "large.jpg", {"masks": True})),
    ("ten photos of 12 megapixels", "detect large", ("detect", "large", {})),
    (
        "scoring 5,000",
        "eval scored --detections scored.json",
        ("evaluate", "scored", {"detections": "scored.json", "out": "api"}),
    ),
    ("masks for 30 images", "masks boxes --out cli.json", ("make_masks", "boxes", {"out": "api.json"})),
]


def peak_resident_bytes():
    """Linux's own count, where there is one: `ru_maxrss` starts from the parent's."""
    if (status := Path("/proc/self/status")).exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def by_command(command):
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "gloam", *command.split()],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"gloam {command} failed"
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 2**20:.2f} GiB"


def by_call(name, source, options):
    function, inside = getattr(gloam, name), []
    if name != "detect":
        start = time.perf_counter()
        function(source, **options)
        return f"{time.perf_counter() - start:.1f} s"
    start = time.perf_counter()
    detector = gloam.load()
    loading, network = time.perf_counter() - start, detector.model.forward

    def timed(*arguments):
        began = time.perf_counter()
        found = network(*arguments)
        inside.append(time.perf_counter() - began)
        return found

    with patch.object(detector.model, "forward", timed):
        function(source, model=detector, **options)
    seconds, peak = time.perf_counter() - start - loading, peak_resident_bytes() / 2**30
    outside = f"{1 - sum(inside) / seconds:.1%} outside the network"
    return f"{loading:.1f} s to load, then {seconds:.1f} s, {outside}, {peak:.2f} GiB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", default=[""], help="the rows whose titles hold one of these")
    parser.add_argument("--through", nargs="+", choices=WAYS, default=WAYS)
    arguments = parser.parse_args()
    data = arguments.data.resolve()

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        apart(make_inputs, data)  # a child's peak memory starts from its parent's, so this one stays small
        for title, command, call in JOBS:
            if any(word in title for word in arguments.only):
                for way in arguments.through:
                    os.environ["GLOAM_CACHE"] = f"{way} cache"  # so that neither finds the other's masks
                    figures = by_command(command) if way == "command" else apart(by_call, *call)
                    print(f"{title}, {way}: {figures}", flush=True)


if __name__ == "__main__":
    main()
