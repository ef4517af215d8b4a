"""The app without a browser: its start and end, its guard, its models and its memory."""

import os
import random
import signal
import socket
import threading
import time
import uuid
from contextlib import nullcontext
from pathlib import Path

import httpx
import pytest
from typer.testing import CliRunner

import gloam
from gloam.app import serve
from gloam.app.pace import Halted, Pace
from gloam.app.server import listening
from gloam.app.settings import Settings
from gloam.app.shelf import Shelf
from gloam.app.upload import Upload
from gloam.app.view import view_of
from gloam.cli.commands import app as commands
from gloam.detectors.remembering import RememberingFinder
from tests.blocks import BlockFinder, block_detector, scene, traffic


@pytest.fixture
def shelf(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "scratch"))
    monkeypatch.setenv("GRADIO_TEMP_DIR", "")
    return Shelf({"colours": block_detector, "broken": lambda: block_detector(lambda: 1 / 0)})


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGHUP])
def test_it_starts_beside_a_proxy_and_deletes_all_when_it_ends(shelf, monkeypatch, ending):
    def use(address):
        with httpx.Client(base_url=address, trust_env=False, timeout=30) as client:
            assert client.get("/").is_success
            assert client.put(f"/uploads/{uuid.uuid4()}?name=../../a.jpg", content=b"x").is_success
        assert len([*Path("scratch").glob("*/uploads/*/upload/*.jpg")]) == 1
        os.kill(os.getpid(), ending)

    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for name in ("http_proxy", "https_proxy", "all_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        with pytest.raises(SystemExit) if ending == signal.SIGHUP else nullcontext():
            serve(shelf, 0, use)
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):  # nothing came to it
            proxy.accept()
    assert [*Path("scratch").iterdir()] == []


def test_it_answers_its_own_page_and_links_to_that_page_alone(shelf):
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    with (
        listening(shelf, 0) as address,
        httpx.Client(base_url=address, trust_env=False, timeout=30) as client,
    ):
        for path, headers, status in [
            ("/config", {"Origin": address, "Sec-Fetch-Site": "same-origin"}, 200),
            ("/config", {"Host": "localhost:9000"}, 200),
            ("/", link, 200),
            ("/config", link, 403),
            ("/", link | {"Sec-Fetch-Dest": "iframe"}, 403),
            ("/config", {"Sec-Fetch-Site": "same-site"}, 403),
            ("/config", {"Origin": "null"}, 403),
            ("/config", {"Host": "localhost.example"}, 403),
            ("/files/", {}, 404),
        ]:
            assert (path, headers, client.get(path, headers=headers).status_code) == (path, headers, status)
        with (
            pytest.raises(gloam.GloamError, match="another --port"),
            listening(shelf, httpx.URL(address).port),
        ):
            pass


def test_the_command_offers_the_users_models_first_and_loads_one(monkeypatch):
    loaded, shelves = [], []
    monkeypatch.setattr("gloam.app.serve", lambda shelf, *_: shelves.append(shelf))
    monkeypatch.setattr(
        "gloam.app.shelf.load",
        lambda name, **options: loaded.append((name, options["size"])) or block_detector(),
    )
    CliRunner().invoke(commands, "app --model a.onnx --model hf:o/n --size 320 --classes person")
    packaged = [name for name, model in gloam.models().items() if model.file.exists()]
    assert shelves[0].names == ["a.onnx", "hf:o/n", *packaged]
    assert (loaded, shelves[0].first_classes) == ([("a.onnx", 320)], ["People"])


def finished_view(shelf, content, *models):
    upload = Upload(Path("upload").absolute(), "road.mp4", shelf)
    upload.file.write_bytes(content)
    upload.ask(Settings(models))
    for _ in range(3000):
        if (view := view_of(upload))["state"] == "done":
            return view
        time.sleep(0.01)
    pytest.fail("It never finished")


def test_a_model_that_fails_does_not_hold_up_the_other(shelf):
    view = finished_view(shelf, traffic(Path("a.mp4"), 12).read_bytes(), "broken", "colours")
    assert (view["status"], "ZeroDivisionError" in view["results"]) == ("12 frames", True)


def test_a_clip_that_is_cut_short_gives_its_good_frames_and_says_so(shelf):
    content = traffic(Path("a.mp4")).read_bytes()
    view = finished_view(shelf, content[: len(content) * 3 // 4], "colours")
    assert 0 < int(view["status"].split()[0]) < 40
    assert "cut short" in view["results"]


@pytest.mark.parametrize("seed", range(10))
def test_two_models_stop_at_the_same_frame(seed):
    pace, chance, ends = Pace("ab", None), random.Random(seed), {}

    def work(model):
        try:
            for frame in range(1, 10_000):
                time.sleep(chance.random() / 1000)
                pace.reach(model, frame, 10_000)
        except Halted:
            ends[model] = frame

    threads = [threading.Thread(target=work, args=model, daemon=True) for model in "ab"]
    for thread in threads:
        thread.start()
    time.sleep(chance.random() / 100)
    pace.stop()
    for thread in threads:
        thread.join(30)
    assert ends == dict.fromkeys("ab", pace.last_frame)


def test_remembered_pictures_give_the_models_answer_at_each_score():
    first, second = scene((20, 24, 0, 0.9), (60, 24, 1, 0.4)), scene((90, 50, 2, 0.6))
    finder = BlockFinder()
    remembering = gloam.Detector(RememberingFinder(finder, least_score=0.05, most_bytes=9000))
    for picture, score, masks, runs in [
        (first, 0.99, False, 1),
        (first, 0.05, False, 0),
        (second, 0.5, False, 1),
        (first, 0.5, False, 0),
        (first, 0.5, True, 1),  # its masks take 6 kB
        (first, 0.3, False, 0),
        (second, 0.5, False, 1),  # forgotten by now
        (second, 0.0, False, 1),
    ]:
        before = finder.calls
        found = remembering(picture, score=score, masks=masks)
        assert finder.calls - before == runs
        assert found.to_coco() == block_detector()(picture, score=score, masks=masks).to_coco()
