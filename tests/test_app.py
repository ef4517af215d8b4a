"""The app in a real browser, with stub detectors. Its page is slow to load, so the tests share one tab."""

import io
import re
import shutil
import socket
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import gloam
from gloam.app.server import listening
from gloam.app.shelf import Shelf
from gloam.app.upload import MOST_BYTES
from tests.blocks import block_detector, scene, traffic
from tests.support import save_image, save_video

MARKUP = '<img src=x onerror="alert(1)">{{ 7*7 }}${7*7}'
DESK, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 664}
PATIENCE = 30  # seconds

pytestmark = pytest.mark.filterwarnings("ignore:::gradio.*")


class Gate:
    """Counts the pictures that a model looks at, and holds it before picture `shut_at`."""

    def __init__(self):
        self.seen, self.shut_at = 0, None

    def __call__(self):
        wait_until(lambda: self.seen + 1 != self.shut_at)
        self.seen += 1


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def own_function(_):
    return [[12, 16, 28, 32], [100, 50, 130, 80]], [0.95, 0.95], [0, 1]


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    gate, scratch = Gate(), tmp_path_factory.mktemp("scratch")
    loaders = {
        "colours": partial(block_detector, gate),
        "mine": partial(gloam.load, own_function, classes=["person", MARKUP]),
        "gone.onnx": partial(gloam.load, "gone.onnx"),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tempfile.tempdir", str(scratch))
        patch.setenv("GRADIO_TEMP_DIR", "")
        with socket.create_server(("127.0.0.1", 0)) as proxy, pytest.MonkeyPatch.context() as start:
            start.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")  # which never answers
            start.setenv("no_proxy", "")
            with listening(Shelf(loaders), 0) as address:
                start.undo()
                patch.setattr("tempfile.tempdir", None)
                yield SimpleNamespace(
                    address=address, gate=gate, stored=lambda: [*scratch.glob("*/uploads/*")]
                )


@pytest.fixture(scope="module")
def first_tab(app):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    expect.set_options(timeout=1000 * PATIENCE)
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        context = playwright.chromium.launch(executable_path=chromium, args=[offline]).new_context()
        page = context.new_page()
        page.requested, page.errors = [], []
        page.on("request", lambda request: page.requested.append(request.url))
        page.on("pageerror", lambda error: page.errors.append(error))
        page.on("console", lambda one: "Content Security" in one.text and page.errors.append(one.text))
        yield opened(page, app)


@pytest.fixture
def page(first_tab, app):
    app.gate.seen = 0
    first_tab.set_viewport_size(DESK)
    yield first_tab
    app.gate.shut_at = None
    first_tab.evaluate("document.querySelector('[data-action=remove]').click()")
    wait_until(lambda: not app.stored())
    number(first_tab, "Score threshold").fill("0.3")
    assert (first_tab.errors, first_tab.locator(".toast-body, .error").count()) == ([], 0)


def opened(page, app):
    page.goto(app.address)
    page.wait_for_function("window.gloam")
    return page


def photo(name="street.png"):
    return save_image(Path(name), scene((20, 24, 0, 0.9), (60, 24, 0, 0.5), (100, 70, 1, 0.8)))


def upload(page, file):
    page.locator("#stage input").set_input_files(file)


def number(page, label):
    return page.get_by_label(f"number input for {label}")


def choose(page, label, option):
    page.get_by_label(label, exact=True).click()
    page.get_by_role("option", name=option).click()
    page.get_by_label(label, exact=True).blur()
    expect(page.get_by_role("option")).to_have_count(0)  # the list fades, and would mix with the next one


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def expect_found(page, *counts):
    expect(page.locator(".found li")).to_have_text(counts)


def expect_status(page, text):
    expect(page.locator("#stage .status")).to_have_text(text)


def fetched(page, name, model=0):
    link = page.locator(f"a[download='{name}']").nth(model)
    reply = page.request.get(link.evaluate("link => link.href"))
    assert reply.ok
    return reply


def test_the_threshold_only_redraws_whatever_is_typed(page, app):
    upload(page, photo())
    expect_found(page, "2 Car", "1 People")
    box = number(page, "Score threshold")
    box.clear()
    box.press_sequentially("0.7", delay=50)
    expect_found(page, "1 Car", "1 People")
    assert len(fetched(page, "detections.json").json()["annotations"]) == 2
    for typed, found in [("7", ["Nothing"]), ("", ["2 Car", "1 People"]), ("0.85", ["1 Car"])]:
        box.fill(typed)
        expect_found(page, *found)
    assert app.gate.seen == 1
    with page.expect_download() as download:
        page.get_by_role("link", name="detections.csv").click()
    assert Path(download.value.path()).read_text().count("street.png") == 1


def test_masks_and_darkness_reach_the_model(page):
    upload(page, photo())
    page.get_by_label("Masks").check()
    number(page, "Add darkness").fill("5")
    expect_found(page, "Nothing")
    number(page, "Add darkness").fill("0")
    expect_found(page, "2 Car", "1 People")
    assert "segmentation" in fetched(page, "detections.json").json()["annotations"][0]
    page.get_by_label("Masks").uncheck()


def test_two_tabs_with_one_file_keep_their_own_results(page, app):
    upload(page, photo())
    expect_found(page, "2 Car", "1 People")
    second = opened(page.context.new_page(), app)
    upload(second, photo())
    for score in (0.4, 0.5, 0.6, 0.85):
        number(second, "Score threshold").fill(str(score))
        expect(second.locator("h2 small")).to_have_text(f"threshold {score}")
    expect_found(second, "1 Car")
    assert len(app.stored()) == 2
    second.goto("about:blank")
    wait_until(lambda: len(app.stored()) == 1)
    second.close()
    assert len(fetched(page, "detections.json").json()["annotations"]) == 3
    number(page, "Score threshold").fill("0.6")
    expect_found(page, "1 Car", "1 People")


def test_a_clip_counts_each_object_once_and_at_a_line(page, app):
    upload(page, traffic(Path("road.mov"), 20))
    expect_found(page, "1 Car", "1 People")
    expect_status(page, "20 frames")
    page.wait_for_function("document.querySelector('video').videoWidth === 160")
    page.get_by_label("Vertical").check()
    expect(page.locator("dt, dd")).to_have_text(
        ["Followed", "1 Car 1 People", "Crossed left", "1 People", "Crossed right", "1 Car"],
        use_inner_text=True,
    )
    assert len(fetched(page, "crossings.csv").text().splitlines()) == 3
    assert app.gate.seen == 20
    page.get_by_label("None").check()


def test_stopping_keeps_the_frames_done_and_can_be_undone(page, app):
    app.gate.shut_at = 15
    upload(page, traffic(Path("road.mp4")))
    expect_status(page, re.compile(r"^\d+ of 40 frames$"))
    expect(page.get_by_alt_text("The frame at hand")).to_be_visible()
    press(page, "Stop")
    expect_status(page, "Stopping")
    app.gate.shut_at = None
    expect_status(page, re.compile(r"Stopped after \d+ of 40 frames"))
    status, seen = page.inner_text("#stage .status"), app.gate.seen
    frames = len(fetched(page, "detections.json").json()["images"])
    assert (f"after {frames} of" in status, frames <= 15) == (True, True)

    number(page, "Score threshold").fill("0.85")
    expect(page.locator(".found li")).to_have_count(1)
    expect_status(page, status)
    assert app.gate.seen == seen
    press(page, "Continue")
    expect_status(page, "40 frames")
    assert app.gate.seen == 40


@pytest.mark.parametrize("way", ["removed", "dropped on"])
def test_a_clips_work_ends_when_it_goes(page, app, way):
    app.gate.shut_at = 15
    upload(page, traffic(Path("road.mp4")))
    expect_status(page, re.compile("of 40 frames"))
    wait_until(lambda: app.gate.seen == 14)
    with page.expect_response(lambda reply: reply.request.method == "DELETE"):
        if way == "removed":
            press(page, "Remove")
            upload(page, photo())
        else:
            files = page.evaluate_handle(
                """bytes => {
                    const transfer = new DataTransfer();
                    transfer.items.add(new File([new Uint8Array(bytes)], "street.png"));
                    return transfer;
                }""",
                [*photo().read_bytes()],
            )
            page.dispatch_event("#stage .results", "drop", {"dataTransfer": files})
    app.gate.shut_at = None
    expect_found(page, "2 Car", "1 People")
    wait_until(lambda: len(app.stored()) == 1)
    assert app.gate.seen == 15 + 1


@pytest.mark.parametrize("name", ["scan.TIFF", "Straße #1 <b> 100%.bmp"])
def test_a_picture_of_any_format_and_name_is_shown(page, name):
    upload(page, photo(name))
    expect(page.locator(".results img")).to_have_js_property("naturalWidth", 160)
    expect(page.locator("#stage .name")).to_have_text(name)


def test_a_file_past_the_limit_is_refused_before_it_is_sent(page):
    with Path("long.mp4").open("wb") as file:
        file.truncate(MOST_BYTES + 1)
    upload(page, "long.mp4")
    expect(page.get_by_role("alert")).to_contain_text("long.mp4 is over 500 MB")
    assert not any("long.mp4" in url for url in page.requested)


def test_two_models_stand_side_by_side_under_one_class_filter(page):
    upload(page, photo())
    choose(page, "Compare with", "mine")
    expect_found(page, "2 Car", "1 People", "1 person", f"1 {MARKUP}")
    left, right = (card.bounding_box() for card in page.locator("article").all())
    assert (left["y"], left["x"] < right["x"]) == (right["y"], True)

    page.get_by_label("Only these classes").click()
    expect(page.get_by_role("option")).to_contain_text(["Car", "People", "=Truck", MARKUP])
    expect(page.get_by_role("option")).to_have_count(4)
    assert page.locator("[onerror]").count() == 0
    choose(page, "Only these classes", "People")
    expect_found(page, "1 People", "1 person")
    choose(page, "Only these classes", "Car")
    expect(page.locator(".note")).to_have_text("This model has no class Car.")

    choose(page, "Compare with", "gone.onnx")
    expect(page.locator("article").last.get_by_role("alert")).to_contain_text("gone.onnx")
    expect_found(page, "2 Car", "1 People")
    choose(page, "Compare with", "No other")
    choose(page, "Model", "mine")
    expect_found(page, "1 person")
    page.get_by_label("Only these classes").click()
    expect(page.get_by_role("option", name=MARKUP)).to_be_visible()
    page.get_by_label("Only these classes").blur()
    expect(page.locator(".token")).to_have_text(["People", "Car"])
    choose(page, "Model", "colours")
    page.locator(".remove-all").click()


def test_on_a_phone_the_message_the_clip_and_its_controls_are_in_view(page):
    page.set_viewport_size(PHONE)
    Path(name := "damaged" * 8 + ".mp4").write_text("junk")
    upload(page, name)
    expect(page.get_by_role("alert")).to_have_text(re.compile(f"^Cannot read {name}"))
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)

    upload(page, save_video(Path("tall.mp4"), [np.zeros((640, 360, 3), np.uint8)] * 3))
    expect(page.locator("video")).to_have_js_property("videoHeight", 640)
    for part in (page.locator("video"), page.locator(".found"), page.get_by_label("range slider for Score")):
        expect(part).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_dark_mode_has_light_text_on_dark_ground(page):
    upload(page, photo())
    expect_found(page, "2 Car", "1 People")
    page.emulate_media(color_scheme="dark")
    page.wait_for_selector("body.dark")
    for part in ("#masthead h1", "#stage .file", "#stage dl", "#stage footer"):
        grey = np.asarray(Image.open(io.BytesIO(page.locator(part).screenshot())).convert("L"))
        assert np.median(grey) < 60 < 170 < grey.max()
    page.emulate_media(color_scheme="light")


