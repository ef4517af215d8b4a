import io
import itertools
import logging
import random
import shutil
import signal
import socket
import threading
import time
import traceback
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from gloam import GloamError
from gloam.media import connections, decoding, live
from gloam.media.live import LiveSource, is_live, public_name
from gloam.pipeline.sources import find_sources
from gloam.support.addresses import connectable
from tests.blocks import block_detector, traffic
from tests.support import number_of, numbered, save_image, save_video
from tools.rtsp_camera import PASSWORD, SERVER, RtspCamera

pytestmark = pytest.mark.filterwarnings("error")
needs_server = pytest.mark.skipif(not shutil.which(SERVER), reason=f"needs {SERVER}, which .ci/run installs")


class Handler(SimpleHTTPRequestHandler):
    """The working folder's files, with no ranges, and the test's `routes`."""

    def do_GET(self):
        self.server.asked.append(time.monotonic())
        try:
            self.server.routes.get(self.path, SimpleHTTPRequestHandler.do_GET)(self)
        except ConnectionError:
            self.close_connection = True

    def begin(self, content_type):
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def web(monkeypatch):
    monkeypatch.delenv("http_proxy", raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.routes, server.asked, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def jpeg(number):
    Image.fromarray(numbered(number)).save(content := io.BytesIO(), "JPEG")
    return content.getvalue()


def mjpeg(numbers, period=0.02):
    def serve(request):
        request.begin("multipart/x-mixed-replace; boundary=frame")
        for number in numbers:
            request.server.sent, content = number, jpeg(number)
            head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(content)
            request.wfile.write(head + content + b"\r\n")
            time.sleep(period)

    return serve


def after(seconds):
    end = time.monotonic() + seconds
    return lambda: time.monotonic() > end


def slowly(source, count=None, pause=0.0):
    for frame in itertools.islice(source.frames(after(30)), count):
        yield frame
        time.sleep(pause)


@needs_server
def test_an_rtsp_camera_is_followed_through_a_restart(tmp_path, notes, capfd):
    with RtspCamera(tmp_path, numbered) as camera, LiveSource(camera.address) as source:
        before = list(slowly(source, 8, 0.2))
        newest = next(source.frames())
        assert camera.sent - number_of(newest.pixels()) < 25  # unread, the delay would be over 1.6 s
        camera.kill()
        time.sleep(1)
        camera.start()
        later = list(slowly(source, 6))
    frames = [*before, newest, *later]
    assert (source.reconnections, len(later)) == (1, 6)
    assert len({number_of(frame.pixels()) - frame.number for frame in before}) == 1
    assert all(a.number < b.number and a.seconds < b.seconds for a, b in itertools.pairwise(frames))
    assert source.dropped == frames[-1].number - len(frames) > 20
    filmed = (number_of(frames[-1].pixels()) - number_of(newest.pixels())) / 25
    assert frames[-1].seconds - newest.seconds == pytest.approx(filmed, abs=1.5)
    assert newest.period == pytest.approx(1 / 25)
    assert "Reconnecting" in notes.text
    assert PASSWORD[:6] not in notes.text + "".join(capfd.readouterr())


@needs_server
def test_a_wrong_password_is_named_and_never_shown(tmp_path, caplog, capfd):
    with RtspCamera(tmp_path, numbered) as camera:
        address = camera.address.replace(PASSWORD, "hunter2")
        caplog.set_level(logging.DEBUG, "libav")
        av.logging.set_level(av.logging.DEBUG)
        try:
            with pytest.raises(GloamError, match=r"rtsp://127.*/yard.*401") as failure, LiveSource(address):
                pass
        finally:
            av.logging.set_level(None)
    told = "".join([*traceback.format_exception(failure.value), *capfd.readouterr(), caplog.text])
    assert ("hunter2" in told, failure.value.__context__) == (False, None)


@needs_server
def test_an_rtsp_camera_that_falls_silent_is_given_up(tmp_path, monkeypatch, notes):
    with RtspCamera(tmp_path, numbered) as camera:
        monkeypatch.setattr(connections, "PATIENCE", 3)
        with LiveSource(camera.address) as source:
            next(source.frames())
            camera._server.send_signal(signal.SIGSTOP)
            late = after(15)
            list(source.frames(lambda: late() or "Lost" in notes.text))
            assert not late()


def test_an_http_camera_that_falls_silent_is_asked_again(web, monkeypatch):
    web.routes["/video"] = lambda request: mjpeg(range(1, 6))(request) or request.rfile.read()
    monkeypatch.setattr(connections, "PATIENCE", 1)
    with LiveSource(f"{web.url}/video") as source:
        late = after(10)
        list(source.frames(lambda: late() or source.reconnections > 0))
    assert source.reconnections == 1


def test_a_slow_reader_gets_the_newest_frame_and_true_times(web):
    web.routes["/video"] = mjpeg(itertools.count(1), 0.01)
    with LiveSource(f"{web.url}/video") as source:
        seen = [(frame, web.sent, time.monotonic()) for frame in slowly(source, 5, 0.3)]
    (first, _, began), (last, sent, ended) = seen[1], seen[-1]
    assert [number_of(frame.pixels()) for frame, *_ in seen] == [frame.number for frame, *_ in seen]
    assert sent - last.number < 20 < source.dropped == last.number - 5
    assert last.seconds - first.seconds == pytest.approx(ended - began, abs=0.3)


def test_a_decoder_that_cannot_keep_up_skips_ahead(web, monkeypatch):
    web.routes["/video"] = mjpeg(itertools.count(1), 0.01)
    show = decoding.Display.pixels
    monkeypatch.setattr(decoding.Display, "pixels", lambda *given: time.sleep(0.1) or show(*given))
    monkeypatch.setattr(connections, "_MOST_BACKLOG", 0.2)
    with LiveSource(f"{web.url}/video") as source:
        *_, last = slowly(source, 15)
        assert web.sent - last.number < 50
    assert number_of(last.pixels()) == last.number > 30


def test_the_pause_grows_and_stopping_cuts_it_short(web, monkeypatch):
    def once(request):
        web.routes["/video"] = lambda request: request.send_error(503)
        mjpeg(range(1, 6))(request)

    web.routes["/video"] = once
    monkeypatch.setattr(live, "_FIRST_PAUSE", 0.1)
    with LiveSource(f"{web.url}/video") as source:
        frames = list(source.frames(lambda: len(web.asked) > 4))
        stopped = time.monotonic()
    assert time.monotonic() - stopped < 1
    assert (frames[-1].number, source.reconnections) == (5, 0)
    assert (np.diff(web.asked[1:]) > [0.2, 0.4, 0.8]).all()


@pytest.mark.parametrize("scheme", ["rtsp", "http"])
@pytest.mark.parametrize("listening", [True, False], ids=["silent", "refused"])
def test_an_address_that_does_not_answer_is_named(scheme, listening, monkeypatch):
    monkeypatch.delenv("http_proxy", raising=False)
    assert live.PATIENCE + 2 + live._PARTING < 15
    monkeypatch.setattr(connections, "PATIENCE", 1)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listening:
            server.listen()
        address = f"{scheme}://me:hunter2@127.0.0.1:{server.getsockname()[1]}/cam?token=hunter2"
        late = after(4)
        with (
            pytest.raises(GloamError, match=rf"{scheme}://127.0.0.1:\d+/cam .*Check") as failure,
            LiveSource(address),
        ):
            pass
    assert (late(), "no answer" in str(failure.value)) == (False, listening)
    assert "hunter2" not in "".join(traceback.format_exception(failure.value))


@pytest.mark.parametrize("name", ["a.mp4", "index-last.mov", "a.mkv", "a.ts", "a.h264", "a.m3u8"])
def test_a_video_file_behind_an_address_gives_every_frame_and_ends(web, name):
    if "index-last" in name:  # larger than FFmpeg's buffer, within which it can always go back
        frames = [numbered(number, 720, 480) for number in range(1, 31)]
        save_video(Path(name), frames, codec="rawvideo", pixel_format="rgb24")
    else:
        save_video(Path(name), [numbered(number) for number in range(1, 31)])
    with LiveSource(f"{web.url}/{name}") as source:
        shown = [(frame.number, number_of(frame.pixels())) for frame in slowly(source, pause=0.005)]
    assert (shown, source.dropped) == ([(number, number) for number in range(1, 31)], 0)


def test_seconds_of_a_file_behind_an_address_are_its_own(web):
    url = f"{web.url}/{traffic(Path('a.mp4'))}"
    assert len([*block_detector().stream(url, seconds=0.45)]) == 5


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.heic", "turned.jpg", "snapshot.cgi"])
def test_a_picture_behind_an_address_gives_one_frame(web, name):
    web.routes["/snapshot.cgi"] = lambda request: request.begin("image/jpeg") or request.wfile.write(jpeg(9))
    if name.startswith("a."):
        save_image(Path(name), numbered(9))
    save_image(Path("turned.jpg"), np.rot90(numbered(9)), 6)
    with LiveSource(f"{web.url}/{name}".replace("//", "//me:p%40d@")) as source:
        assert [number_of(frame.pixels()) for frame in slowly(source, 2)] == [9]


def test_a_web_page_is_refused(web):
    Path("login.html").write_text("<html>Log in</html>")
    with pytest.raises(GloamError, match=r"login\.html"), LiveSource(f"{web.url}/login.html") as source:
        list(slowly(source))


def test_live_hls_starts_near_its_end_and_plays_each_segment_out(web):
    save_video(Path("all.m3u8"), [numbered(number) for number in range(1, 97)], max_b_frames=0)
    playlist = Path("all.m3u8").read_text()
    Path("live.m3u8").write_text(playlist.replace("#EXT-X-ENDLIST\n", ""))
    with LiveSource(f"{web.url}/live.m3u8") as source:
        shown = [number_of(frame.pixels()) for frame in slowly(source, 12)]
    assert 48 < shown[0] < shown[-1] < shown[0] + 24


def test_a_broadcast_that_is_over_is_not_played_again(web, monkeypatch):
    save_video(Path("all.m3u8"), [numbered(number) for number in range(1, 31)])

    def once(request):
        web.routes["/video"] = lambda request: (
            request.begin("application/vnd.apple.mpegurl")
            or request.wfile.write(Path("all.m3u8").read_bytes())
        )
        mjpeg(range(1, 6))(request)

    web.routes["/video"] = once
    monkeypatch.setattr(live, "_FIRST_PAUSE", 0.01)
    with LiveSource(f"{web.url}/video") as source:
        late = after(10)
        assert ([*source.frames(late)][-1].number, late()) == (5, False)


def test_a_webcam_gives_rgb_and_comes_back_after_it_is_unplugged(monkeypatch):
    class Webcam:
        left = 3

        def open(self, number):
            return number == 0

        def get(self, _):
            return 30.0

        def read(self):
            time.sleep(0.01)
            self.left -= 1
            return self.left >= 0, np.full((4, 4, 3), (255, 0, 0), np.uint8)

        def release(self):
            pass

    monkeypatch.setattr(cv2, "VideoCapture", Webcam)
    monkeypatch.setattr(live, "_FIRST_PAUSE", 0.01)
    with LiveSource("0") as source:
        *_, last = slowly(source, 5)
    assert (last.pixels()[0, 0].tolist(), last.period) == ([0, 0, 255], 1 / 30)
    assert source.reconnections > 0
    with pytest.raises(GloamError, match="webcam 1"), LiveSource(1):
        pass


def test_what_is_live():
    Path("7").touch()
    assert all(map(is_live, [0, "2", "rtsp://a/b", "RTSPS://a", "http://a", "https://a/b.jpg"]))
    assert not any(map(is_live, ["7", "a.mp4", "²", Path("0"), "http.jpg"]))


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("rtsp://admin:pw@cam:554/live?channel=2&subtype=0", "rtsp://cam:554/live?channel=2&subtype=0"),
        ("http://cam/snap.cgi?usr=me&pwd=a@b&channel=1#top", "http://cam/snap.cgi?channel=1"),
        # These two cannot be told from the next two, whose hosts come after the last @.
        ("http://cam:80/snap.cgi?user=a@b.c&pwd=pw", "http://..."),
        ("http://me:pw@cam/snap.cgi?pwd=a@b", "http://..."),
        ("rtsp://me:12?a=b@cam/live", "rtsp://..."),
        ("rtsp://me:p@ss/w=d@cam/live", "rtsp://..."),
        ("rtsp://cam/user=admin&password=pw&channel=1", "rtsp://cam/?channel=1"),
        ("rtsp://cam/user=admin_password=pw_channel=1.sdp", "rtsp://cam/"),
        ("http://hub/api/stream.mp4?src=rtsp://me:pw@cam", "http://hub/api/stream.mp4"),
        ("https://token@cam/a@2x.png?x=1", "https://2x.png"),
        ("https://cam/a@2x.png", "https://cam/a@2x.png"),
        ("rtsp://me:pw@[::1]:554/a", "rtsp://[::1]:554/a"),
        ("http://hub/play/rtsp://me:pw@cam/live", "http://hub/play/cam/live"),
        ("rtsp://me:cut-off-pw", "rtsp://me:..."),
        ("rtsp://me:p@w&x=1@cam/live", "rtsp://cam/live"),
        (3, "3"),
    ],
)
def test_a_name_holds_no_secret(address, name):
    assert public_name(address) == name


