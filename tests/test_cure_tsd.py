import json
import shutil
from collections import Counter

import numpy as np
import pytest

import gloam
from gloam import GloamError
from gloam.data import pixels
from gloam.data.formats import open_dataset
from gloam.data.training_splits import for_training
from gloam.media.images import read_image
from gloam.training.presets import PRESETS
from gloam.training.views import epoch_plan
from tests.support import number_of, numbered, real_data, save_text, save_video

HEADER = "frameNumber_signType_llx_lly_lrx_lry_ulx_uly_urx_ury\n"


def save_cure(folder, sequences=("01_01", "01_10", "01_04"), variants=("00_00_00", "01_12_03"), length=30):
    """Frame n spells n, and has a box whose left edge is n."""
    rows = "".join(f"{n:03}_06_{n}_9_{n + 30}_9_{n}_40_{n + 30}_40\n" for n in range(1, length + 1))
    video = save_video(folder.parent / "source.mp4", [numbered(n) for n in range(1, length + 1)])
    (folder / "data").mkdir(parents=True)
    for sequence in sequences:
        save_text(folder / f"labels/{sequence}.txt", HEADER + rows)
        for variant in variants:
            shutil.copy(video, folder / f"data/{sequence}_{variant}.mp4")
    return folder


def test_splits_go_by_sequence_and_conditions_by_name(tmp_path):
    dataset = open_dataset(save_cure(tmp_path / "cure"), stride=7)
    assert {(one.name[:5], one.split) for one in dataset.samples} == {
        ("01_01", "train"),
        ("01_10", "val"),
        ("01_04", "test"),
    }
    assert [one.frame for one in dataset.samples[:6]] == [1, 8, 15, 22, 29, 1]
    assert dataset.samples[5].conditions == {"challenge": "haze", "level": "3", "type": "real"}


def test_a_val_split_drawn_for_a_partial_download_keeps_sequences_whole(tmp_path):
    train, val, _ = for_training([open_dataset(save_cure(tmp_path / "cure", ("01_01", "01_02", "02_03")))], 0)
    sequences = [Counter(one.name[:5] for one in part.samples) for part in (train, val)]
    assert [list(counts.values()) for counts in sequences] == [[60, 60], [60]]


def test_an_epoch_mixes_videos_yet_opens_each_once_and_frames_meet_their_labels(tmp_path, monkeypatch):
    variants = [f"01_{challenge:02}_0{level}" for challenge in range(1, 11) for level in range(1, 6)]
    samples = open_dataset(save_cure(tmp_path / "cure", ["01_01"], variants), stride=3).samples
    opened, read_frames = [], pixels.read_frames
    monkeypatch.setattr(pixels, "read_frames", lambda path: opened.append(path) or read_frames(path))
    plan = epoch_plan(samples, PRESETS["fast"].model, PRESETS["fast"].recipe, seed=0, epoch=0)
    shown = [view.sample for batch in plan for view in batch]
    assert [number_of(load()) for load in pixels.loaders(shown)] == [one.instances[0].box[0] for one in shown]
    assert (len(opened), len({one.id for one in shown})) == (52, 500)  # two videos are cut between places
    # A process that has one place of the batch decodes only that place's quarter.
    assert [len({batch[place].sample.path for batch in plan}) for place in range(4)] == [13] * 4
    assert np.mean([len({view.sample.path for view in batch}) for batch in plan]) > 3


def test_frames_may_be_asked_for_backwards(tmp_path):
    samples = open_dataset(save_cure(tmp_path / "cure")).samples
    assert [number_of(load()) for load in pixels.loaders(samples[n] for n in (20, 3, 3, 29))] == [
        21,
        4,
        4,
        30,
    ]


def test_the_real_labels_fit_the_real_frames(tmp_path):
    real = real_data("cure-tsd")
    frames = [np.zeros((1236, 1628, 3), np.uint8)] * 138
    frames[16], frames[136] = (read_image(path) for path in sorted((real / "frames").iterdir()))
    save_video(tmp_path / "01_04_00_00_00.mp4", frames, codec="mpeg4")
    shutil.copy(real / "labels/01_04.txt", tmp_path)
    samples = open_dataset(tmp_path).samples
    near = [samples[index] for index in (15, 16, 17, 135, 136, 137)]
    lit = [sample for sample, load in zip(near, pixels.loaders(near), strict=True) if load().mean() > 5]
    assert [sample.frame for sample in lit] == [17, 137]
    rows = (real / "labels/01_04.txt").read_text().splitlines()
    for sample in lit:
        fields = [list(map(int, row.split("_"))) for row in rows if row.startswith(f"{sample.frame:03}_")]
        assert [one.box for one in sample.instances] == [(f[2], f[3], f[8], f[9]) for f in fields] != []


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.upper().replace("\n", "\r\n\r\n"),
        lambda text: "Signs\n" + text.replace("_", "\t"),
    ],
)
def test_labels_as_people_save_them(tmp_path, change):
    folder = save_cure(tmp_path / "cure", ["01_01"])
    clean, file = open_dataset(folder), folder / "labels/01_01.txt"
    save_text(file, change(file.read_text()))
    assert open_dataset(folder) == clean


def test_a_bad_row_and_labels_without_videos_are_named(tmp_path):
    file = save_text(tmp_path / "01_01.txt", HEADER + "001_15_1_1_9_1_1_9_9_9")
    with pytest.raises(GloamError, match=r"01_01\.txt, line 2"):
        open_dataset(tmp_path)
    save_text(file, HEADER)
    with pytest.raises(GloamError, match="has no video"):
        open_dataset(tmp_path)


def test_check_finds_a_half_downloaded_video(tmp_path):
    video = save_cure(tmp_path / "cure", ["01_01"]) / "data/01_01_00_00_00.mp4"
    video.write_bytes(video.read_bytes()[:-200])
    assert [(one["kind"], one["file"]) for one in gloam.check(tmp_path / "cure")["problems"]] == [
        ("unreadable image", str(video))
    ]


def test_train_eval_detect_and_convert(tmp_path, small_settings):
    data = save_cure(tmp_path / "cure", length=12)
    run = gloam.train(data, config=small_settings, epochs=1, masks="box", stride=4)
    assert (run.metrics["images"], run.metrics["split_note"]) == (6, "one frame in 4")
    assert (
        json.loads((run.folder / "settings.json").read_text())["recipe"]["flip"] == 0
    )  # no_left is not no_right
    assert list(run.metrics["by_condition"]["challenge"]) == ["haze", "none"]
    assert gloam.evaluate(data, run, stride=4) == run.metrics
    found = gloam.detect(data, model=run, score=0.001, stride=4, pictures=False)
    again = gloam.evaluate(data, detections=found.folder / "detections.json", stride=4)
    assert again["by_iou"] == run.metrics["by_iou"]
    frames = open_dataset(gloam.convert(data, "yolo", tmp_path / "frames", stride=4).folder).samples
    assert [number_of(read_image(one.path)) for one in frames] == [
        round(one.instances[0].box[0]) for one in frames
    ]
    assert len(frames) == 18
