"""Gives gloam hostile and broken files under a memory cap, and prints what came of each.

python -m tools.bad_inputs
"""

import io
import json
import os
import pickle
import resource
import struct
import sys
import tempfile
import time
import zipfile
import zlib
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import gloam

_SPARE_BYTES, _MOST_SECONDS = 1 << 30, 5
_DEEP = "[" * 200_000 + "]" * 200_000


def _file(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def _picture(kind="PNG"):
    content = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)).save(content, kind)
    return content.getvalue()


def _declared_png(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    return _picture()[:12] + header + struct.pack(">I", zlib.crc32(header)) + _picture()[33:]


def _coco(size=(80, 60), present=True, **annotation):
    if present:
        _file("a.png", _picture())
    content = {
        "images": [{"id": 1, "file_name": "a.png", "width": size[0], "height": size[1]}],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9], **annotation}],
    }
    return _file("labels.json", json.dumps(content))


def _voc(text):
    _file("JPEGImages/a.png", _picture())
    return Path(_file("Annotations/a.xml", text)).parents[1]


def _yolo(text):
    _file("images/train/a.png", _picture())
    return _file("data.yaml", text)


def _model(header):
    save_file({"x": torch.zeros(1)}, "model.safetensors", {"gloam": header} if header else None)
    return "model.safetensors"


def _header(version=1, **config):
    return json.dumps({"format_version": version, "config": config, "classes": ["a"], "notes": {}})


