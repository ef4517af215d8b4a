import errno
import os
import random
import shutil
import threading
from collections import Counter
from pathlib import Path

import pytest
from PIL import Image

from gloam import GloamError
from gloam.data.coco.writing import image_entry, writing_detections
from gloam.media import decoding
from gloam.pipeline.sources import count_pictures, find_sources, pictures_in
from gloam.support.listing import visible_files
from tests.blocks import block_detector
from tests.support import number_of, numbered, save_image, save_json, save_text, save_video


def pictures(*names):
    for name in names:
        save_image(Path(name))


def names_in(*sources):
    return [*find_sources(sources).names.values()]


def our_detections(folder, source):
    file = Path(folder, "detections.json")
    with writing_detections(file, [(1, "cat")]) as add:
        add({"id": 1} | image_entry(Path(source), Path(source).name, 80, 60, file), [])
    return file


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("in/*.jpg", ["a.jpg"]),
        ("in/*", ["[1].png", "a.jpg", "cam1/b.jpg", "cam2/deep/c.jpg"]),
        ("in/**/*.jpg", ["a.jpg", "cam1/b.jpg", "cam2/deep/c.jpg"]),
        ("in/cam?", ["cam1/b.jpg", "cam2/deep/c.jpg"]),
        ("in/cam[12]/*.jpg", ["cam1/b.jpg"]),
        ("in/[1].png", ["[1].png"]),
    ],
)
def test_patterns(pattern, expected):
    pictures("in/a.jpg", "in/[1].png", "in/.hidden.jpg", "in/cam1/b.jpg", "in/cam2/deep/c.jpg")
    save_text(Path("in/notes.txt"), "night")
    assert names_in(pattern) == expected


@pytest.mark.parametrize(
    ("source", "fault"), [("*.gif", "matches no"), ("gone.jpg", "does not exist"), (".", "holds no")]
)
def test_a_source_with_nothing_in_it_is_named(source, fault):
    with pytest.raises(GloamError, match=fault):
        find_sources([source])


def test_cameras_are_set_apart():
    pictures("a.jpg")
    assert find_sources([0, "a.jpg", "rtsp://cam/1"]) == (
        {Path("a.jpg").absolute(): "a.jpg"},
        [0, "rtsp://cam/1"],
        [],
    )


def test_other_media_and_unreadable_folders_are_named(monkeypatch):
    pictures("in/a.heic", "in/locked/b.jpg")
    for name in ("c.NEF", "d.jxl", "e.exr", "notes.txt", "sound.wav", "LICENSE"):
        save_text(Path("in", name), "content")
    scan = os.scandir

    def locked(path):  # permissions do not stop root
        if str(path).endswith("locked"):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return scan(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", locked)
        for source in ("in", "in/**"):
            found = find_sources([source])
            assert [*found.names.values()] == ["a.heic"]
            assert [path.name for path, _ in found.unread] == ["locked", "c.NEF", "d.jxl", "e.exr"]
            assert all(str(path) in message for path, message in found.unread)
    with pytest.raises(GloamError, match=r"c\.NEF is a camera's RAW"):
        find_sources(["in/c.NEF"])


def test_a_file_whose_name_says_nothing_is_read_by_its_content():
    frames = [numbered(number) for number in (1, 2, 3)]
    save_video(Path("in/a.h264"), frames).rename("in/ch01.dat")
    save_image(Path("in/a.png"), numbered(9)).rename("in/photo")
    save_video(Path("a.mkv"), frames).rename("export.bin")
    names = find_sources(["in", "export.bin"]).names
    read = [(one.name, bool(one.frame), number_of(one.load())) for one in pictures_in(names, 2)]
    assert read == [
        ("in/ch01.dat", True, 1),
        ("in/ch01.dat", True, 3),
        ("in/photo", False, 9),
        ("export.bin", True, 1),
        ("export.bin", True, 3),
    ]
    assert count_pictures(names, 2) == 5


def test_no_suffix_hides_media_in_a_folder():
    frames = [numbered(number) for number in range(1, 7)]
    save_video(Path("in/a.mkv"), frames).rename("in/a.2026.01.05")
    save_video(Path("in/b.ts"), frames).rename("in/b.media")
    save_image(Path("in/c.jpg")).rename("in/c.jpg_large")
    Path("in/d.dat").write_bytes(6 * Path("in/c.jpg_large").read_bytes())
    Path("in/weights.bin").write_bytes(random.Random(0).randbytes(8000))
    Path("in/nas").symlink_to("unmounted")
    found = find_sources(["in"])
    read = Counter(one.name for one in pictures_in(found.names, 1))
    assert read == {"a.2026.01.05": 6, "b.media": 6, "c.jpg_large": 1, "d.dat": 6}
    assert [path.name for path, _ in found.unread] == ["nas"]


def test_python_callers_get_every_frame_or_are_told_how():
    first, *rest = (Image.fromarray(numbered(number)) for number in (1, 2, 3))
    first.save("a.gif", save_all=True, append_images=rest)
    detector = block_detector()
    assert [one.frame for one in detector.stream(["a.gif", first])] == [1, 2, 3, None]
    for given in ("a.gif", ["a.gif"]):
        with pytest.raises(GloamError, match="stream"):
            detector(given)
    for given in (first, numbered(1)):
        with pytest.raises(GloamError, match="many pictures"):
            detector.stream(given)


def test_video_is_decoded_in_a_thread_that_ends_with_the_reading(monkeypatch):
    save_video(Path("a.mp4"), [numbered(number) for number in range(20)])
    show, threads = decoding.Display.pixels, []
    monkeypatch.setattr(
        decoding.Display, "pixels", lambda *given: threads.append(threading.current_thread()) or show(*given)
    )
    read = pictures_in(find_sources(["a.mp4"]).names, 1)
    next(read)
    read.close()
    assert 0 < len(threads) < 4
    assert not any(thread.is_alive() for thread in threads)


def test_our_own_output_is_passed_over_and_named(notes):
    pictures(
        "a.jpg", "out/pictures/a.jpg", "out/crops/cat/a.jpg", "busy/pictures/a.jpg", "runs/demo/demo.jpg"
    )
    pictures("run/curves.png", "stress/stress.png")
    our_detections("out", "a.jpg")
    Path("busy/.gloam-detect").mkdir()
    Path("run/train.log").touch()
    for name in ("run/settings.json", "stress/stress.json"):
        save_json(Path(name), {"format_version": 1})
    assert names_in(".") == names_in("**/*.jpg") == ["a.jpg"]
    assert "Passing over gloam's own output: " in notes.text
    assert str(Path("out/pictures").absolute()) in notes.text
    assert names_in("out/pictures") == ["a.jpg"]


def test_the_users_own_files_are_never_passed_over(notes):
    theirs = [
        "copied/pictures/a.jpg",
        "log/curves.png",
        "other/pictures/a.jpg",
        "runs/detect/a.jpg",
        "scored/pictures/a.jpg",
    ]
    pictures(*theirs)
    save_json(Path("other/detections.json"), {"images": []})
    Path("log/train.log").touch()
    our_detections("scored", "scored/pictures/a.jpg")
    shutil.copy(our_detections("elsewhere", "b.jpg"), "copied")
    assert (
        names_in(".")
        == [str(file) for file in visible_files(Path()) if file.suffix in (".jpg", ".png")]
        == theirs
    )
    assert not notes.text
