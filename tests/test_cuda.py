import numpy as np
import pytest
import torch

import gloam
from gloam.acceleration.twins import for_training
from gloam.detectors.engine import TorchEngine
from gloam.detectors.htc import HtcFinder
from gloam.model.structures import to_device
from gloam.training.batches import collate
from tests.support import noise, small_model
from tests.test_model import EVERY_ROI, example

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
CUDA = torch.device("cuda")


def test_losses_equal_the_cpus_and_nothing_waits_for_the_host():
    model = small_model()
    batch = collate([example(), example(())], model)
    expected = model.losses(*batch, EVERY_ROI)
    model = for_training(model.place(CUDA))
    images, targets = (to_device(part, CUDA) for part in batch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            losses = model.losses(images, targets, EVERY_ROI)
            model(images, masks=True)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(losses, expected, atol=1e-3, rtol=0, check_device=False)


def test_mixed_precision_finds_the_same_objects(trained, scenes):
    on_cpu, on_cuda = (
        gloam.load(trained, device=name)(scenes / "train/scene-01.png") for name in ("cpu", "cuda")
    )
    assert np.abs(on_cuda.boxes - on_cpu.boxes[0]).max(1).min() < 2


def test_training_learns(scenes, small_settings, tmp_path):
    run = gloam.train(scenes, out=tmp_path, config=small_settings, epochs=25, masks="box", device="cuda")
    assert run.metrics["ap50"] > 0.5


@pytest.mark.parametrize("backbone", ["dinov2-small", "resnet50"])
def test_replayed_graphs_equal_plain_runs(backbone):
    model = small_model(backbone=backbone).place(CUDA)
    replayed, plain = (
        gloam.Detector(HtcFinder(TorchEngine(model, replay=replay))) for replay in (True, False)
    )
    for seed, width in enumerate(4 * [80, 120, 85]):
        ours, theirs = (one(noise(width, 60, seed), score=0.05, masks=True) for one in (replayed, plain))
        # An untrained model's scores hardly depend on the picture, and ties may fall either way.
        twins = theirs[np.abs(ours.boxes[:5, None] - theirs.boxes).max(2).argmin(1)]
        assert ours.boxes[:5] == pytest.approx(twins.boxes, abs=0.1)
        assert ours.scores[:5] == pytest.approx(theirs.scores[:5], abs=1e-3)
        alike = np.abs(ours.mask_grids[:5, None] - theirs.mask_grids).max((2, 3)).min(1)
        assert alike.max() < 0.01
    assert len(replayed.finder.engine.replays._graphs) == 2
