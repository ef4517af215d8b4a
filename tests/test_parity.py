"""The small form of `make parity`."""

import pytest

from gloam.data.formats import open_dataset
from tests.support import SHARED_DATA
from tools import parity, peer

pytestmark = pytest.mark.skipif(not peer.is_installed(), reason="needs MMDetection: run 'make peer'")


@pytest.mark.parametrize("name", peer.CONFIGS)
def test_detections_masks_and_losses_equal_mmdetection(name, scenes):
    real = SHARED_DATA / "coco-masks"
    dataset = parity.comparable(open_dataset(real if real.exists() else scenes), 2)
    result = parity.compare(name, dataset, (256, 160), proposals=60, detections=10, training_proposals=40)
    assert result.detections == 20
    assert result.holds, result
