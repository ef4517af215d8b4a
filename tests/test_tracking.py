import csv
import json
import pickle
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gloam
from gloam import Detections, GloamError
from gloam.pipeline.counting import Census
from gloam.pipeline.filters import one_box_each
from gloam.pipeline.regions import Regions
from gloam.pipeline.tracking import Tracker
from tests.blocks import block_detector, scene, traffic
from tests.support import save_image, save_video


def rows(file):
    return [*csv.DictReader(Path(file).read_text("utf-8-sig").splitlines())]


def test_objects_are_followed_counted_and_written_everywhere():
    clip, zone = traffic(Path("road.mp4")), [(50, 0), (110, 0), (110, 45), (50, 45)]
    summary = gloam.detect(
        clip,
        model=block_detector(),
        out="out",
        csv=True,
        crops=True,
        lines=["80,0,80,96", (80, 96, 80, 50)],
        zones=[zone],
    )
    assert summary.objects == {"Car": 1, "People": 1}
    assert [line["crossings"] for line in summary.lines] == [
        {"left": {"People": 1}, "right": {"Car": 1}},
        {"left": {"People": 1}, "right": {}},
    ]
    streamed = [*block_detector().stream(clip, track=True)]
    inside = [one.seconds for one in streamed if 50 <= one[one.names == "Car"].boxes[0, ::2].mean() <= 110]
    assert summary.zones[0]["entries"] == {"Car": 1}
    assert summary.zones[0]["seconds"]["Car"] == pytest.approx(inside[-1] - inside[0])
    ids = [number for one in streamed for number in one.track_ids.tolist()]
    assert ids == 40 * [1, 2]
    assert [
        one["track_id"] for one in json.loads(Path("out/detections.json").read_text())["annotations"]
    ] == ids
    assert [int(row["track_id"]) for row in rows("out/detections.csv")] == ids
    mot = np.loadtxt("out/mot/road.txt", delimiter=",")
    assert mot[:, 1].tolist() == ids
    assert mot[0, 2:4].tolist() == (streamed[0].boxes[0, :2] + 1).tolist()
    assert [(row["name"], row["first_frame"], row["last_frame"]) for row in rows("out/tracks.csv")] == [
        ("Car", "1", "40"),
        ("People", "1", "40"),
    ]
    assert (len(rows("out/crossings.csv")), len(rows("out/visits.csv"))) == (3, 1)
    assert {file.name for file in Path("out/crops/road.mp4").iterdir()} == {"track-1.jpg", "track-2.jpg"}


def test_a_track_outlasts_doubt_gaps_and_a_wrong_class_but_a_flicker_starts_none():
    def frame(step):
        car = 20 + 2 * step, 24, 2 if step in (0, 12) else 0, 0.2 if 5 <= step < 9 else 0.9
        return scene(*[car] * (not 15 <= step < 22), *[(100, 70, 1, 0.9)] * (step == 10), (30, 70, 1, 0.2))

    found = [*block_detector().stream(map(frame, range(30)), track=True)]
    assert [one.track_ids.tolist() for one in found] == 15 * [[1]] + 7 * [[]] + 8 * [[1]]
    assert {name for one in found[2:] for name in one.names} == {"Car"}


def test_an_object_that_is_steadily_seen_but_never_surely_is_followed():
    found = [*block_detector().stream([scene((20, 24, 0, 0.5))] * 20, track=True)]
    assert found[-1].track_ids.tolist() == [1]


@pytest.mark.parametrize(("left", "tracks"), [(65, [1]), (100, [1, 2])])
def test_an_unsure_box_starts_a_track_only_where_it_stands_apart(left, tracks):
    tracker, boxes = Tracker(np.full(1, 0.3)), np.float32([[40, 10, 70, 90], [left, 10, left + 30, 90]])
    found = Detections(boxes, np.float32([0.9, 0.55]), np.zeros(2, int), ("a",), 160, 96)
    assert [tracker.follow(found, scene()).track_ids.tolist() for _ in range(20)][-1] == tracks


@pytest.mark.parametrize(("labels", "tracks"), [((0, 0), [1]), ((0, 1), [1, 2])])
def test_a_second_box_on_an_object_starts_no_track_but_a_rider_does(labels, tracks):
    tracker, boxes = Tracker(np.full(2, 0.3)), np.float32([[40, 10, 70, 90], [40, 10, 70, 55]])
    found = Detections(boxes, np.float32([0.9, 0.8]), np.array(labels), ("a", "b"), 160, 96)
    assert [tracker.follow(found, scene()).track_ids.tolist() for _ in range(9)] == 9 * [tracks]


def test_a_track_has_its_last_class_in_every_table():
    frames = [scene((20 + 2 * step, 24, int(step < 2), 0.9)) for step in range(10)]
    gloam.detect(save_video(Path("a.mp4"), frames), model=block_detector(), out="out", track=True, csv=True)
    boxes = json.loads(Path("out/detections.json").read_text())["annotations"]
    assert [one["category_id"] for one in boxes] == 10 * [1]
    assert {row["name"] for row in rows("out/detections.csv") + rows("out/tracks.csv")} == {"Car"}


