import csv
import itertools
import json
import os
import threading
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

import gloam
from gloam import GloamError
from gloam.data.formats import open_dataset
from gloam.detectors.engine import TorchEngine
from gloam.detectors.htc import HtcFinder
from gloam.media.video import read_frames
from gloam.pipeline.detector import Detector
from tests.support import noise, number_of, numbered, save_image, save_video, small_model

TIMES = [0, 40, 80, 500, 540, 1200, 1240]


@pytest.fixture(scope="module")
def detector():
    return Detector(HtcFinder(TorchEngine(small_model(("=cat", "dog")))))


def clip(name="clip.mp4", length=7, **options):
    return save_video(Path(name), [numbered(number) for number in range(1, length + 1)], **options)


def images_of(summary):
    return json.loads((summary.folder / "detections.json").read_text())["images"]


def test_the_output_keeps_each_frames_time_and_is_fit_for_a_browser(detector):
    summary = gloam.detect(clip(times=TIMES), model=detector, stride=2, score=1)
    expected = [(1, 0), (3, 0.08), (5, 0.54), (7, 1.24)]
    assert [(image["frame"], image["seconds"]) for image in images_of(summary)] == expected
    drawn = summary.folder / "pictures/clip.mp4"
    assert [(number_of(frame.pixels()), round(frame.seconds, 3)) for frame in read_frames(drawn)] == expected
    with av.open(str(drawn)) as container:
        assert (container.streams[0].cctx.codec.name, container.streams[0].codec_context.format.name) == (
            "h264",
            "yuv420p",
        )
    assert drawn.read_bytes().index(b"moov") < drawn.read_bytes().index(b"mdat")


def test_the_api_yields_what_each_frame_gives_alone(detector):
    path = clip(times=TIMES)
    for found, frame in zip(detector.stream(path, stride=3, score=0), read_frames(path, 3), strict=True):
        assert (found.frame, found.seconds) == (frame.number, TIMES[frame.number - 1] / 1000)
        np.testing.assert_array_equal(found.boxes, detector(frame.pixels(), score=0).boxes)
    assert found.to_records()[0]["frame"] == 7
    with pytest.raises(GloamError, match="stream"):
        detector(path)


def test_odd_sizes_and_clashing_names(detector):
    save_video(Path("in/a.mkv"), [noise(81, 61)] * 2, codec="ffv1", pixel_format="yuv444p")
    clip("in/a.mp4", 3)
    for name in ("a.jpg", "a.png", "classes.png"):
        save_image(Path("in", name))
    summary = gloam.detect("in", model=detector, yolo=True)
    assert (summary.images, summary.frames) == (3, 5)
    lengths = {path.name: len(list(read_frames(path))) for path in summary.folder.glob("pictures/*.mp4")}
    assert lengths == {"a.mkv.mp4": 2, "a.mp4": 3}
    labels = {path.name for path in summary.folder.glob("labels/*.txt")}
    assert labels == {"a.jpg.txt", "a.png.txt", "classes.png.txt", "classes.txt"}


def test_frames_are_drawn_beside_the_network_and_written_in_order(detector, monkeypatch):
    second_drawn = threading.Event()

    def first_finishes_late(pixels, *_, **__):
        if number_of(pixels) == 1:
            assert second_drawn.wait(30)
        second_drawn.set()
        return Image.fromarray(pixels)

    monkeypatch.setattr("gloam.detections.draw", first_finishes_late)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    gloam.detect(clip(length=9), model=detector, out="out")
    frames = read_frames(Path("out/pictures/clip.mp4"))
    assert [number_of(frame.pixels()) for frame in frames] == [*range(1, 10)]