def _model_cut_short():
    whole = gloam.models()["default"].file.read_bytes()
    return _file("model.safetensors", whole[: len(whole) // 2])


def _model_with_nan():
    tensors = load_file(gloam.models()["default"].file)
    next(iter(tensors.values())).fill_(torch.nan)
    with safe_open(gloam.models()["default"].file, "pt") as file:
        save_file(tensors, "model.safetensors", file.metadata())
    return "model.safetensors"


class _Command:
    def __reduce__(self):
        return os.mkdir, ("it ran",)


def _checkpoint(**options):
    torch.save({"state_dict": {}, "meta": _Command()}, "htc.pth", **options)
    return "htc.pth"


def _swollen_checkpoint():
    with (
        zipfile.ZipFile("htc.pth", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("htc/data.pkl", "w", force_zip64=True) as member,
    ):
        for _ in range(80):
            member.write(bytes(1 << 24))
    return "htc.pth"


def _laughs(entry, separator=""):
    return separator.join(entry(level, level - 1) for level in range(1, 12))


def cases(detector):
    """What each input is, how to make it, and what is called on it."""

    def load(path):
        return gloam.load(path, device="cpu")

    def convert(path):
        return gloam.convert(path, "coco", tempfile.mkdtemp(dir=".."))

    def score(path):
        return gloam.evaluate(path, detections=_file("found.json", "[]"))

    def import_(path):
        return gloam.import_mmdet(path, "imported")

    entities = _laughs(lambda new, old: f'<!ENTITY e{new} "{f"&e{old};" * 10}">')
    aliases = _laughs(lambda new, old: f"a{new}: &a{new} [{f'*a{old}, ' * 10}]", "\n")
    huge = 10**6
    return [
        ("A model file cut short", _model_cut_short, load),
        ("Another program's safetensors", lambda: _model(None), load),
        ("A pickle as a model", lambda: _file("model.pt", pickle.dumps(_Command())), load),
        ("A model from a later release", lambda: _model(_header(version=99)), load),
        (
            "A model that declares 2^60 header bytes",
            lambda: _file("m", struct.pack("<Q", 2**60) + b"{}"),
            load,
        ),
        ("A model that declares a million channels", lambda: _model(_header(channels=huge)), load),
        ("A model that declares a million layers", lambda: _model(_header(mask_convs=huge)), load),
        ("A model with a nested header", lambda: _model(_DEEP), load),
        ("A model with a weight that is not finite", _model_with_nan, load),
        ("Noise as an ONNX file", lambda: _file("model.onnx", _picture()), load),
        ("Other XML as an OpenVINO file", lambda: _file("model.xml", "<annotation/>"), load),
        ("A checkpoint that carries code", _checkpoint, import_),
        ("The same, in the old format", lambda: _checkpoint(_use_new_zipfile_serialization=False), import_),
        (
            "A pickle that asks for 64 GB of memo",
            lambda: _file("htc.pth", b"\x80\x02Nr\xff\xff\xff\xff."),
            import_,
        ),
        ("A checkpoint that unpacks to 1.3 GB", _swollen_checkpoint, import_),
        ("An empty image", lambda: _file("a.jpg", b""), detector),
        ("A JPEG cut short", lambda: _file("a.jpg", _picture("JPEG")[:1500]), detector),
        ("A PNG that declares 10^12 pixels", lambda: _file("a.png", _declared_png(huge)), detector),
        ("A PNG that declares 170 megapixels", lambda: _file("a.png", _declared_png(13_000)), detector),
        ("Noise as a video", lambda: _file("a.mp4", _picture()[99:]), lambda path: [*detector.stream(path)]),
        (
            "XML entities that expand 10^11 times",
            lambda: _voc(f'<!DOCTYPE a [<!ENTITY e0 "ha">{entities}]><annotation>&e11;</annotation>'),
            convert,
        ),
        (
            "An XML entity that names a file",
            lambda: _voc('<!DOCTYPE a [<!ENTITY e SYSTEM "a.xml">]><annotation>&e;</annotation>'),
            convert,
        ),
        (
            "YAML aliases that expand 10^11 times",
            lambda: _yolo(f"a0: &a0 ha\n{aliases}\nnames: [a]\npath: *a11"),
            convert,
        ),
        ("YAML nested 200,000 deep", lambda: _yolo(f"names: {_DEEP}"), convert),
        ("JSON labels nested 200,000 deep", lambda: _file("labels.json", _DEEP), convert),
        (
            "JSON detections nested 200,000 deep",
            lambda: _file("found.json", _DEEP),
            lambda path: gloam.evaluate(_coco(), detections=path),
        ),
        (
            "TOML nested 200,000 deep",
            lambda: _file("deep.toml", f"a = {_DEEP}"),
            lambda path: gloam.train(_coco(), config=path),
        ),
        (
            "Labels that declare 10^12 pixels",
            lambda: _coco((huge, huge), False, segmentation=[[0, 0, huge, 0, huge, huge]]),
            score,
        ),
        (
            "A mask whose runs overflow its image",
            lambda: _coco(segmentation={"size": [60, 80], "counts": [2**40]}),
            convert,
        ),
        ("A polygon 10^12 pixels wide", lambda: _coco(segmentation=[[0, 0, 1e12, 0, 5, 5]]), convert),
    ]


def attempt(make, call):
    """Whether it was refused as it should be, the seconds that took, and the message."""
    path, start = make(), time.perf_counter()
    try:
        call(path)
        refused, message = False, "accepted"
    except Exception as error:
        refused, message = isinstance(error, gloam.GloamError), f"{type(error).__name__}: {error}"
    seconds = time.perf_counter() - start
    named = any(file.name in message for file in Path().rglob("*.*")) or Path(path).name in message
    clear = named and len(message) < 500 and "out of memory" not in message
    return refused and clear and seconds < _MOST_SECONDS and not Path("it ran").exists(), seconds, message


def main():
    detector = gloam.load(device="cpu")
    _ = (
        gloam.train,
        gloam.evaluate,
        gloam.convert,
        gloam.import_mmdet,
    )  # imported before the clock and the cap
    used = int(Path("/proc/self/status").read_text().partition("VmData:")[2].split()[0]) * 1024
    resource.setrlimit(resource.RLIMIT_DATA, (used + _SPARE_BYTES,) * 2)
    failures = 0
    with tempfile.TemporaryDirectory() as root:
        for title, make, call in cases(detector):
            os.chdir(tempfile.mkdtemp(dir=root))
            fine, seconds, message = attempt(make, call)
            failures += not fine
            print(
                f"{'refused' if fine else 'FAILED '} {seconds:4.1f} s  {title}: {message[:300]}", flush=True
            )
    sys.exit(failures)


if __name__ == "__main__":
    main()
