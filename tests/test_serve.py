import http.client
import io
import json
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import httpx
import numpy as np
import pytest
from PIL import Image

import gloam
from gloam import GloamError
from gloam.serve import guards
from gloam.serve.server import address_of, listen, make_server
from gloam.serve.sharing import MOST_REQUESTS
from tests.support import noise, save_image
from tools import peer

DEEPSTACK, NATIVE = "/v1/vision/detection", "/v1/detect"
CLASSES = ["People", "Motorbike", "Table", "Road Sign"]


class Stub:
    """Finds as many objects as the first pixel's red says, and can be held up."""

    def __init__(self):
        self.free, self.calls = threading.Event(), 0
        self.free.set()

    def __call__(self, pixels):
        self.calls += 1
        assert self.free.wait(60)
        rows = np.arange(pixels[0, 0, 0])
        assert len(rows) < 255, "as a model might fail"
        return rows[:, None] + [0.2, 1.2, 9.8, 19.8], 0.9 - rows / 50, rows % 4


def picture(objects=1, kind="PNG", size=(80, 60)):
    content = io.BytesIO()
    Image.new("RGB", size, (objects, 0, 0)).save(content, kind)
    return {"image": content.getvalue()}


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def stub():
    return Stub()


@pytest.fixture
def start(stub):
    def started(detector=None, key=None):
        listener = stack.enter_context(listen("127.0.0.1", 0, key))
        server = make_server(detector or gloam.load(stub, classes=CLASSES), 0.3, key)
        url, stub.calls = address_of(listener), 0
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        stack.callback(stub.free.set)
        return stack.enter_context(httpx.Client(base_url=url, timeout=60, trust_env=False, verify=False))

    with ExitStack() as stack:
        yield started


def refusal(response):
    content = response.json()
    assert (content["success"], content["code"]) == (False, response.status_code)
    return f"{response.status_code} {content['error']}"


@pytest.mark.skipif(
    not (peer.FOLDER / "deepstack").is_dir(), reason="needs deepstack-python: run 'make peer'"
)
def test_deepstacks_client_gets_the_objects_that_detect_writes(start, untrained_file, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(peer.FOLDER)])
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    from deepstack.core import DeepstackException, DeepstackObject

    detector, file = gloam.load(untrained_file), save_image(tmp_path / "a.jpg", noise(120, 90), orientation=6)
    gloam.detect(file, model=detector, out="out", score=0.2, pictures=False)
    written = json.loads((tmp_path / "out/detections.json").read_text())["annotations"]
    port = start(detector, "secret").base_url.port
    served = DeepstackObject("127.0.0.1", port, "secret", 60, min_confidence=0.2).detect(file.read_bytes())
    assert len(served) == len(written) > 3
    for ours, theirs in zip(served, written, strict=True):
        left, top, width, height = theirs["bbox"]
        assert ours["label"] == detector.classes[theirs["category_id"] - 1]
        assert ours["confidence"] == pytest.approx(theirs["score"], abs=1e-5)
        corners = [ours[key] for key in ("x_min", "y_min", "x_max", "y_max")]
        assert corners == pytest.approx([left, top, left + width, top + height], abs=0.51)
    with pytest.raises(DeepstackException, match="401"):
        DeepstackObject("127.0.0.1", port, "wrong", 60).detect(file.read_bytes())


def test_labels_are_cocos_and_frigate_gets_no_more_than_its_table_holds(start, stub):
    client = start()
    served = client.post(DEEPSTACK, files=picture(4), data={"api_key": ""}).json()
    assert [one["label"] for one in served["predictions"]] == [
        "person",
        "motorcycle",
        "dining table",
        "road sign",
    ]
    assert served["success"] is True
    corners = {"x_min": 0, "y_min": 1, "x_max": 10, "y_max": 20}
    assert served["predictions"][0] == {"label": "person", "confidence": 0.9} | corners
    for fields, count in [({}, 20), ({"min_confidence": "0.01"}, 25), ({"min_confidence": "0.85"}, 3)]:
        assert len(client.post(DEEPSTACK, files=picture(25), data=fields).json()["predictions"]) == count
    found = gloam.load(stub, classes=CLASSES)(Image.open(io.BytesIO(picture(40)["image"])))
    native = client.post(NATIVE, files=picture(40)).json()
    assert native == {"width": 80, "height": 60, "detections": found.to_records()}