def test_any_password_is_hidden_and_reaches_the_camera():
    chance = random.Random(0)
    for _ in range(500):
        password = "x" + "".join(chance.choices("ab1:@/?#&;$! é", k=chance.randint(0, 8)))
        address = f"rtsp://admin:{password}@cam:554/live"
        assert public_name(address) == "rtsp://cam:554/live"
        parts = urlsplit(connectable(address))
        assert (parts.hostname, unquote(parts.password)) == ("cam", password)


@pytest.mark.parametrize("address", ["rtmp://me:hunter2@cam/live", Path("rtsp://me:hunter2@cam/live")])
def test_an_address_that_is_not_opened_keeps_its_password_too(address):
    with pytest.raises(GloamError, match=r"open rt.p://cam/live\."):
        find_sources([address])


@pytest.mark.parametrize(
    "text",
    [
        "me:hunter2@cam/a",
        "rtsp//me:hunter2@cam",
        " rtsp://me:hunter2@cam",
        "rtmp://me:hunter2@cam",
        "cam/a?pw=hunter2",
    ],
)
def test_a_mistyped_address_keeps_its_password(text):
    for use in (lambda: find_sources([text]), lambda: block_detector()([text])):
        with pytest.raises(GloamError, match="Cannot open") as caught:
            use()
        assert "hunter2" not in "".join(traceback.format_exception(caught.value))
