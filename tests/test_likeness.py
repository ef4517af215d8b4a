import cv2
import numpy as np
import pytest

from gloam.data import likeness
from gloam.data.dataset import Sample
from gloam.data.formats import open_dataset
from gloam.data.likeness import Likeness
from gloam.data.problems import Problems
from gloam.media.images import read_image
from tests.scenes import write_scenes
from tests.support import noise, real_data, save_image


def picture(seed):
    """(360, 480, 3), with detail at several scales, as a photograph has."""
    random = np.random.default_rng(seed)
    layers = [random.normal(0, 22, (3 * cells, 4 * cells)) for cells in (2, 6, 18)]
    grey = 110 + sum(cv2.resize(layer, (480, 360), interpolation=cv2.INTER_CUBIC) for layer in layers)
    return grey.clip(0, 255).astype(np.uint8)[..., None].repeat(3, 2)


def at_night(pixels, seed=0):
    return (pixels / 6 + np.random.default_rng(seed).normal(0, 3, pixels.shape)).clip(0, 255).astype(np.uint8)


def captioned(pixels):
    for text, place in (("STOCK PHOTO 24", (20, 50)), ("example.org/night", (20, 340))):
        cv2.putText(pixels, text, place, cv2.FONT_HERSHEY_SIMPLEX, 1.5, (255, 255, 255), 3)
    return pixels


@pytest.fixture
def pairs(tmp_path):
    """Takes two lists of pictures, and gives the numbers of those that are paired."""

    def sample(name, number, pixels):
        path = save_image(tmp_path / name / f"{number}.jpg", np.ascontiguousarray(pixels))
        return Sample(path, path.name, number, *pixels.shape[1::-1], (), {})

    def find(part, others):
        ours = [sample("part", *one) for one in enumerate(part)]
        theirs = [sample("others", *one) for one in enumerate(others)]
        return [(a.id, b.id) for a, b in Likeness(ours + theirs, Problems()).pairs(ours, theirs)]

    return find


COPIES = {
    "tiny": lambda pixels: cv2.resize(pixels, (64, 48), interpolation=cv2.INTER_AREA),
    "stretched": lambda pixels: cv2.resize(pixels, (300, 500)),
    "brightened": lambda pixels: cv2.convertScaleAbs(pixels, alpha=1.3),
    "mirrored": lambda pixels: pixels[:, ::-1],
    "cropped": lambda pixels: pixels[100:, 170:],
    "upright crop": lambda pixels: pixels[:, 40:260],
    "cropped, mirrored and shrunk": lambda pixels: cv2.resize(pixels[30:300, :60:-1], None, fx=0.6, fy=0.6),
    "cropped at night": lambda pixels: at_night(pixels[40:, :400]),
    "cropped and captioned": lambda pixels: captioned(pixels[:, 60:].copy()),
}


@pytest.mark.parametrize("change", COPIES)
def test_a_copy_is_found_either_way_round(pairs, change):
    few, many = [picture(9), COPIES[change](picture(2))], [picture(seed) for seed in range(4)]
    assert (pairs(few, many), pairs(many, few)) == ([(1, 2)], [(2, 1)])


def test_every_twin_of_one_picture_is_found(pairs):
    twins = [change(picture(0)) for change in COPIES.values()]
    assert pairs(twins, [picture(1), picture(0)]) == [(number, 1) for number in range(len(twins))]


@pytest.mark.parametrize("light", [np.copy, at_night])
def test_a_shared_caption_makes_no_pair(pairs, light):
    pictures = [captioned(light(picture(seed))) for seed in range(12)]
    assert pairs(pictures[:6], pictures[6:]) == []


def test_a_shared_caption_does_not_hide_a_mirrored_copy(pairs):
    pictures = [captioned(picture(seed)) for seed in range(6)]
    assert pairs([captioned(picture(2)[:, ::-1].copy())], pictures) == [(0, 2)]


def test_one_shape_in_common_makes_no_pair(pairs, tmp_path):
    write_scenes(tmp_path / "scenes", 60, seed=0)
    pictures = [read_image(path) for path in sorted((tmp_path / "scenes").glob("*.png"))]
    assert pairs(pictures[:30], pictures[30:]) == []


def test_a_picture_without_corners_is_found_by_its_outline(pairs):
    slope = np.linspace(40, 200, 320).astype(np.uint8)[None, :, None].repeat(240, 0).repeat(3, 2)
    assert pairs([slope[::2, ::2]], [slope.transpose(1, 0, 2), slope]) == [(0, 1)]


def test_blank_tiny_and_thin_pictures_pair_with_nothing(pairs):
    odd = [np.zeros((60, 80, 3), np.uint8), noise(1, 1), noise(900, 2)]
    assert pairs(odd, odd[:2]) == pairs(odd, [picture(0)]) == pairs([picture(0)] * 4, odd) == []
    assert pairs(odd, []) == pairs([], odd) == []


def test_each_picture_is_compared_with_only_a_few(pairs, monkeypatch):
    compared = []
    monkeypatch.setattr(likeness, "transforms", lambda *both: compared.append(both) or ())
    pairs([picture(seed) for seed in range(20)], [picture(seed) for seed in range(20, 40)])
    assert len(compared) <= 6 * 20


def test_the_twins_in_dawn_are_found_alike_each_time():
    dataset = open_dataset(real_data("dawn"))
    train, val = dataset.split("train").samples, dataset.split("val").samples
    seen = Likeness(dataset.samples, Problems())
    found = [(a.path, b.path) for a, b in seen.pairs(train, val)]
    assert 27 <= len({twin for _, twin in found}) <= 30  # of 29
    assert len(found) <= 37
    assert [(a.path, b.path) for a, b in seen.pairs(train, val)] == found
