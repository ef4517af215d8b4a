"""Hostile files, and seeded fuzzing of every parser that gloam has of its own."""

import random
import re
import subprocess
import sys
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import gloam
from gloam import GloamError
from gloam.data.conditions import with_conditions
from gloam.data.formats import open_dataset
from gloam.media.images import read_header
from gloam.support import rle
from gloam.training.presets import PRESETS, read_changes, with_changes
from gloam.weights.mmdet.checkpoint import read_checkpoint
from tests.support import SMALL_SETTINGS, coco_content, save_coco, save_image, save_json, save_text, voc_xml
from tests.test_cure_tsd import save_cure

_TOKENS = [
    *(
        b"",
        b" ",
        b"\n",
        b"\t",
        b",",
        b"_",
        b":",
        b'"',
        b"[]",
        b"{}",
        b"[[]]",
        b"null",
        b"true",
        b"\0",
        b"\xff",
    ),
    *(
        b"0",
        b"-1",
        b"1e308",
        b"1e999",
        b"nan",
        b"NaN",
        b"9" * 30,
        b"9" * 5000,
        b"0.5",
        b"../x",
        b'"x"',
        "²".encode(),
    ),
]


def mutated(content, chance):
    """A word or number replaced, a run of bytes cut or doubled, or the end lost."""
    for _ in range(chance.choice([1, 1, 2, 4])):
        spans = [match.span() for match in re.finditer(rb'"[^"]*"|[\w.-]+|\[[^][]*\]', content)] or [(0, 0)]
        start, end = chance.choice(spans)
        cut = chance.randrange(len(content) + 1)
        content = chance.choice(
            [
                *4 * [content[:start] + chance.choice(_TOKENS) + content[end:]],
                content[:cut] + content[cut + chance.randrange(9) :],
                content[:end] + content[start:],
                content[:cut] + chance.choice(_TOKENS) + content[cut:],
                content[:cut],
            ]
        )
    return content


def coco():
    content = coco_content()
    content["images"][0] |= {"split": "train", "conditions": {"sky": "fog"}}
    content["annotations"][0] |= {"segmentation": [[5, 10, 35, 10, 20, 50]], "area": 600, "iscrowd": 0}
    content["annotations"][1]["segmentation"] = rle.encode(np.ones((40, 30), bool), 40, 10, 80, 60)
    return [save_coco(Path("data/labels.json"), content)], read_data


def voc():
    save_image(Path("data/JPEGImages/a.png"))
    listed = save_text(Path("data/ImageSets/Main/train.txt"), "a\n")
    return [save_text(Path("data/Annotations/a.xml"), voc_xml()), listed], read_data


def yolo():
    save_image(Path("data/images/train/a.png"))
    rows = save_text(Path("data/labels/train/a.txt"), "0 0.5 0.5 0.2 0.3\n1 0.1 0.1 0.6 0.1 0.4 0.7\n")
    settings = "path: .\ntrain: images/train\nnames:\n  0: cat\n  1: dog\n"
    return [rows, save_text(Path("data/data.yaml"), settings)], read_data


def converted(target, pattern):
    coco()
    gloam.convert("data", target, "other")
    return sorted(Path("other").glob(pattern))[:1], lambda: read_data("other")


def labelme():
    return converted("labelme", "train/*.json")


def cvat():
    return converted("cvat", "*.xml")


def exdark():
    save_image(Path("data/ExDark/Cat/a.png"))
    rows = save_text(
        Path("data/ExDark_Annno/Cat/a.png.txt"), "% bbGt version=3\nCat 5 10 30 40 0 0 0 0 0 0 0\n"
    )
    listed = save_text(
        Path("data/imageclasslist.txt"), "Name | Class | Light | In/Out | Train\r\na.png 6 2 1 1\r\n"
    )
    return [rows, listed], read_data


def cure_tsd():
    return [*save_cure(Path("data"), ["01_01"]).glob("labels/*")], lambda: open_dataset("data").signature()


def conditions():
    dataset = open_dataset(save_coco(Path("data/labels.json")))
    table = save_text(Path("sky.csv"), "image,sky,lux\n0.png,fog,3\n1.png,rain,0.5\n")
    return [table], lambda: with_conditions(dataset, table)


def detections():
    labels = coco()[0][0]
    mask = rle.encode(np.ones((40, 30), bool), 5, 10, 80, 60)
    found = [{"image_id": 0, "category_id": 17, "bbox": [5, 10, 30, 40], "score": 0.9, "segmentation": mask}]
    return [save_json(Path("found.json"), found)], lambda: gloam.evaluate(labels, detections="found.json")


def settings():
    file = save_text(Path("mine.toml"), SMALL_SETTINGS)
    return [file], lambda: with_changes(PRESETS["fast"], read_changes(file), "mine.toml")


def old_checkpoint():
    torch.save(
        {"state_dict": {"w": torch.ones(2, 3)}, "meta": {}}, "old.pth", _use_new_zipfile_serialization=False
    )
    return [Path("old.pth")], lambda: read_checkpoint(Path("old.pth"))


def read_data(data="data"):
    gloam.check(data)
    for sample in open_dataset(data).samples:
        for instance in sample.instances:
            assert np.isfinite(instance.box).all()
            sample.mask_of(instance)


@pytest.mark.parametrize(
    "make",
    [coco, voc, yolo, labelme, cvat, exdark, cure_tsd, conditions, detections, settings, old_checkpoint],
)
def test_a_mutated_file_is_read_or_refused_but_never_crashes(make):
    files, read = make()
    read()
    chance, originals = random.Random(0), {file: file.read_bytes() for file in files}
    for _ in range(400):
        file = chance.choice(files)
        file.write_bytes(content := mutated(originals[file], chance))
        try:
            with suppress(GloamError):
                read()
        except Exception as error:
            raise AssertionError(f"{file} held {content[:900]!r}") from error
        file.write_bytes(originals[file])


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memory cap")
def test_hostile_files_get_a_quick_clear_refusal_under_a_memory_cap():
    command = [sys.executable, "-m", "tools.bad_inputs"]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("refused") >= 25


def test_a_hundred_megapixels_are_within_the_limit_and_raise_no_warning():
    Image.new("1", (12_000, 8_400)).save("large.png")
    with warnings.catch_warnings(action="error"):
        assert read_header(Path("large.png"))[:2] == (12_000, 8_400)
