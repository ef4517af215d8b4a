import importlib.util
import io
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gloam
from gloam.cli import main
from gloam.support.files import output_folder
from gloam.support.hub import pretrained_file
from tests.support import save_image, save_text


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*words):
        monkeypatch.setattr(sys, "argv", ["gloam", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, capsys.readouterr().out

    return run


def test_help_imports_nothing_heavy():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "gloam", "--help"], capture_output=True, text=True
    )
    assert (run.returncode, "detect" in run.stdout) == (0, True)
    assert not re.search(r"\| +(torch|numpy|cv2|PIL|pydantic)$", run.stderr, re.MULTILINE)


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs PyTorch's build for CUDA")
def test_a_command_that_loaded_triton_ends_without_its_list_of_leaks():
    code = "import triton, gloam.cli; gloam.cli.main()"
    run = subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")


def test_train_eval_and_detect(command, scenes, small_settings):
    status, trained = command("train", scenes, "--epochs", 1, "--masks", "box", "--config", small_settings)
    assert status == 0
    status, scored = command("eval", scenes, "--model", "runs/train")
    assert scored.splitlines()[0] == trained.splitlines()[0]
    assert re.match(r"Boxes on split 'val' \(4 images\): AP50:95 \d", scored)
    status, _ = command("detect", scenes / "val", "--model", "runs/train", "--no-pictures")
    assert (status, [path.name for path in Path("runs/detect").iterdir()]) == (0, ["detections.json"])


@pytest.mark.usefixtures("narrow")
def test_convert_check_and_train_on_the_result(command, scenes, small_settings):
    assert command("convert", scenes, "--to", "yolo", "--out", "yolo")[1].startswith("Wrote 20 images")
    status, printed = command("check", "yolo", "--json", "--strict")
    assert (status, json.loads(printed)["by_split"]["val"]["images"]) == (0, 4)
    assert command("train", "yolo", "--epochs", 1, "--masks", "box", "--config", small_settings)[0] == 0
    Path("yolo/images/val/scene-01-2.png").write_text("junk")
    status, printed = command("check", "yolo", "--strict")
    assert (status, "1 problem\n  unreadable image: " in printed) == (1, True)


def test_the_demo_finds_its_subjects_in_every_condition(command):
    status, printed = command("demo")
    assert (status, Path("runs/demo/demo.jpg").exists()) == (0, True)
    for subject, name in (("astronaut", "People"), ("cat", "Cat"), ("coffee", "Cup")):
        assert len(re.findall(rf"^{subject}-\w+ .*{name}", printed, re.MULTILINE)) == 3


@pytest.mark.parametrize(
    "words",
    [
        "train missing",
        "train junk.json",
        "eval junk.json --detections junk.json",
        "masks junk.json --out new.json",
        "masks missing --out junk.json",
        "detect missing",
        "detect junk.jpg --model MODEL",
        "detect junk.jpg --model junk.json",
        "detect junk.jpg --model MODEL --out junk.json/inside",
        "import junk.json --out new",
        "check junk.json",
        "convert junk.json --to yolo --out new",
    ],
)
def test_bad_input_gets_one_line_that_names_the_file_and_changes_nothing(command, untrained_file, words):
    for name in ("junk.json", "junk.jpg"):
        Path(name).write_text("{junk")
    message, printed = command(*(untrained_file if word == "MODEL" else word for word in words.split()))
    assert re.fullmatch(r"Error: .*(junk|missing).*\.", message)
    assert printed == ""
    assert [path.read_text() for path in Path().iterdir()] == ["{junk"] * 2


def test_pretrained_weights_can_come_from_a_folder(tmp_path, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(gloam.GloamError, match=r"FOLDER/a/b/model\.safetensors.*GLOAM_PRETRAINED"):
        pretrained_file("a/b")
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "a/b/model.safetensors").touch()
    monkeypatch.setenv("GLOAM_PRETRAINED", str(tmp_path))
    assert pretrained_file("a/b") == tmp_path / "a/b/model.safetensors"


def test_every_public_name_resolves():
    assert [getattr(gloam, name).__name__ for name in gloam.__all__] == gloam.__all__


def test_jobs_side_by_side_get_different_folders():
    with output_folder(None, "detect") as first, output_folder(None, "detect") as second:
        assert (first, second) == (Path("runs/detect"), Path("runs/detect-2"))


def test_a_model_file_is_as_readable_as_any_other(trained):
    assert trained.model.stat().st_mode == (trained.folder / "train.log").stat().st_mode


def test_a_name_that_the_outputs_encoding_lacks_is_escaped(command, monkeypatch):
    save_image(Path("set/a.png"))
    save_text(Path("set/a.txt"), "0 .5 .5 .2 .2")
    save_text(Path("set/classes.txt"), "汽车")
    monkeypatch.setattr(
        sys, "stdout", io.TextIOWrapper(content := io.BytesIO(), "cp1252", write_through=True)
    )
    assert command("check", "set")[0] == 0
    assert rb"\u6c7d\u8f66" in content.getvalue()


@pytest.mark.parametrize(
    "before", ["", "eval", "check", "train", "serve", "app", "models", "detect a.png --line"]
)
def test_an_address_in_the_wrong_place_keeps_its_password(before, monkeypatch, capsys):
    save_image(Path("a.png"))
    address = "rtsp://admin:hunter2 hunter2@127.0.0.1:1/yard?key=hunter2"
    monkeypatch.setattr(sys, "argv", ["gloam", *before.split(), address])
    with pytest.raises(SystemExit) as stop:
        main()
    said = str(stop.value.code) + "".join(capsys.readouterr())
    assert "rtsp://127.0.0.1:1/yard" in said
    assert "hunter2" not in said


@pytest.mark.parametrize(
    "line", ["X", "eval X", "check X", "train X", "compare X X", "serve X", "detect a.png --model X"]
)
def test_a_login_with_no_scheme_keeps_its_password(line, monkeypatch, capsys):
    save_image(Path("a.png"))
    monkeypatch.setattr(sys, "argv", ["gloam", *line.replace("X", "admin:hunter2@127.0.0.1:1/yard").split()])
    with pytest.raises(SystemExit) as stop:
        main()
    said = str(stop.value.code) + "".join(capsys.readouterr())
    assert "127.0.0.1:1/yard" in said
    assert "hunter2" not in said
