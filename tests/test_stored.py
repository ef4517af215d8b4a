"""Files as each release wrote them. Never replace a sample: add one, with `tools.stored_sample`."""

import json
import os
import re
import shutil
import tarfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import gloam
from gloam import GloamError
from gloam.masks.sam import Segmenter
from gloam.support.files import read_json
from gloam.weights.header import read_header
from gloam.weights.model_file import load_model
from tools.stored_sample import FOLDER, JOB, JOURNAL

RELEASES = sorted(Path(__file__).with_name("stored").glob("*.tar.xz"))


def link_or_copy(source, target):
    """Only the small files are ever changed in place."""
    (os.link if Path(source).stat().st_size > 1e7 else shutil.copy)(source, target)


@pytest.fixture(scope="module")
def extracted(tmp_path_factory):
    @cache
    def extract(archive):
        with tarfile.open(archive) as packed:
            packed.extractall(folder := tmp_path_factory.mktemp("release"), filter="data")
        return folder

    return extract


@pytest.fixture
def unpack(extracted, monkeypatch):
    monkeypatch.setenv("GLOAM_CACHE", "cache")
    monkeypatch.setattr(Segmenter, "__call__", lambda *_: pytest.fail("the stored masks were not used"))

    def into_working_folder(archive):
        shutil.copytree(extracted(archive), ".", copy_function=link_or_copy, dirs_exist_ok=True)
        if JOURNAL.exists():
            JOURNAL.write_text(JOURNAL.read_text().replace(FOLDER, os.getcwd()))

    return into_working_folder


def resume():
    return gloam.train("data", out="run", config="small.toml", epochs=2, resume=True, device="cpu")


def stress():
    return gloam.stress("data", "run", out="stress", images=1, device="cpu")


def resume_detecting():
    return gloam.detect("data/train", model="run", out="detect", resume=True, **JOB)


def check_journal():
    before = read_json(Path("detect/detections.json"))["annotations"]
    assert resume_detecting().images == 2
    after = read_json(Path("detect/detections.json"))["annotations"]
    assert 0 < len(before) < len(after)
    assert after[: len(before)] == before


def check_weights(file):
    model, _, extras = load_model(file)
    opened = model.state_dict() | {f"extra.{name}": tensor for name, tensor in extras.items()}
    torch.testing.assert_close(opened, load_file(file), atol=0, rtol=0)


def check_results():
    stored = read_json(Path("eval/metrics.json"))
    again = gloam.evaluate("data", "run", out="again", device="cpu", precision="float32")
    assert stored["ap"] > 0
    for key in ("ap", "ap50", "by_class", "by_iou"):
        assert again[key] == pytest.approx(stored[key])
    assert gloam.evaluate("data", detections="eval/detections.json")["ap"] == pytest.approx(stored["ap"])
    overall = gloam.compare(["eval", "again"])["overall"]
    assert [one["value"] for one in overall["ap"]] == pytest.approx(2 * [stored["ap"]])
    stored = read_json(Path("stress/stress.json"))
    resumed = stress()
    assert {key: resumed[key] for key in stored} == stored


@pytest.mark.parametrize("archive", RELEASES, ids=lambda archive: archive.name)
def test_a_releases_model_run_masks_and_results_still_open(archive, unpack):
    unpack(archive)
    for model in filter(Path.exists, map(Path, ("run", "model.onnx", "openvino"))):
        found = gloam.load(model, device="cpu", precision="float32")("data/val/0.png", score=0)
        assert found.classes == ("cat", "dog")
        assert found.scores[:5] == pytest.approx(read_json(Path("scores.json")), abs=2e-5)
    if Path("eval").exists():
        check_results()
    if JOURNAL.exists():
        check_journal()
    check_weights("run/model.safetensors")
    check_weights("run/last.safetensors")

    first_epoch = Path("run/log.jsonl").read_text()
    resume()
    assert Path("run/log.jsonl").read_text().startswith(first_epoch)
    _, notes, optimiser = load_model("run/last.safetensors")
    assert notes["progress"]["step"] == optimiser["rpn.hidden.bias/step"] == 2


def test_a_copy_of_an_earlier_default_model_keeps_its_terms_and_its_attention():
    """It is too large for a sample, so this is its header alone."""
    stored = {"format_version": 1, "config": {}, "classes": ["Car"], "notes": {}, "trunk_sha256": "0"}
    header = read_header(Path("default.safetensors"), json.dumps(stored))
    assert "non-commercial" in header.notes["terms"][0]
    assert (header.trunk_sha256, header.config.windowed) == ("0", False)


def renumbered(content):
    changed, count = re.subn(rb'(format_version(?:\\?"|&quot;): )\d', rb"\g<1>9", content)
    assert count
    return changed


@pytest.mark.parametrize(
    ("pattern", "use"),
    [
        ("run/model.safetensors", lambda: gloam.load("run")),
        ("run/last.safetensors", resume),
        ("run/settings.json", resume),
        ("cache/masks/*/*/*.json", resume),
        ("stress/stress.json", stress),
        ("model.onnx", lambda: gloam.load("model.onnx")),
        ("openvino/model.xml", lambda: gloam.load("openvino")),
        ("eval/matches.npz", lambda: gloam.compare(["eval", "eval"])),
        (str(JOURNAL), resume_detecting),
    ],
)
def test_a_newer_version_is_refused(pattern, use, unpack):
    unpack(RELEASES[-1])
    for file in Path().glob(pattern):
        if file.suffix == ".npz":
            arrays = dict(np.load(file))
            np.savez(
                file, **arrays | {"header": np.frombuffer(renumbered(arrays["header"].tobytes()), np.uint8)}
            )
        else:
            content = renumbered(file.read_bytes())
            file.unlink()  # which may be a link to the extracted one
            file.write_bytes(content)
    with pytest.raises(GloamError, match=r"format version 9.*Upgrade gloam"):
        use()
