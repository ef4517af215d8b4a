"""The app in a real browser."""

import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import numbered, save_video

MARKUP = '<img src=x onerror="alert(1)">$\\frac{$ {{ 7*7 }}'


@pytest.fixture
def page():
    """Requests for anything but local files and the loopback are noted in `page.strays`, and never sent."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.strays = []

        def guard(route):
            page.strays.append(route.request.url)
            route.abort()

        page.route(lambda url: urlsplit(url).hostname not in (None, "127.0.0.1"), guard)
        yield page


@pytest.fixture
def address(trained):
    command = [sys.executable, "-m", "gloam", "app", "--model", trained.model]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())[0]
        finally:
            server.send_signal(signal.SIGTERM)


def test_the_app_takes_photos_clips_and_bad_files(page, address, scenes):
    expect.set_options(timeout=60_000)
    page.goto(address)
    found, upload = page.get_by_label("Found"), page.locator("input[type=file]").first
    upload.set_input_files(scenes / "train/scene-01.png")
    expect(found).to_have_value(re.compile("ball|cone|crate"))
    page.get_by_label("Masks").check()
    with page.expect_download():
        page.locator("a[download='detections.csv']").click()

    def detections():
        return json.loads(
            page.request.get(page.locator("a[download='detections.json']").get_attribute("href")).body()
        )

    for _ in range(100):
        if "segmentation" in detections()["annotations"][0]:
            break
        page.wait_for_timeout(200)
    assert "segmentation" in detections()["annotations"][0]
    page.get_by_label("number input for Darken").fill("5")
    page.get_by_label("number input for Score threshold").fill("0.95")
    expect(found).to_have_value("Nothing")

    page.get_by_label("Clear").click()
    upload.set_input_files(save_video(Path("clip.mov"), [numbered(n) for n in range(5)]))
    expect(found).to_have_value(re.compile("in 5 frames"))
    page.wait_for_function("document.querySelector('video')?.videoWidth === 96")

    page.get_by_label("Clear").click()
    Path("junk.jpg").write_text("junk")
    upload.set_input_files("junk.jpg")
    expect(found).to_have_value(re.compile(r"^Cannot read junk\.jpg"))
    assert page.strays == []
