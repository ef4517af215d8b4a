"""CURE-TSD as downloaded: videos, and one label file for all the variants of a sequence."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from gloam.data.dataset import Dataset, Id, Instance, Sample, Video, frame_name
from gloam.data.entries import bad_line
from gloam.data.geometry import bounds
from gloam.data.pairing import by_stem
from gloam.data.problems import Kind, Problems
from gloam.data.source import Source, mentions
from gloam.media.video import VideoHeader, is_video, read_video_header
from gloam.support.console import progress
from gloam.support.files import read_lines
from gloam.support.threads import prefetch

FORMAT = "CURE-TSD"
CLASSES = (
    *("speed_limit", "goods_vehicles", "no_overtaking", "no_stopping", "no_parking", "stop", "bicycle"),
    *("hump", "no_left", "no_right", "priority_to", "no_entry", "yield", "parking"),
)
CHALLENGES = (
    *("none", "decolorization", "lens blur", "codec error", "darkening", "dirty lens", "exposure"),
    *("Gaussian blur", "noise", "rain", "shadow", "snow", "haze"),
)
_CATEGORIES: dict[Id, int] = {label + 1: label for label in range(len(CLASSES))}
_TYPES = {"01": "real", "02": "synthetic"}
_SPLITS: dict[str, dict[str, tuple[int, ...]]] = {
    "test": {
        "01": (4, 5, 6, 7, 8, 18, 19, 21, 24, 26, 31, 38, 39, 41, 47),
        "02": (2, 4, 6, 9, 12, 13, 16, 17, 18, 20, 22, 28, 31, 32, 36),
    },
    "val": {"01": (10, 20, 30, 40), "02": (10, 30, 40)},  # not official: the train sequences numbered in tens
}
_LABEL_NAME = re.compile(r"0[12]_\d\d\.txt", re.IGNORECASE)
_VIDEO_STEM = re.compile(r"0[12]_\d\d_0[01]_(0\d|1[0-2])_0\d")
_FRAMES_IN_ID = 100_000

Frames = dict[int, tuple[Instance, ...]]


def read(source: Source, problems: Problems) -> Dataset | None:
    """None if no file is named as CURE-TSD's are."""
    texts = [file for file in source.files if _LABEL_NAME.fullmatch(file.name)]
    clips = [file for file in source.files if _VIDEO_STEM.fullmatch(file.stem) and is_video(file)]
    if not (clips or any(mentions(file, b"framenumber") for file in texts)):
        return None
    label_files, videos = by_stem(texts), by_stem(clips)
    labels: dict[str, Frames] = {}
    for sequence, file in label_files.items():
        with problems.guard(Kind.UNREADABLE_LABELS, file):
            labels[sequence] = _read_labels(file)

    def probe(path: Path) -> VideoHeader | None:
        with problems.guard(Kind.UNREADABLE_IMAGE, path):
            return read_video_header(path)
        return None

    samples: list[Sample] = []
    lengths: dict[str, int] = {}  # of each sequence's longest video
    headers = prefetch(probe, videos.values())
    for path, header in zip(progress(videos.values(), "Reading videos", unit="video"), headers, strict=True):
        sequence = path.stem[:5]
        if sequence not in label_files:
            problems.unlabelled(path, f"no label file {sequence}.txt")
        elif header and sequence in labels:
            lengths[sequence] = max(header.frames, lengths.get(sequence, 0))
            samples += _samples(path, header, labels[sequence], source.stride)
    for sequence, frames in labels.items():
        file, length = label_files[sequence], lengths.get(sequence, 0)
        beyond = sum(len(instances) for number, instances in frames.items() if number > length)
        if beyond or not length:
            lack = f"goes on past its video's {length} frames" if length else f"has no video {sequence}_*.mp4"
            problems.add(Kind.ORPHAN_LABELS, file, f"{file} {lack}. Download the sequence's videos.", beyond)
    return Dataset(source.path, CLASSES, tuple(samples), FORMAT)


def _samples(path: Path, header: VideoHeader, frames: Frames, stride: int) -> Iterator[Sample]:
    kind, sequence, _, challenge, level = path.stem.split("_")
    split = next((name for name, members in _SPLITS.items() if int(sequence) in members[kind]), "train")
    conditions = {"challenge": CHALLENGES[int(challenge)], "level": str(int(level)), "type": _TYPES[kind]}
    # There are 1.72 million frames, so they share every object that they can.
    video, name = Video(path, f"CURE-TSD {kind}_{sequence}"), path.name
    first_id, size = int(path.stem.replace("_", "")) * _FRAMES_IN_ID, (header.width, header.height)
    for number in range(1, header.frames + 1, stride):
        labels = frames.get(number, ()), _CATEGORIES
        yield Sample(
            path,
            frame_name(name, number),
            first_id + number,
            *size,
            *labels,
            split,
            conditions,
            video,
            number,
        )


def _read_labels(file: Path) -> Frames:
    frames: dict[int, list[Instance]] = defaultdict(list)
    for number, line in enumerate(read_lines(file), 1):
        fields = re.findall(r'[^\s_,;"]+', line)
        if not fields or not (frames or fields[0][0].isdecimal()):  # the header, or a title above it
            continue
        try:
            frame, sign, *corners = (int(field.removesuffix(".0")) for field in fields)
            if len(corners) != 8 or frame < 1:
                raise ValueError
            frames[frame].append(Instance(bounds(corners), _CATEGORIES[sign]))
        except (ValueError, KeyError) as error:
            fault = "expected a frame (from 1), a sign (1-14) and four corners' x and y"
            raise bad_line(file, number, line, fault) from error
    return {frame: tuple(instances) for frame, instances in frames.items()}
