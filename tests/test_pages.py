"""The pages in a real browser."""

import io
import re
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

import gloam
from gloam.support.wording import threshold
from tests.planted import Weather, afraid_of_the_dark, evaluated, planted, without
from tests.support import coco_content, noise, save_coco, save_image

MARKUP = '<img src=x onerror="alert(1)">$\\frac{$ {{ 7*7 }}'


# What no reader could make out: things past the page's edge or cut by their box, tiny or faint text, bars
# with no width, and words so squeezed that they break letter by letter.
FLAWS = """() => {
  const flaws = [], pen = document.createElement("canvas").getContext("2d", {willReadFrequently: true});
  const known = {}, luminance = colours => known[colours] ??= measure(colours);
  const measure = colours => {
    for (pen.fillStyle of colours) pen.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map(level => (level / 255) ** 2.2);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  for (const element of document.querySelectorAll("body *:not(svg svg *, .gallery svg *)")) {
    const box = element.getBoundingClientRect(), style = getComputedStyle(element);
    const note = flaw => flaws.push(`${flaw}: ${element.outerHTML.slice(0, 90)}`);
    if (!element.checkVisibility()) continue;
    if (box.left < -1 || box.right > innerWidth + 1) note("outside");
    if (element.matches("div, th, td, figure") && element.scrollWidth > element.clientWidth + 1) note("cut");
    if (element.matches("td.bar svg, .plot > svg") && (box.width < 40 || box.height < 8)) note("squeezed");
    if (element.matches("img") && !element.naturalWidth) note("broken");
    const texts = [...element.childNodes].filter(node => node.nodeType === 3 && node.data.trim());
    if (!texts.length) continue;
    if (parseFloat(style.fontSize) < 9) note("tiny");
    if (element.matches("th, td") && box.width < 14) note("narrow");
    const behind = [];
    for (let one = element; one; one = one.parentElement)
      behind.unshift(getComputedStyle(one).backgroundColor);
    const ink = element instanceof SVGElement ? style.fill : style.color;
    if (Math.abs(Math.log(luminance(["#fff", ...behind]) / luminance([ink]))) < Math.log(4.5)) note("faint");
  }
  return flaws.slice(0, 5);
}"""
A4_WIDTH = 703  # in CSS pixels, within the page's margins


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Requests for anything but local files and the loopback are noted in `page.strays`, and never sent."""
    with browser.new_page() as page:
        page.strays = []

        def guard(route):
            page.strays.append(route.request.url)
            route.abort()

        page.route(lambda url: urlsplit(url).hostname not in (None, "127.0.0.1"), guard)
        yield page


def visit(page, file):
    page.goto(Path(file).absolute().as_uri())
    return " ".join(page.inner_text(".lead").split())


def shot(locator):
    return np.array(Image.open(io.BytesIO(locator.screenshot())).convert("RGB"), int)


def assert_whole(page, file):
    """On a desk, on a phone by day and night, and on paper."""
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    visit(page, file)
    for width, media, scheme in (
        (390, "screen", "dark"),
        (A4_WIDTH, "print", "dark"),
        (1280, "screen", "light"),
    ):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(media=media, color_scheme=scheme)
        assert page.evaluate(FLAWS) == [], (width, media)
        paper = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (paper == "rgb(255, 255, 255)") == (width != 390)
    assert (page.locator("[onerror], script").count(), page.strays) == (0, [])
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert {"IoU.", "AP50:95.", "95% interval."} < {*page.locator(".glossary dt").all_inner_texts()}


def one_image(objects, found, pixels, classes=("bus", "truck"), known=2):
    """`objects` are a label and a box; `found` have a score too."""
    height, width = pixels.shape[:2]
    save_image(Path("streets/0.png"), pixels)
    images = [{"id": 0, "file_name": "0.png", "width": width, "height": height}]
    categories = [{"id": key, "name": name} for key, name in enumerate(classes)]

    def content(rows, count):
        entries = [dict(zip(("category_id", "bbox", "score"), row, strict=False), image_id=0) for row in rows]
        return {"images": images, "categories": categories[:count], "annotations": entries}

    return evaluated(content(objects, len(classes)), content(found, known))


def test_each_flaw_is_noticed(page):
    for flaw, markup in (
        ("outside", "<p style='width: 2000px'>a"),
        ("cut", "<div style='width: 9px; overflow: auto'>abcdef"),
        ("tiny", "<p style='font-size: 4px'>a"),
        ("faint", "<p style='color: #fd3'>a"),
    ):
        page.set_content(markup)
        assert [one.partition(":")[0] for one in page.evaluate(FLAWS)] == [flaw]


def test_the_report_and_the_comparison_are_whole_and_keep_names_as_text(page):
    labels, found = planted(
        {MARKUP.replace("\\", ""): Weather(12), "fog" * 20: Weather(12, 0.1), "hail": Weather(2)}
    )
    labels["categories"][0]["name"] = MARKUP
    for number, image in enumerate(labels["images"][:2]):
        save_image(Path("streets", image["file_name"]), noise(400, 100, number) // 8)
    evaluated(labels, found, "<b onerror=x>")
    evaluated(labels, without(found, "hail"), "other")
    gloam.compare(["<b onerror=x>", "other", "other"], out=".")
    assert_whole(page, "comparison.html")
    assert MARKUP in page.inner_text("body")

    assert_whole(page, "<b onerror=x>/report.html")
    assert MARKUP in page.inner_text(".confusion")
    assert page.inner_text("h1") == "<b onerror=x>/found.json on streets/labels.json"
    picture = page.locator(".whole-image").first
    dark = np.median(shot(picture))
    page.get_by_label("Brighten").check()
    assert np.median(shot(picture)) > 2 * dark


@pytest.mark.parametrize("count", [16, 17])
def test_a_matrix_of_many_classes_is_whole(page, count):
    boxes = [[20 * label, 0, 15, 15] for label in range(count)]
    found = [((label + wrong) % count, box, 0.9) for label, box in enumerate(boxes) for wrong in (0, 1)]
    one_image(enumerate(boxes), found, noise(800, 20), [f"traffic light {n}" for n in range(count)], count)
    assert_whole(page, "out/report.html")
    assert page.locator(".confusion td[data-as]:visible").count() == 2 * count


def test_the_summary_names_the_weak_condition_that_the_table_marks_and_counts_absent_images(page):
    labels, found = planted({"clear": Weather(), "fog": Weather(skill=0.3), "snow": Weather(21)})
    metrics = evaluated(labels, without(found, "snow"))
    lead = visit(page, "out/report.html")
    assert ("does worst where weather is fog" in lead, "lacks 21 of the 81 images" in lead) == (True, True)
    assert page.locator(".conditions tr:has(.lower) th").all_inner_texts() == ["fog"]
    assert "21 absent" in page.inner_text(".conditions tr:has-text('snow')")
    for name, best in metrics["best_f1_by_class"].items():
        card = page.locator(f".choices figure:has(h3:text('{name}'))")
        assert f"Best at {threshold(best['score'])}" in card.inner_text()
        assert card.locator("polyline").count() == 3
    assert "--thresholds metrics.json" in page.inner_text("body")


def test_the_summary_names_a_weak_condition_that_only_the_pixels_show(page):
    labels, found = planted({"clear": Weather(), "murk": Weather(skill=0.3)})
    for image in labels["images"]:
        pixels = noise(20, 5, image["id"]).repeat(20, 0).repeat(20, 1)
        murky = image.pop("conditions")["weather"] == "murk"
        save_image(Path("streets", image["file_name"]), pixels // 16 + 120 if murky else pixels)
    evaluated(labels, found)
    assert "does worst where contrast is very low" in visit(page, "out/report.html")
    assert page.locator(".conditions tr:has(.lower) th").all_inner_texts() == ["very low"]


def test_the_main_error_agrees_with_the_matrix_and_a_costlier_one_is_explained(page):
    cars = [(0, [12 * n, 0, 10, 10]) for n in range(30)]
    found = [*((*car, 0.9) for car in cars[:20]), (0, [0, 20, 10, 10], 0.9)]
    one_image([*cars, (1, [0, 20, 10, 10])], found, noise(400, 40), ("car", "bus"))
    lead = visit(page, "out/report.html")
    assert re.search(
        r"commonest error at that threshold is miss, .*: 10 of 11\. Yet class costs the most", lead
    )
    assert page.locator(".confusion td:not(.right, :empty)").all_inner_texts() == ["10", "1"]


def test_a_detection_on_an_unscored_class_is_shown_as_that_class(page):
    bus, truck = [5, 10, 30, 40], [40, 10, 30, 40]
    one_image([(0, bus), (1, truck)], [(0, truck, 0.9), (0, bus, 0.8)], noise(), known=1)
    assert "commonest error at that threshold is class" in visit(page, "out/report.html")
    assert page.inner_text(".confusion tr:has-text('truck')").split() == ["truck", "not", "scored", "1"]
    assert page.inner_text(".close-ups") == "bus 0.90: labelled truck"


def test_the_last_of_many_objects_are_drawn_when_missed_and_small_ones_show_on_sand(page):
    objects = [(0, [20 + 48 * (n % 20), 20 + 48 * (n // 20), 6, 6]) for n in range(200)]
    sand = np.full((500, 1000, 3), (235, 205, 90), np.uint8)
    for _, (left, top, *_) in objects[160:]:
        sand[top : top + 6, left : left + 6] = (0, 0, 255)
    one_image(objects, [(*one, 0.9) for one in objects[:160]], sand)
    assert "only an image's best 100 detections" in visit(page, "out/report.html")
    assert page.locator(".whole-image .missed").count() == 40
    assert page.locator(".close-ups small").all_inner_texts() == ["missed bus"] * 6

    def blue_and_black(selector):
        pixels = shot(page.locator(selector).first)
        return (pixels[..., 2] > pixels[..., 0] + 40).sum(), (pixels.max(2) < 90).sum()

    assert blue_and_black(".close-ups svg")[0] > 100
    outlined = blue_and_black(".whole-image .missed")
    assert (outlined[0] >= 4, outlined[1] > 20) == (True, True)
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        small = page.locator(".whole-image svg").bounding_box()["width"]
        page.get_by_label("Enlarge").check()
        assert page.locator(".whole-image svg").bounding_box()["width"] > 1.9 * small
        assert page.evaluate("document.documentElement.scrollWidth") == width
        page.get_by_label("Enlarge").uncheck()


def test_a_comparison_names_its_runs_what_it_leaves_out_and_the_weather_that_makes_the_gap(page):
    weathers = {"clear": Weather(), "fog": Weather(), "hail": Weather(3)}
    evaluated(*planted(weathers), "yolo/runs/eval")
    labels, found = planted(weathers | {"fog": Weather(skill=0.2)})
    cars = [one for one in found["annotations"] if one["category_id"] == 1]
    found |= {"categories": found["categories"][:1], "annotations": cars}
    evaluated(labels, without(found, "hail"), "detr/runs/eval")
    comparison = gloam.compare(["yolo/runs/eval", "detr/runs/eval"], out=".")
    lead = visit(page, "comparison.html")
    assert page.inner_text("h1") == "detr/runs/eval against yolo/runs/eval on streets/labels.json"
    assert "eval/found.json" in page.inner_text(".facts")
    assert re.search(r"clearly lower.*depends on weather: it is \S+ for fog .* leaves out bird", lead)
    assert ("hail-62.png" in page.inner_text("body"), comparison["overall"]["images"]) == (True, 60)


def test_the_stress_page_is_whole_and_explains_itself(page):
    labels = save_coco(Path("pets/labels.json"), coco_content(6))
    gloam.stress(
        labels, afraid_of_the_dark(precision="int8"), out=".", challenges="darkening,codec-error", images=5
    )
    assert_whole(page, "stress.html")
    assert re.search(
        r"(?s)the scripted model · int8.*pets/labels.json.*5 of 6 images", page.inner_text(".facts")
    )
    strip = page.locator(".strip").first
    assert (strip.locator("img").count(), strip.get_by_alt_text("The clean picture").count()) == (6, 1)
    assert strip.locator("figcaption").last.inner_text() == "Level 5: 0.0\n7.5 stops less light"

    gloam.stress(labels, afraid_of_the_dark(), out="few", challenges="haze", levels=1, images=1)
    assert "too few for an interval" in visit(page, "few/stress.html")
    assert not re.search(r"0\.0\W+100\.0", page.inner_text(".tiles") + page.inner_text(".scores"))
