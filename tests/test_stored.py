"""Files as each release wrote them. Never replace a sample: add one, with `tools.stored_sample`."""

import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import gloam
from gloam import GloamError
from gloam.masks.sam import Segmenter
from gloam.support.files import read_json
from gloam.weights.model_file import load_model

RELEASES = sorted(Path(__file__).with_name("stored").glob("*.tar.xz"))


def unpack(archive, monkeypatch):
    with tarfile.open(archive) as packed:
        packed.extractall(filter="data")
    monkeypatch.setenv("GLOAM_CACHE", "cache")
    monkeypatch.setattr(Segmenter, "__call__", lambda *_: pytest.fail("the stored masks were not used"))


def resume():
    return gloam.train("data", out="run", config="small.toml", epochs=2, resume=True, device="cpu")


def stress():
    return gloam.stress("data", "run", out="stress", images=1, device="cpu")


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
def test_a_releases_model_run_masks_and_results_still_open(archive, monkeypatch):
    unpack(archive, monkeypatch)
    for model in filter(Path.exists, map(Path, ("run", "model.onnx", "openvino"))):
        found = gloam.load(model, device="cpu", precision="float32")("data/val/0.png", score=0)
        assert found.classes == ("cat", "dog")
        assert found.scores[:5] == pytest.approx(read_json(Path("scores.json")), abs=2e-5)
    if Path("eval").exists():
        check_results()
    check_weights("run/model.safetensors")
    check_weights("run/last.safetensors")

    first_epoch = Path("run/log.jsonl").read_text()
    resume()
    assert Path("run/log.jsonl").read_text().startswith(first_epoch)
    _, notes, optimiser = load_model("run/last.safetensors")
    assert notes["progress"]["step"] == optimiser["rpn.hidden.bias/step"] == 2


def renumbered(content):
    assert b'format_version": 1' in content.replace(b"\\", b"").replace(b"&quot;", b'"')
    for quote in (b'"', b'\\"', b"&quot;"):
        content = content.replace(b"format_version" + quote + b": 1", b"format_version" + quote + b": 9")
    return content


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
    ],
)
def test_a_newer_version_is_refused(pattern, use, monkeypatch):
    unpack(RELEASES[-1], monkeypatch)
    for file in Path().glob(pattern):
        if file.suffix == ".npz":
            arrays = dict(np.load(file))
            np.savez(
                file, **arrays | {"header": np.frombuffer(renumbered(arrays["header"].tobytes()), np.uint8)}
            )
        else:
            file.write_bytes(renumbered(file.read_bytes()))
    with pytest.raises(GloamError, match=r"format version 9.*Upgrade gloam"):
        use()
