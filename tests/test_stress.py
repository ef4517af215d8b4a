import json
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import gloam
from gloam import GloamError
from gloam.analysis import stress as stress_module
from gloam.cli.commands import app
from gloam.cli.score_summaries import of_stress
from gloam.weather.challenges import CHALLENGES, LEVELS, challenged
from gloam.weather.light import to_linear
from gloam.weather.strengths import meaning
from tests.planted import afraid_of_the_dark, sentences
from tests.support import coco_content, save_coco, save_json


@pytest.fixture
def data(tmp_path):
    return save_coco(tmp_path / "data/labels.json", coco_content(2))


@pytest.fixture
def no_page(monkeypatch):
    monkeypatch.setattr(stress_module, "write_stress", lambda *_: None)


@pytest.fixture
def auto_is_bfloat16(monkeypatch):
    def load(model, precision, **options):
        return model or afraid_of_the_dark(precision="bfloat16" if precision == "auto" else precision)

    monkeypatch.setattr(stress_module, "load", load)


def cells(result):
    return {kind: "".join(levels) for kind, levels in result["scores"].items()}


@pytest.mark.usefixtures("no_page")
def test_a_test_that_is_interrupted_and_widened_does_no_work_twice_and_ends_as_one_run(data):
    detector = afraid_of_the_dark()
    script = detector.finder.script

    def failing(pixels):
        if len(detector.finder.seen) == 7:
            raise KeyboardInterrupt
        return script(pixels)

    detector.finder.script = failing
    with pytest.raises(KeyboardInterrupt):
        gloam.stress(data, detector, out="out", challenges="haze,rain", levels="1,3,5")
    result = gloam.stress(data, detector, out="out", challenges=["rain", "haze"], levels=[5, 3, 1])
    assert cells(result) == {"clean": "0", "rain": "135", "haze": "135"}
    gloam.stress(data, detector, out="out")
    assert len(detector.finder.seen) == 2 * 61 + 1
    whole = gloam.stress(data, afraid_of_the_dark(), out="whole")
    assert Path("out/stress.json").read_text() == Path("whole/stress.json").read_text()
    assert gloam.stress(data, detector, out="out", challenges="haze", levels=2) == whole
    assert whole["scores"]["clean"]["0"]["ap"] == 1 > whole["scores"]["darkening"]["5"]["ap"]


@pytest.mark.usefixtures("auto_is_bfloat16")
def test_the_command_takes_any_spelling_and_its_summary_follows_the_table(data):
    options = ["--challenges", "Lens-Blur, gaussian_blur,DARKENING,", "--levels", "5, 1,3", "--out", "out"]
    printed = CliRunner().invoke(app, ["stress", str(data), *options]).stdout
    rows = [line.split() for line in printed.splitlines()]
    assert (rows[1], rows[3]) == (["level", "1", "3", "5"], ["darkening", "100.0", "0.0", "0.0"])
    said = sentences("out/stress.html")
    assert said["harm"].endswith("over levels 1, 3 and 5 falls furthest under darkening (to 33.3).")
    assert (said["halved"].endswith("at level 3 of darkening."), "too few" in said["sample"]) == (True, True)


def test_challenges_are_ranked_only_at_the_levels_that_they_share(data):
    def run(challenges, levels):
        result = gloam.stress(data, afraid_of_the_dark(), out="out", challenges=challenges, levels=levels)
        return of_stress(result), sentences("out/stress.html")["harm"]

    run("darkening", 5)
    printed, harm = run("noise", 1)
    assert (printed.splitlines()[-1].split(), "not ranked" in harm) == (["noise", "100.0", "-"], True)
    assert run("darkening", 1)[1] == "No challenge's score at level 1 is below the clean score of 100.0."


@pytest.mark.parametrize(
    "choice", [{"challenges": "fog"}, {"challenges": []}, {"levels": "0"}, {"levels": [6]}, {"levels": "1.5"}]
)
def test_a_wrong_choice_is_refused_before_anything_is_opened(choice):
    with pytest.raises(GloamError, match=rf"--{next(iter(choice))} names .* Choose from"):
        gloam.stress("nowhere", "nothing", out="out", **choice)


@pytest.mark.usefixtures("no_page", "auto_is_bfloat16")
@pytest.mark.parametrize("is_from_0_2", [False, True])
def test_a_test_goes_on_in_the_precision_and_on_the_images_that_it_began_with(data, is_from_0_2):
    first = gloam.stress(data, out="out", challenges="haze", levels=1, precision="float32", images=1)
    if is_from_0_2:
        newer = ("precision", "model_name", "data_name")
        save_json(Path("out/stress.json"), {key: first[key] for key in first if key not in newer})
    for change, reason in (({"precision": "int8"}, "float32, now int8"), ({"seed": 1}, "seed")):
        with pytest.raises(GloamError, match=reason):
            gloam.stress(data, out="out", **change)
    with pytest.raises(GloamError, match="float32, now bfloat16"):
        gloam.stress(data, afraid_of_the_dark(precision="bfloat16"), out="out")
    gloam.stress(data, out="out", challenges="haze", levels=2)
    stored = json.loads(Path("out/stress.json").read_text())
    assert (stored["precision"], stored["images"], cells(stored)["haze"]) == ("float32", 1, "12")


@pytest.mark.parametrize("scores", [[], {"haze": {"1": 3}}, {"haze": {}}, {"locusts": {"1": None}}])
@pytest.mark.usefixtures("no_page")
def test_a_damaged_file_is_refused_and_kept(data, scores):
    result = gloam.stress(data, afraid_of_the_dark(), out="out", challenges="haze", levels=1)
    file = save_json(Path("out/stress.json"), result | {"scores": scores})
    with pytest.raises(GloamError, match="not from 'gloam stress'"):
        gloam.stress(data, afraid_of_the_dark(), out="out")
    assert json.loads(file.read_text())["scores"] == scores


@pytest.mark.parametrize("level", [2, 5])
def test_what_the_page_says_of_a_level_is_what_it_does(level):
    def stated(kind, word):
        return float(meaning(kind, level).split()[word].rstrip("%"))

    def light(kind, shade):
        return to_linear(challenged(np.full((64, 64, 3), shade, np.float32), kind, level, 0))

    assert -np.log2(light("darkening", 255).mean()) == pytest.approx(stated("darkening", 0), abs=0.05)
    gain = light("exposure", 30).mean() / to_linear(np.float32(30))
    assert np.log2(gain) == pytest.approx(stated("exposure", 0), abs=0.01)
    assert 100 * (light("haze", 255) - light("haze", 0))[0].mean() == pytest.approx(
        stated("haze", 0), abs=0.5
    )
    assert 1 / light("shadow", 255).min() == pytest.approx(stated("shadow", 1), rel=0.01)
    noisy = challenged(np.full((64, 64, 3), 128, np.uint8), "noise", level, 0)
    assert noisy.std() == pytest.approx(stated("noise", 1), rel=0.03)
    assert len({meaning(kind, own) for kind in CHALLENGES for own in LEVELS}) == 60
