import itertools
import json
import os
import resource
import signal
import subprocess
import sys
import tracemalloc
from functools import partial
from pathlib import Path

import pytest
from PIL import Image

import gloam
from gloam import GloamError
from gloam.media.video import read_frames
from tests.blocks import block_detector, scene, traffic
from tests.support import noise, save_image, save_video

EVERYTHING = {"masks": True, "csv": True, "yolo": True, "crops": True, "lines": ["80,0,80,96"]}
# Each attempt is a fork, so that twenty of them cost one start of Python.
KILLER = """
import os, random, signal, sys, time
import gloam
from tests.blocks import block_detector
from tests.test_resume import EVERYTHING
detect, chance, kills = gloam.detect, random.Random(0), 0
import av, filelock, trackforge
while kills < 20:
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            detector = block_detector(lambda: os.write(writer, b"."))
            detect("in", model=detector, out="broken", resume=True, **EVERYTHING)
        finally:
            os._exit(0)
    os.close(writer)
    for _ in range(chance.randrange(4)):
        os.read(reader, 1)
    time.sleep(chance.uniform(0, 0.01))
    os.kill(child, signal.SIGKILL)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    kills += 1
"""


@pytest.fixture
def sources():
    for index in range(12):
        save_image(Path(f"in/{'az'[index % 2]}/{index}.jpg"), scene((30 + 5 * index, 40, index % 3, 0.9)))
    traffic(Path("in/m.mp4"))
    return "in"


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def finished_images(folder="out"):
    return len(json.loads(Path(folder, "detections.json").read_text())["images"])


def at_call(number, action):
    calls = itertools.count(1)
    return block_detector(lambda: next(calls) == number and action())


def test_a_job_that_is_killed_twenty_times_ends_with_an_unbroken_ones_files(sources):
    for index in range(80):  # enough that no attempt gets to the end
        save_image(Path(f"in/zz/{index}.png"), scene((30 + index % 90, 40, 0, 0.9)))
    path = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    subprocess.run([sys.executable, "-c", KILLER], env=os.environ | {"PYTHONPATH": path}, check=True)
    last, unbroken = block_detector(), block_detector()
    resumed = gloam.detect(sources, model=last, out="broken", resume=True, **EVERYTHING)
    whole = gloam.detect(sources, model=unbroken, out="unbroken", **EVERYTHING)
    assert last.finder.calls < unbroken.finder.calls
    assert contents("broken") == contents("unbroken")
    assert resumed.totals() == whole.totals()


@pytest.mark.parametrize("call", [2, 7, 20, 47])
def test_an_error_keeps_the_results_before_it_and_resuming_does_the_rest(sources, call):
    with pytest.raises(ZeroDivisionError):
        gloam.detect(sources, model=at_call(call, lambda: 1 / 0), out="out", **EVERYTHING)
    assert finished_images() == call - 1
    with pytest.raises(GloamError, match=r"unfinished job\. Add --resume"):
        gloam.detect(sources, model=block_detector(), out="out", **EVERYTHING)
    with pytest.raises(GloamError, match=r"--score was 0\.3, now 0\.5"):
        gloam.detect(sources, model=block_detector(), out="out", resume=True, score=0.5, **EVERYTHING)
    detector = block_detector()
    for _ in range(2):  # the second finds it finished
        summary = gloam.detect(sources, model=detector, out="out", resume=True, **EVERYTHING)
        assert (summary.images, summary.frames, detector.finder.calls) == (12, 40, 53 - call)
    gloam.detect(sources, model=detector, out="unbroken", **EVERYTHING)
    assert contents("out") == contents("unbroken")
    with pytest.raises(GloamError, match="finished job on other files or settings"):
        gloam.detect(sources, model=detector, out="out", resume=True)


@pytest.mark.parametrize(
    ("signals", "ending", "frames"),
    [
        ([signal.SIGHUP], SystemExit, 5),
        ([signal.SIGTERM, signal.SIGTERM], SystemExit, 5),
        ([signal.SIGINT], KeyboardInterrupt, 5),
        ([signal.SIGINT, signal.SIGINT], KeyboardInterrupt, 4),
    ],
)
def test_a_signal_leaves_whole_files(signals, ending, frames, request):
    for number, usual in ((signal.SIGINT, signal.default_int_handler), (signal.SIGHUP, signal.SIG_DFL)):
        before = signal.signal(number, usual)  # a background job starts with them ignored
        request.addfinalizer(lambda pair=(number, before): signal.signal(*pair))
    with pytest.raises(ending):
        gloam.detect(
            traffic(Path("a.mp4")), model=at_call(5, lambda: [*map(signal.raise_signal, signals)]), out="out"
        )
    assert finished_images() == len([*read_frames(Path("out/pictures/a.mp4"))]) == frames


@pytest.mark.parametrize("kind", ["picture", "table", "video"])
def test_a_limit_on_file_sizes_gives_an_error_and_whole_files(kind):
    for index in range(200 if kind == "table" else 3):
        save_image(Path(f"in/{index:03}.png"), scene((40, 40, 0, 0.9)))
    if kind == "picture":
        save_image(Path("in/002.png"), noise(300, 300) // 16)
    if kind == "video":
        save_video(Path("in/clip.mp4"), [noise(160, 96, seed) // 11 for seed in range(150)])
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, usual[1]))
    try:
        with pytest.raises(GloamError, match=r"Free some disk space.*--resume"):
            gloam.detect("in", model=block_detector(), out="out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert finished_images() >= 3
    for file in Path("out/pictures").iterdir():
        Image.open(file).load()
    for out, resume in (("out", True), ("unbroken", False)):
        gloam.detect("in", model=block_detector(), out=out, resume=resume)
    assert contents("out") == contents("unbroken")


def test_a_busy_folder_is_refused(sources):
    def rival():
        with pytest.raises(GloamError, match="Another gloam command"):
            gloam.detect(sources, model=block_detector(), out="out", resume=True)
        refused.append(True)

    refused = []
    assert gloam.detect(sources, model=at_call(1, rival), out="out").images == 12
    assert refused


def test_a_job_that_fails_at_once_leaves_nothing(sources):
    with pytest.raises(ZeroDivisionError):
        gloam.detect(sources, model=at_call(1, lambda: 1 / 0), out="deep/out")
    assert not Path("deep").exists()


def test_a_job_with_room_for_a_drawing_but_not_for_its_record_resumes(monkeypatch):
    def full(*_):
        raise GloamError("No room.")

    job = partial(gloam.detect, save_image(Path("a.png")), model=block_detector(), out="out", resume=True)
    with monkeypatch.context() as patch:
        patch.setattr("gloam.pipeline.journal.Journal.add", full)
        with pytest.raises(GloamError, match="No room"):
            job()
    assert job().images == 1


def test_memory_does_not_grow_with_a_clips_length():
    peaks = []
    for frames in (20, 60, 300):  # the first also pays for imports
        clip = traffic(Path(f"{frames}.mp4"), frames)
        tracemalloc.start()
        gloam.detect(clip, model=block_detector(), csv=True, track=True, pictures=False)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 100_000


def test_an_edit_may_work_in_place_or_in_floats_but_not_resize(sources):
    def erase(pixels):
        pixels[:] = 0

    def objects(edit):
        return gloam.detect("in/a", model=block_detector(), edit=edit).objects.total()

    assert [objects(edit) for edit in (erase, lambda p: p * 1.5, lambda p: p / 255, lambda p: p / 20)] == [
        0,
        6,
        6,
        0,
    ]
    with pytest.raises(GloamError, match="Keep the size"):
        objects(lambda pixels: pixels[::2, ::2])
