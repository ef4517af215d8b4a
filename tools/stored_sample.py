"""Makes a tiny sample of every file that gloam stores, for `tests/test_stored.py` to open ever after.

python -m tools.stored_sample tests/stored/VERSION.tar.xz

The networks hold no real weights: every tensor repeats a few numbers, so that 90 MB pack into a few kB.
"""

import json
import os
import sys
import tarfile
import tempfile
from contextlib import chdir, suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np

import gloam
from gloam.training.optimizer import Optimizer
from tests.support import coco_content, save_coco

SETTINGS = """[model]
short_side = 64
channels = 8
box_channels = 8
mask_channels = 8
proposals = 20
windowed = true
[recipe]
least_epoch_images = 1
"""
JOB = {"score": 0.2, "pictures": False, "device": "cpu", "precision": "float32"}
JOURNAL, FOLDER = Path("detect/.gloam-detect/journal.jsonl"), "<folder>"
_PERIOD = 61


def repeat_tensors(file):
    """In place, so that the header stays just as that release wrote it."""
    content = bytearray(file.read_bytes())
    length = int.from_bytes(content[:8], "little")
    for name, entry in json.loads(content[8 : 8 + length]).items():
        if name != "__metadata__" and entry["dtype"] == "F32":
            start, end = entry["data_offsets"]
            values = np.frombuffer(content, np.float32, (end - start) // 4, 8 + length + start)
            values[:] = np.resize(values[:_PERIOD], len(values))
    file.write_bytes(content)


def stop(*_):
    raise KeyboardInterrupt


def make_run():
    """Of two epochs, stopped after the first."""
    steps = iter([Optimizer.step])
    with (
        patch.object(Optimizer, "step", lambda *given, **named: next(steps, stop)(*given, **named)),
        patch("gloam.training.start.load_pretrained"),
        suppress(KeyboardInterrupt),
    ):
        gloam.train("data", out="run", config="small.toml", epochs=2, device="cpu")
    for file in Path("run").glob("*.safetensors"):
        repeat_tensors(file)
    Path("run/train.log").write_text("")


def make_journal():
    """Of a job stopped after its first picture. It holds absolute paths, which the test puts back."""
    with suppress(KeyboardInterrupt):
        gloam.detect("data/train", model="run", out="detect", progress=lambda done, _: done and stop(), **JOB)
    JOURNAL.write_text(JOURNAL.read_text().replace(os.getcwd(), FOLDER))


def make():
    os.environ["GLOAM_CACHE"] = "cache"
    save_coco(Path("data/train/labels.json"), coco_content(2))
    save_coco(Path("data/val/labels.json"), coco_content(1), seed=2)
    Path("small.toml").write_text(SETTINGS)
    make_run()
    detector = gloam.load("run", device="cpu", precision="float32")
    Path("scores.json").write_text(json.dumps(detector("data/val/0.png", score=0).scores[:5].tolist()))
    if not gloam.evaluate("data", detector, out="eval")["ap"]:
        sys.exit("The model's AP is 0, which any misreading would give too. Change SETTINGS.")
    gloam.stress("data", detector, out="stress", images=1)
    make_journal()
    gloam.export("run", to="onnx", out="model.onnx")
    gloam.export("run", to="openvino", out="openvino")


def kept(member):
    if member.name.endswith(("features", ".html", "curves.png", "stress.png", ".lock")):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main():
    archive = Path(sys.argv[1]).resolve()
    if archive.exists():
        sys.exit(f"{archive} exists, and a release's sample is never replaced.")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        make()
        with tarfile.open(archive, "x:xz") as packed:
            packed.add(".", filter=kept)


if __name__ == "__main__":
    main()
