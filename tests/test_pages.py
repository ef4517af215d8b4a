"""The pages in a real browser."""

import io
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

import gloam
from tests.support import coco_content, noise, save_coco, save_image, save_json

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


def assert_sound(page, file):
    for width in (1280, 375):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(Path(file).absolute().as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert (page.locator("[onerror], script").count(), page.strays) == (0, [])


def test_the_report_and_the_comparison_keep_names_as_text_and_brighten_on_demand(page, tmp_path):
    content = coco_content()
    content["categories"][0]["name"] = MARKUP
    for number, image in enumerate(content["images"]):
        image.update(file_name=f"{MARKUP.replace(chr(92), '')}{number}.png", conditions={MARKUP: MARKUP})
        save_image(tmp_path / image["file_name"], noise(seed=number) // 8)
    labels = save_coco(tmp_path / "labels.json", content)
    results = save_json(tmp_path / "r.json", [one | {"score": 0.9} for one in content["annotations"][1:]])
    gloam.evaluate(labels, detections=results, out="<b onerror=x>")
    gloam.compare(["<b onerror=x>"] * 2, out=".")
    assert_sound(page, "comparison.html")
    assert MARKUP in page.inner_text("body")

    assert_sound(page, "<b onerror=x>/report.html")
    assert "The largest source of error is miss" in page.inner_text(".lead")
    assert MARKUP in page.inner_text(".confusion")
    assert page.inner_text(".gallery figcaption").endswith("0.png: 1 missed, 0 wrong")

    def brightness():
        return np.median(Image.open(io.BytesIO(page.locator(".gallery svg").screenshot())))

    dark = brightness()
    page.get_by_label("Brighten").check()
    assert brightness() > 2 * dark


def test_the_stress_page_shows_every_level(page, scenes, untrained_file):
    gloam.stress(scenes, untrained_file, out=".", images=1, mapping={"cat": "ball", "dog": "cone"})
    assert_sound(page, "stress.html")
    assert page.locator(".strip img").count() == 60
    assert "a sample of 1 from 4 images" in page.inner_text(".lead")