def test_what_an_object_crosses_before_its_track_is_reported_counts():
    frames = [scene()] + [scene((20 + 8 * step, 24, 0, 0.9)) for step in range(8)]
    start = block_detector()(frames[1]).boxes[0, ::2].mean()
    summary = gloam.detect(
        save_video(Path("a.mp4"), frames),
        model=block_detector(),
        out="out",
        lines=[(start + 6, 0, start + 6, 90)],
        zones=[(0, 0, start + 2, 0, start + 2, 90, 0, 90)],
    )
    assert int(rows("out/tracks.csv")[0]["first_frame"]) > 3
    assert summary.lines[0]["crossings"] == {"left": {}, "right": {"Car": 1}}
    assert summary.zones[0]["entries"] == {"Car": 1}


@pytest.mark.parametrize("seed", range(20))
def test_crossings_follow_from_the_path_whatever_the_jitter(seed):
    random = np.random.default_rng(seed)
    turns, angle = random.integers(1, 6), random.uniform(0, 2 * np.pi)
    along, across = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    # It lingers on the line at each crossing.
    depths = np.interp(
        np.arange(30 * turns + 1),
        np.arange(3 * turns + 1) * 10,
        [*np.resize([60, 0, 0, -60, 0, 0], 3 * turns + 1)],
    )
    census = Census(Regions.of([np.r_[500 - 50 * along, 500 + 50 * along]], []))
    for frame, depth in enumerate(depths + random.uniform(-5, 5, len(depths)), 1):
        centres = np.array([500 + depth * across, 500 + depth * across + 70 * along])  # the second goes round
        boxes, zeros = np.c_[centres - 20, centres + 20], np.zeros(2, int)
        census.add(
            Detections(boxes, np.ones(2), zeros, ("a",), 999, 999, frame=frame, track_ids=np.array([1, 2]))
        )
    ways = [one.direction for one in census.lives[1].crossings]
    assert (len(ways), census.lives[2].crossings) == (turns, [])
    assert all(before != after for before, after in pairwise(ways))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lines": ["1,2,3"]}, "X1,Y1,X2,Y2"),
        ({"lines": ["5,5,5,5"]}, "is no line"),
        ({"lines": ["0,0,nan,9"]}, "is no line"),
        ({"zones": ["0,0,5,5,9,9"]}, "is no zone"),
        ({"lines": ["0.5,0,0.5,1"]}, "in pixels"),
        ({"lines": ["900,0,900,90"]}, "160x96"),
        ({"classes": "person,boat"}, "'boat', which the model lacks"),
        ({"seconds": 0}, "above 0"),
        ({"thresholds": {"boat": 0.5}}, "boat"),
    ],
)
def test_bad_options_are_refused_and_leave_nothing(options, message):
    with pytest.raises(GloamError, match=message):
        gloam.detect(traffic(Path("a.mp4"), 3), model=block_detector(), out="out", **options)
    assert not Path("out").exists()


def test_classes_and_thresholds_are_matched_by_meaning():
    picture, detector = scene((20, 20, 0, 0.9), (60, 20, 1, 0.6), (100, 20, 1, 0.2)), block_detector()
    assert detector(picture, classes="person").names == ["People"]
    best = {"car": {"score": 0.95, "f1": 0.5}, "pedestrian": {"score": 0.2, "f1": 0.5}}
    Path("metrics.json").write_text(json.dumps({"best_f1_by_class": best}))
    assert gloam.load(detector, thresholds=".")(picture).names == ["People", "People"]


def test_an_object_keeps_its_likeliest_class_alone():
    boxes = np.float32([[0, 0, 50, 50], [1, 1, 50, 51], [0, 0, 50, 30]])
    found = Detections(boxes, np.float32([0.5, 0.4, 0.3]), np.arange(3), ("car", "bus", "man"), 99, 99)
    assert one_box_each(found).names == ["car", "man"]


def test_seconds_ends_each_video():
    assert gloam.detect(traffic(Path("a.mp4")), model=block_detector(), seconds=0.45).frames == 5


def test_a_result_draws_itself_long_after_its_picture_has_left_memory():
    pixels, detector = scene((40, 40, 0, 0.9)), block_detector()
    photo, clip = save_image(Path("a.png"), pixels), save_video(Path("a.mp4"), 9 * [pixels])
    held, filed, (first, *_) = detector(pixels), detector(photo), detector.stream(clip)
    lost = detector(pixels.copy())
    drawn = np.asarray(lost.plot())
    detector(5 * [pixels.copy()])
    for found in (held, filed, pickle.loads(pickle.dumps(filed))):
        np.testing.assert_array_equal(found.plot(), drawn)
    assert (drawn != pixels).any()
    assert np.abs(np.float32(first.plot()) - drawn).mean() < 3
    with pytest.raises(GloamError, match="no longer in memory"):
        lost.plot()
    assert (lost._repr_jpeg_(), held._repr_jpeg_()[:2]) == (None, b"\xff\xd8")
    np.testing.assert_array_equal(lost.plot(pixels, line_width=0, labels=False, brighten=False), pixels)
    with pytest.raises(GloamError, match="the picture itself"):
        filed.save(photo)
    assert Image.open(filed.save("drawn.png")).size == (160, 96)
    files = [*filed.save_crops("crops"), *filed.save_crops("crops")]
    assert [file.as_posix() for file in files] == ["crops/Car/a-1.jpg", "crops/Car/a-2.jpg"]
    assert Image.open(files[0]).size == (16, 16)