def test_a_request_can_raise_a_classs_threshold_but_not_lower_it(start, stub):
    client = start(gloam.load(stub, classes=CLASSES, thresholds={"person": 0.95, "table": 0.1}))
    served = client.post(DEEPSTACK, files=picture(4), data={"min_confidence": "0.87"}).json()["predictions"]
    assert [one["label"] for one in served] == ["motorcycle"]


def test_each_bad_request_is_explained_in_deepstacks_form(start, monkeypatch):
    monkeypatch.setattr(guards, "MOST_BYTES", 2_000_000)
    client, bomb = start(), io.BytesIO()
    Image.new("1", (8001, 8000)).save(bomb, "PNG")
    opening = b'--b\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n'
    form = {"content-type": "multipart/form-data; boundary=b"}
    for request, expected in [
        ({}, "400 image: Field required"),
        ({"content": picture()["image"]}, "400 image: Field required"),
        ({"files": {"image": b""}}, "400 The image is damaged"),
        ({"files": {"image": picture()["image"][:60]}}, "400 The image is damaged"),
        ({"files": picture(kind="EPS")}, "400 The image is damaged"),
        ({"files": picture(), "data": {"min_confidence": "45"}}, "400 min_confidence"),
        ({"files": picture(), "data": {"min_confidence": "nan"}}, "400 min_confidence"),
        ({"content": b"junk", "headers": form}, "400"),
        ({"files": {"image": bomb.getvalue()}}, "413 The picture has over"),
        ({"files": {"image": bytes(3_000_000)}}, "413 The request has over 2 MB"),
        ({"content": iter([opening, *[bytes(100_000)] * 30]), "headers": form}, "413 The request"),
        ({"files": picture(), "headers": {"host": "site.example"}}, "403 Call this server as localhost"),
        ({"files": picture(), "headers": {"origin": "https://site.example"}}, "403 Pages of other sites"),
        ({"files": picture(), "headers": {"origin": "null"}}, "403 Pages of other sites"),
        ({"files": picture(255)}, "500 The detector failed"),
    ]:
        assert refusal(client.post(DEEPSTACK, **request)).startswith(expected)
    assert refusal(client.get("/v1/vision/face")).startswith("404")
    own_page = {"origin": str(client.base_url).rstrip("/")}
    assert client.post(DEEPSTACK, files=picture(), headers=own_page).json()["success"]
    assert client.get("/health").json() == {"status": "ok", "requests": 0}


def test_an_upload_that_stalls_is_ended(start, monkeypatch):
    monkeypatch.setattr(guards, "UPLOAD_SECONDS", 0.1)
    monkeypatch.setattr(guards, "_DISCARD_SECONDS", 0.1)
    connection = http.client.HTTPConnection("127.0.0.1", start().base_url.port, timeout=60)
    connection.request(
        "POST", NATIVE, b"", {"content-length": "9", "content-type": "multipart/form-data; boundary=b"}
    )
    assert connection.getresponse().status == 408
    connection.close()


def test_a_key_is_needed_for_pictures_and_is_never_told(start, capfd):
    client = start(key="sésame")
    for request in [{}, {"data": {"api_key": "sésam"}}, {"params": {"api_key": "sésame"}}]:
        assert refusal(client.post(NATIVE, files=picture(), **request)).startswith("401")
    sent = {"files": picture(), "headers": {"host": "camera-box.example"}}
    assert client.post(NATIVE, data={"api_key": "sésame"}, **sent).is_success
    assert "same" not in client.post(NATIVE, data={"api_key": "sésame"}).text + capfd.readouterr().err
    bearer = {"authorization": "Bearer plain"}
    assert start(key="plain").post(NATIVE, files=picture(), headers=bearer).is_success