def test_nothing_is_asked_of_another_host_or_left_in_the_browser(page, app):
    upload(page, photo())
    expect_found(page, "2 Car", "1 People")
    assert [url for url in page.requested if not url.startswith((app.address, "data:", "blob:"))] == []
    stores = """async () => [
        ...Object.keys(localStorage), ...Object.keys(sessionStorage),
        ...await indexedDB.databases(), ...await caches.keys(),
    ]"""
    assert (page.evaluate(stores), page.context.cookies()) == ([], [])
    assert fetched(page, "street.png").headers["cache-control"] == "no-store"


def test_a_page_of_another_site_can_neither_read_nor_drive_it(page, app, tmp_path):
    upload(page, photo())
    picture = page.locator(".results img").evaluate("image => image.src")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        other = page.context.new_page()
        other.goto(f"http://127.0.0.1:{site.server_port}")
        outcomes = other.evaluate(
            """async ([picture, address]) => (await Promise.allSettled([
                Object.assign(new Image(), {src: "street.png"}).decode(),
                Object.assign(new Image(), {src: picture}).decode(),
                fetch(picture),
                fetch(`${address}/config`),
                fetch(`${address}/uploads/${picture.split("/")[4]}`, {method: "DELETE"}),
            ])).map(one => one.status)""",
            [picture, app.address],
        )
        other.close()
        site.shutdown()
    assert (outcomes, len(app.stored())) == (["fulfilled"] + ["rejected"] * 4, 1)
