import pytest
import torch
import torch.nn.functional as F
from torchvision import ops

from gloam.acceleration.roi_align import pooler
from gloam.model.ops import boxes as box_ops
from gloam.model.ops.matching import Matches, match, sample
from gloam.model.ops.nms import survivors, voted
from gloam.model.ops.shapes import fixed_shapes
from gloam.model.structures import Candidates, Targets
from tests.support import random_boxes


@pytest.fixture(params=["compact", "fixed"])
def _either_path(request):
    if request.param == "compact":
        yield
    else:
        with fixed_shapes():
            yield


@pytest.fixture(params=range(3))
def generator(request):
    return torch.Generator().manual_seed(request.param)


def test_decoding_undoes_encoding(generator):
    boxes, goals = (random_boxes(200, 300, 200, generator)[None] + torch.tensor([0, 0, 8, 8]) for _ in "ab")
    stds = (0.1, 0.1, 0.2, 0.2)
    decoded = box_ops.decode(boxes, box_ops.encode(boxes, goals, stds), stds, torch.tensor([[308.0, 208]]))
    torch.testing.assert_close(decoded, goals, atol=1e-3, rtol=0)


def test_wild_deltas_decode_to_boxes_inside_the_image():
    deltas = torch.tensor([[[1e30, -1e30, 1e30, -1e30], [torch.nan] * 4]])
    decoded = box_ops.decode(
        torch.tensor([[[1.0, 1, 9, 9]] * 2]), deltas, (1, 1, 1, 1), torch.tensor([[20.0, 10]])
    )
    assert ((decoded >= 0) & (decoded <= torch.tensor([20, 10, 20, 10]))).all()


def test_iou_equals_torchvision(generator):
    first, second = random_boxes(20, 99, 99, generator), random_boxes(30, 99, 99, generator)
    torch.testing.assert_close(box_ops.iou(first, second), ops.box_iou(first, second))


@pytest.mark.usefixtures("_either_path")
@pytest.mark.parametrize(("size", "subdivide"), [(7, 1), (14, 1), (7, 2)])
@pytest.mark.parametrize("channels", [5, 220], ids=["narrow", "too wide for products"])
def test_roi_align_and_its_gradient_equal_torchvision(generator, size, subdivide, channels):
    strides = (4, 8, 16)
    maps = [
        torch.randn(2, channels, 256 // s, 384 // s, generator=generator, requires_grad=True) for s in strides
    ]
    awkward = [
        [0, 0, 384, 256],
        [10, 10, 10, 50],
        [0, 100, 384, 101],
        [383, 255, 384, 256],
        [-30, -30, 20, 20],
    ]
    boxes = torch.cat([random_boxes(60, 384, 256, generator), torch.tensor(awkward)])
    boxes = boxes[1:]
    image = torch.arange(len(boxes)) // 32  # as many for each, as on an accelerator
    levels = (ops.box_area(boxes).sqrt() / 40 + 1e-6).log2().floor().clamp(0, 2).long()
    rois = torch.cat([image[:, None], boxes], 1)
    each = [
        ops.roi_align(m, rois, size * subdivide, 1 / s, 0, True) for m, s in zip(maps, strides, strict=True)
    ]
    expected = F.avg_pool2d(torch.stack(each)[levels, torch.arange(len(boxes))], subdivide)

    pooled = pooler(maps, strides, finest_roi=40)(boxes, image, size, subdivide)

    torch.testing.assert_close(pooled, expected, atol=1e-4, rtol=0)
    upstream = torch.randn(expected.shape, generator=generator)
    gradients = (torch.autograd.grad(output, maps, upstream) for output in (pooled, expected))
    torch.testing.assert_close(*gradients, atol=2e-4, rtol=0)


@pytest.mark.usefixtures("_either_path")
def test_nms_equals_torchvision(generator):
    boxes = random_boxes(1200, 100, 100, generator).view(2, 600, 4)
    valid = torch.rand(2, 600, generator=generator) < 0.9
    groups = torch.randint(3, (2, 600), generator=generator)
    kept = survivors(boxes, valid, 0.5, groups)
    for row in range(2):
        index = valid[row].nonzero()[:, 0]
        expected = index[ops.batched_nms(boxes[row, index], -index.float(), groups[row, index], 0.5)]
        assert kept[row].nonzero()[:, 0].tolist() == sorted(expected.tolist())


def _match(candidates, objects, crowds=((0, 0, 0, 0),), positive=0.7, negative=0.3):
    candidates, objects, crowds = (
        torch.tensor([b], dtype=torch.float) for b in (candidates, objects, crowds)
    )
    targets = Targets(objects, None, torch.ones(objects.shape[:2], dtype=bool), crowds, *[None] * 4)
    everyone = torch.ones(candidates.shape[:2], dtype=bool)
    return Matches(
        *(f[0].tolist() for f in match(Candidates(candidates, everyone), targets, positive, negative))
    )


def test_an_object_claims_its_closest_candidate_below_the_threshold():
    found = _match([[0, 0, 10, 20], [0, 0, 10, 25], [50, 50, 60, 60]], [[0, 0, 10, 10]])
    assert (found.positive, found.negative) == ([True, False, False], [False, False, True])


def test_matching_reaches_every_one_of_many_objects():
    objects = [[20 * n, 0, 20 * n + 10, 10] for n in range(40)]
    assert _match(objects[::-1], objects).target == list(range(40))[::-1]


def test_a_crowd_is_not_taught_as_background():
    found = _match([[55, 55, 65, 65], [200, 200, 210, 210]], [[0, 0, 10, 10]], crowds=[[50, 50, 150, 150]])
    assert (found.positive, found.negative) == ([False, False], [False, True])


def test_sampling_caps_positives_and_fills_with_negatives():
    position = torch.arange(100).expand(3, -1)
    positive = position < torch.tensor([[30], [2], [0]])
    negative = position >= torch.tensor([[50], [50], [95]])
    columns, drawn = sample(Matches(position, positive, negative), 20, 5)
    assert drawn.positive.sum(1).tolist() == [5, 2, 0]
    assert drawn.negative.sum(1).tolist() == [15, 18, 5]
    assert positive.gather(1, columns)[drawn.positive].all()


def test_close_boxes_vote_by_their_weight_and_a_box_with_no_votes_stays():
    boxes = torch.tensor([[[0.0, 0, 100, 100], [8, 0, 108, 100], [50, 0, 150, 100], [3, 3, 3, 3]]])
    votes = torch.tensor([0.75, 0.25, 0.9, 0.5]).expand(1, 2, 4)
    assert voted(boxes[:, [0, 3]], boxes, votes, 0.7).tolist() == [[[2, 0, 102, 100], [3, 3, 3, 3]]]