def test_the_docs_name_every_endpoint_and_load_nothing(start):
    client = start(key="secret")
    page, paths = client.get("/docs").text, client.get("/openapi.json").json()["paths"]
    assert paths.keys() == {DEEPSTACK, NATIVE, "/health"}
    assert all(word in page for word in (*paths, "min_confidence", "api_key", "x_min"))
    assert not any(word in page for word in ("//", "<script", "secret"))


def test_a_full_queue_refuses_at_once_and_skips_those_who_left(start, stub):
    client = start()
    stub.free.clear()

    def waiting(count):
        until(lambda: client.get("/health").json()["requests"] == count)

    with ThreadPoolExecutor(3) as pool:
        patient = [pool.submit(client.post, DEEPSTACK, files=picture(count)) for count in (1, 2, 3)]
        waiting(3)
        request = client.build_request("POST", DEEPSTACK, files=picture())
        leaving = [
            http.client.HTTPConnection("127.0.0.1", request.url.port) for _ in range(MOST_REQUESTS - 3)
        ]
        for connection in leaving:
            connection.request("POST", DEEPSTACK, request.read(), dict(request.headers))
        waiting(MOST_REQUESTS)
        assert refusal(client.post(DEEPSTACK, files=picture())).startswith("503")
        for connection in leaving:
            connection.close()
        waiting(MOST_REQUESTS)
        stub.free.set()
        assert [len(answer.result().json()["predictions"]) for answer in patient] == [1, 2, 3]
    waiting(0)
    assert stub.calls == 3


def test_requests_that_share_a_batch_keep_their_own_pictures_and_scores(start, stub):
    detector, batches = gloam.load(stub, classes=CLASSES), []
    finder, find = detector.finder, detector.finder.find
    finder.traits = replace(finder.traits, batch=4)
    finder.find = lambda pictures, *options: batches.append(len(pictures)) or find(pictures, *options)
    fit, fitted = finder.fit, []
    finder.fit = lambda pixels: fitted.append(pixels) or fit(pixels)
    client, asked = start(detector), [(9, 0.87), (9, 0.5), (3, 0.5), (7, 0.81), (1, 0.95), (6, 0.1)]
    stub.free.clear()
    with ThreadPoolExecutor(len(asked)) as pool:
        answers = [
            pool.submit(client.post, NATIVE, files=picture(n), data={"score": least}) for n, least in asked
        ]
        until(lambda: len(fitted) == 1 + len(asked))  # one warms the network up
        stub.free.set()
    assert [len(answer.result().json()["detections"]) for answer in answers] == [2, 9, 3, 5, 0, 6]
    assert max(batches) > 1


def test_listening_is_refused_without_a_key_beyond_loopback_or_on_a_busy_port():
    for host in ("0.0.0.0", "::"):
        with pytest.raises(GloamError, match="Give --key"):
            listen(host, 0, "")
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(GloamError, match="another --port"):
        listen("localhost", busy.getsockname()[1], None)


SLOW_SERVER = """
import sys, time, gloam, gloam.cli
def slow(pixels):
    time.sleep(0.3 * bool(pixels.any()))
    return [[1, 2, 30, 40]], [0.9], [0]
load, sys.argv = gloam.load, ["gloam", "serve", "--port", "0"]
gloam.load = lambda *_, **__: load(slow, classes=["cat"])
gloam.cli.main()
"""


def test_sigterm_finishes_the_requests_under_way(monkeypatch):
    monkeypatch.setenv("GLOAM_KEY", "secret")
    with subprocess.Popen([sys.executable, "-c", SLOW_SERVER], stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[2]
            with (
                httpx.Client(base_url=url, timeout=60, trust_env=False) as client,
                ThreadPoolExecutor(4) as pool,
            ):
                assert client.post(DEEPSTACK, files=picture()).status_code == 401
                sent = {"files": picture(), "data": {"api_key": "secret"}}
                answers = [pool.submit(client.post, DEEPSTACK, **sent) for _ in range(4)]
                until(
                    lambda: client.get("/health").json()["requests"] + sum(one.done() for one in answers) >= 4
                )
                assert not all(one.done() for one in answers)
                server.send_signal(signal.SIGTERM)
                assert [len(one.result().json()["predictions"]) for one in answers] == [1] * 4
            assert server.wait(60) == 0
        finally:
            server.kill()
