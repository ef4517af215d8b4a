"""What --precision chooses, and how close each choice stays to float32."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

import gloam
from gloam import GloamError
from gloam.acceleration import arithmetic, int8
from gloam.acceleration.cores import Cores, _Reading
from gloam.acceleration.twins import for_inference
from gloam.data.formats import open_dataset
from gloam.detectors.batching import stack
from gloam.detectors.engine import TorchEngine
from gloam.detectors.htc import HtcFinder
from gloam.detectors.overlaps import iou
from gloam.media.images import read_image
from gloam.weights.model_file import load_model
from tests.support import CPU, noise, real_data, small_model

needs_int8 = pytest.mark.skipif(not int8.is_available(), reason="needs an x86 CPU")


@needs_int8
def test_reduced_precision_finds_float32s_objects_in_dark_pictures_too():
    model = load_model("default").model.place(CPU)
    exact, *reduced = (
        gloam.Detector(HtcFinder(TorchEngine(model, precision=name))).with_options(size=192)
        for name in ("float32", "int8", *["bfloat16"] * arithmetic.bfloat16_pays())
    )
    pictures = [read_image(one.path) for one in open_dataset(real_data("exdark")).split("val").samples[::75]]
    shifts = []  # of each sure object's score, which is all of it if the object is lost
    for picture in [*pictures, *(one.astype(np.float32) / 8 for one in pictures)]:
        (expected,) = exact.finder.find([exact.finder.fit(picture)], 0.6, False)
        for detector in reduced if len(expected) else ():
            (found,) = detector.finder.find([detector.finder.fit(picture)], 0.3, False)
            same = (iou(expected.boxes[:, None], found.boxes) > 0.75) & (
                expected.labels[:, None] == found.labels
            )
            shifts += [*abs(expected.scores - (same * found.scores).max(1, initial=0))]
    assert len(shifts) >= 15
    assert np.median(shifts) < 0.03
    assert np.mean(np.array(shifts) < 0.15) > 0.8


@needs_int8
@pytest.mark.parametrize("seed", range(6))
def test_an_int8_product_is_close_for_any_range(seed):
    torch.manual_seed(seed)
    weight, bias = torch.randn(24, 96), torch.randn(24)
    features = (torch.randn(2, 1 + 7 * seed, 96) + [0, 9, -9][seed % 3]) * 100.0 ** (seed - 3)
    found = int8.Product(weight, 0 * bias, torch.float32)(features.clone(), "none")
    expected = features @ weight.T
    assert (found - expected).norm() < 0.03 * expected.norm()
    assert int8.Product(weight, bias, torch.float32)(0 * features, "none")[0, 0].equal(bias)


@needs_int8
def test_int8_does_not_saturate_with_avx2_alone():
    program = """
import torch
from gloam.acceleration.int8 import Product, sums_exactly
weight = torch.cat([torch.ones(8, 384), torch.randn(56, 384).sign() * torch.rand(56, 384).round()])
weight[32:, 1::2] = 0  # these rows get all 8 bits
product = Product(weight, torch.zeros(64), torch.float32)
errors = [product(torch.ones(rows, 384), "none") - weight.sum(1) for rows in (1, 9, 500)]
print(sums_exactly(), (torch.cat(errors).abs() / weight.abs().sum(1)).max().item())
"""
    held = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    exact, error = subprocess.check_output([sys.executable, "-c", program], env=held, text=True).split()
    assert (exact, float(error)) == ("False", pytest.approx(0, abs=0.01))


@pytest.mark.parametrize("backbone", ["dinov2-small", "resnet50"])
def test_the_precision_is_recorded_and_a_resnet_keeps_float32_unless_asked(backbone):
    model, picture = small_model(backbone=backbone), noise()
    results = {}
    for name in ("auto", "float32", "bfloat16", *["int8"] * int8.is_available()):
        detector = gloam.Detector(HtcFinder(TorchEngine(model, precision=name)))
        automatic = "float32" if backbone == "resnet50" else arithmetic.fastest()
        assert detector.precision == (automatic if name == "auto" else name)
        found = detector(picture, score=0, masks=True)
        assert results.setdefault(detector.precision, found.scores.tolist()) == found.scores.tolist()
        assert found.boxes.dtype == found.scores.dtype == found.mask_grids.dtype == np.float32
    assert len({*map(tuple, results.values())}) == len(results)


def test_int8_is_refused_and_never_chosen_where_it_is_missing(untrained_file, monkeypatch):
    monkeypatch.setattr(int8, "is_available", lambda: False)
    assert gloam.load(untrained_file, device="cpu").precision != "int8"
    with pytest.raises(GloamError, match="int8 only on an x86 CPU"):
        gloam.load(untrained_file, device="cpu", precision="int8")


@pytest.mark.parametrize("overlap", [0.05, 0.7])
@torch.no_grad()
def test_less_suppression_gives_the_same_proposals(overlap):
    model, images = small_model(proposal_nms=overlap), stack([noise(128, 96), noise(70, 96)])
    scored = model.rpn(model._levels(images))
    plain, fast = (one.rpn.propose(scored, images.sizes, 300, 20) for one in (model, for_inference(model)))
    assert fast.valid.equal(plain.valid)
    assert fast.boxes[fast.valid].equal(plain.boxes[plain.valid])


def test_threads_sleep_only_while_other_programs_need_their_cores(monkeypatch):
    loads, idle_teams = [0.1, 0.6, 1.0, 1.7, 5.0, 0.0], []
    readings = (_Reading(second - 99.0, total) for second, total in enumerate(np.cumsum([0, *loads])))
    monkeypatch.setattr(Cores, "_read", lambda _: next(readings))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    cores, before = Cores(), set(threading.enumerate())
    cores._ours = {0, 1, 2, 3}
    for _ in loads:
        with cores.shared():
            idle_teams.append(len(set(threading.enumerate()) - before))
    assert idle_teams == [0, 0, 0, 1, 1, 0]