def test_a_failure_loses_none_of_the_frames_before_it(detector, monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 16)
    predict, calls = detector.finder.engine.predict, iter(range(100))

    def out_of_memory_at_the_seventh(*request):
        if next(calls) == 6:
            raise GloamError("Out of memory.")
        return predict(*request)

    monkeypatch.setattr(detector.finder.engine, "predict", out_of_memory_at_the_seventh)
    with pytest.raises(GloamError, match=r"Out of memory.*so far"):
        gloam.detect(clip(length=9), model=detector, out="out")
    assert len(json.loads(Path("out/detections.json").read_text())["images"]) == 6
    assert len(list(read_frames(Path("out/pictures/clip.mp4")))) == 6


@pytest.mark.parametrize("batch", [1, 4])
def test_a_stream_gives_every_result_before_its_sources_error(detector, monkeypatch, batch):
    def camera():
        yield from 6 * [noise()]
        raise OSError("unplugged")

    monkeypatch.setattr(os, "process_cpu_count", lambda: 16)
    monkeypatch.setattr(detector.finder, "traits", replace(detector.traits, batch=batch))
    results = detector.stream(camera())
    assert len([*itertools.islice(results, 6)]) == 6
    with pytest.raises(OSError, match="unplugged"):
        next(results)


@pytest.mark.parametrize("share", [0.5, 0.8])
@pytest.mark.parametrize("name", ["cut.mp4", "cut.mkv"])
def test_a_video_that_breaks_off_gives_its_good_frames_and_is_named(detector, name, share, notes):
    path = save_video(Path(name), [noise(seed=seed) for seed in range(30)])
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    summary = gloam.detect(path, model=detector, pictures=False)
    assert (0 < len(images_of(summary)) < 30, len(summary.unreadable), name in notes.text) == (
        True,
        1,
        True,
    )


def test_one_damaged_frame_does_not_lose_the_rest(detector):
    path = clip(length=30)
    with av.open(str(path)) as container, path.open("r+b") as file:
        file.seek(container.streams[0].index_entries[5].pos)
        file.write(b"\xff" * 4)
    summary = gloam.detect(path, model=detector, pictures=False)
    assert (summary.frames, len(summary.unreadable)) == (29, 1)


def test_what_is_no_video_is_refused_and_leaves_nothing(detector):
    Path("junk.mp4").write_text("junk")
    with pytest.raises(GloamError, match=r"junk\.mp4"):
        gloam.detect("junk.mp4", model=detector)
    assert os.listdir() == ["junk.mp4"]


def test_csv_and_yolo_text_hold_the_same_detections(detector):
    image = save_image(Path("data/images/-a.png"))
    found = detector(image, score=0.1)
    gloam.detect("data/images", model=detector, out="data", score=0.1, csv=True, yolo=True, pictures=False)
    rows = list(csv.DictReader(Path("data/detections.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["file"], row["name"]) for row in rows] == [
        ("'-a.png", name.replace("=", "'=")) for name in found.names
    ]
    np.testing.assert_allclose(
        [[float(row[key]) for key in ("x1", "y1", "x2", "y2")] for row in rows], found.boxes, atol=1e-3
    )
    labelled = open_dataset("data")
    np.testing.assert_allclose([one.box for one in labelled.samples[0].instances], found.boxes, atol=1e-3)
    assert [labelled.classes[one.label] for one in labelled.samples[0].instances] == found.names != []


@pytest.mark.parametrize("score", [0.1, 1])
def test_supervision_gets_every_field(detector, score):
    found = detector(noise(), score=score, masks=True)
    theirs = found.to_supervision()
    assert (theirs.xyxy.tolist(), theirs["class_name"].tolist()) == (found.boxes.tolist(), found.names)
    assert theirs.mask.shape == (len(found), 60, 80)


def test_a_gap_of_hours_is_kept_in_the_detections_and_shortened_in_the_drawing(detector):
    summary = gloam.detect(clip("trap.mkv", 4, times=[0, 100, 30_000_000, 30_000_100]), model=detector)
    assert [image["seconds"] for image in images_of(summary)] == [0, 0.1, 30_000, 30_000.1]
    drawn = [frame.seconds for frame in read_frames(summary.folder / "pictures/trap.mp4")]
    assert drawn == pytest.approx([0, 0.1, 3600.1, 3600.2])
