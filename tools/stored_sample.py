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
from gloam.training import train
from gloam.training.optimizer import Optimizer
from tests.support import coco_content, save_coco

SETTINGS = """[model]
short_side = 64
channels = 8
box_channels = 8
mask_channels = 8
proposals = 20
[recipe]
least_epoch_images = 1
"""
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


def make():
    os.environ["GLOAM_CACHE"] = "cache"
    save_coco(Path("data/train/labels.json"), coco_content(2))
    save_coco(Path("data/val/labels.json"), coco_content(1), seed=2)
    Path("small.toml").write_text(SETTINGS)
    steps = iter([Optimizer.step])

    def one_step(*arguments):
        if (step := next(steps, None)) is None:
            raise KeyboardInterrupt
        return step(*arguments)

    with (
        patch.object(Optimizer, "step", one_step),
        patch.object(train, "load_pretrained"),
        suppress(KeyboardInterrupt),
    ):
        gloam.train("data", out="run", config="small.toml", epochs=2, device="cpu")
    for file in Path("run").glob("*.safetensors"):
        repeat_tensors(file)
    Path("run/train.log").write_text("")
    found = gloam.load("run", device="cpu")("data/val/0.png", score=0)
    Path("scores.json").write_text(json.dumps(found.scores[:5].tolist()))
    if hasattr(gloam, "export"):
        gloam.evaluate("data", "run", out="eval", device="cpu")
        gloam.stress("data", "run", out="stress", images=1, device="cpu")
        gloam.export("run", to="onnx", out="model.onnx")
        gloam.export("run", to="openvino", out="openvino")


def kept(member):
    if member.name.endswith(("features", ".html", "curves.png", "stress.png", ".lock")):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main():
    archive = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        make()
        with tarfile.open(archive, "x:xz") as packed:
            packed.add(".", filter=kept)


if __name__ == "__main__":
    main()
