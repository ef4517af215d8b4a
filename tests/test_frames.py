import struct
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from gloam import GloamError
from gloam.data.formats import open_dataset
from gloam.data.pixels import loaders
from gloam.media.images import read_image
from gloam.media.kinds import is_moving
from gloam.media.video import count_frames, read_frames, writing_video
from tests.support import noise, number_of, numbered, save_json, save_video

pytestmark = pytest.mark.filterwarnings("error::DeprecationWarning")


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_a_turned_video_is_read_upright(degrees):
    # FFmpeg's angle is the anticlockwise turn that a player is to apply.
    stored = np.ascontiguousarray(np.rot90(numbered(5), -degrees // 90))
    pixels = next(read_frames(save_video(Path("phone.mov"), [stored], rotation=degrees))).pixels()
    assert (pixels.shape, number_of(pixels)) == ((64, 96, 3), 5)


def test_ten_bits_keep_their_dark_signal():
    ramp = np.broadcast_to(np.linspace(0, 1000, 96).astype(np.uint16)[:, None], (64, 96, 3)).copy()
    path = save_video(Path("deep.mkv"), [ramp], codec="ffv1", pixel_format="yuv444p10le")
    assert len(np.unique(next(read_frames(path)).pixels()[..., 1])) > 10  # 8 bits would leave five levels


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_a_mirrored_video_is_read_as_a_player_shows_it(degrees):
    stored = np.ascontiguousarray(np.rot90(numbered(5)[:, ::-1], -degrees // 90))
    (frame,) = read_frames(save_video(Path("selfie.mp4"), [stored], rotation=degrees, mirrored=True))
    assert number_of(frame.pixels()) == 5


def clip(name, length=6, **options):
    return save_video(Path(name), [numbered(number) for number in range(1, length + 1)], **options)


def shown(path, **options):
    return [(frame.number, number_of(frame.pixels())) for frame in read_frames(Path(path), **options)]


def each(*numbers):
    return [(number, number) for number in numbers]


@pytest.mark.parametrize(
    ("stored", "aspect", "rotation"),
    [((48, 64), Fraction(2), 0), ((96, 32), Fraction(1, 2), 0), ((64, 48), Fraction(1, 2), 90)],
)
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_non_square_pixels_are_seen_as_displayed(name, stored, aspect, rotation):
    squeezed = cv2.resize(np.rot90(numbered(1234), -rotation // 90), stored, interpolation=cv2.INTER_AREA)
    (frame,) = read_frames(save_video(Path(name), [squeezed], rotation=rotation, sample_aspect_ratio=aspect))
    assert (frame.pixels().shape, number_of(frame.pixels())) == ((64, 96, 3), 1234)


@pytest.mark.parametrize("width", [48, 96], ids=["as stored", "as displayed"])
def test_labels_line_up_with_non_square_pixels(width):
    stored = np.zeros((64, 48, 3), np.uint8)
    stored[16:48, 24:36] = 255
    save_video(Path("a.mp4"), [stored], sample_aspect_ratio=Fraction(2))
    image = {"id": 1, "file_name": "a.mp4#1", "path": "a.mp4", "frame": 1, "width": width, "height": 64}
    box = {"image_id": 1, "category_id": 1, "bbox": [width / 2, 16, width / 4, 32]}
    content = {"images": [image], "annotations": [box], "categories": [{"id": 1, "name": "cat"}]}
    samples = open_dataset(save_json(Path("labels.json"), content)).samples
    (load,) = loaders(samples)
    assert cv2.boundingRect(np.uint8(load()[..., 0] > 127)) == tuple(samples[0].instances[0].xywh)


@pytest.mark.parametrize("transfer", [16, 18], ids=["PQ", "HLG"])
def test_hdr_is_shown_in_the_colours_that_it_was_made_from(transfer):
    colours = np.array([[0, 0, 0], [40, 40, 40], [128, 128, 128], [200, 60, 40], [50, 90, 210]])
    light = (colours / 255) ** 2.4 @ np.array(
        [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]]
    ).T
    nits = np.r_[203 * light, [[203] * 3, [600] * 3]]
    if transfer == 16:
        power = (nits / 10_000) ** (2610 / 16384)
        signal = ((3424 + 2413 * 32 * power) / (4096 + 2392 * 32 * power)) ** (2523 / 32)
    else:
        luminance = (nits @ [0.2627, 0.678, 0.0593] / 1000).clip(1e-9)[:, None]
        scene = nits / 1000 * luminance ** (-1 / 6)
        signal = np.where(
            scene <= 1 / 12,
            np.sqrt(3 * scene),
            0.178833 * np.log((12 * scene - 0.284669).clip(1e-9)) + 0.559911,
        )
    bars = np.tile((65535 * signal).round().astype(np.uint16).repeat(16, axis=0), (16, 1, 1))
    tags = {"color_trc": transfer, "color_primaries": 9, "colorspace": 9}
    (frame,) = read_frames(save_video(Path("hdr.mp4"), [bars], pixel_format="yuv420p10le", **tags))
    *ordinary, white, highlight = frame.pixels()[8, 8::16]
    np.testing.assert_allclose(ordinary, colours, atol=5)
    assert 240 < white.min() < white.max() + 5 < highlight.min() <= 255


@pytest.mark.parametrize("name", ["deep.mkv", "deep.tif"])
def test_deep_frames_keep_one_white_level(name):
    frames = [np.full((64, 96, 3), value, np.uint16) for value in (200, 900, 200)]
    frames[0][5, 5] = 65535
    if name.endswith("tif"):
        for pixels in frames:
            tifffile.imwrite(name, pixels, append=True)
    else:
        save_video(Path(name), frames, codec="ffv1", pixel_format="gbrp16le")
    for given, white in [(None, 1023), (4095, 4095)]:
        levels = [frame.pixels()[0, 0, 0] for frame in read_frames(Path(name), white_level=given)]
        assert levels == pytest.approx([255 * value / white for value in (200, 900, 200)])


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mkv", "h264"), ("a.webm", "libvpx-vp9"), ("a.mp4", "h264"), ("a.avi", "ffv1")]
)
def test_a_last_frame_that_is_held_is_no_break(name, codec):
    assert shown(clip(name, codec=codec, held=2000)) == each(1, 2, 3, 4, 5, 6)


@pytest.mark.parametrize("name", ["a.avi", "a.mkv"])
def test_a_cut_file_breaks_off(name):
    path = save_video(Path(name), [noise(seed=seed) for seed in range(30)], time_base=Fraction(1, 10))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    with pytest.raises(GloamError, match="breaks off"):
        shown(path, past_damage=True)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.avi", {"codec": "mjpeg", "pixel_format": "yuvj420p"}),
        ("a.avi", {"codec": "png", "pixel_format": "rgb24"}),
        ("a.mp4", {}),
        ("a.mp4", {"max_b_frames": 0}),
        ("a.mp4", {"codec": "hevc"}),
    ],
)
@pytest.mark.parametrize("damaged", [0, 2, 13])
def test_frames_keep_their_numbers_and_times_after_damage(name, options, damaged):
    path = clip(name, 30, **options)
    with av.open(str(path)) as container, path.open("r+b") as file:
        packet = list(container.demux())[damaged]
        file.seek(container.streams[0].index_entries[damaged].pos + 8 * name.endswith("avi"))
        file.write(b"\x7f" * packet.size)
        lost = round(packet.pts * packet.time_base * 10) + 1
    frames = []
    with pytest.raises(GloamError, match="damaged frame"):
        frames.extend(read_frames(path, past_damage=True))
    numbers = [frame.number for frame in frames]
    assert lost not in numbers
    assert [frame.seconds for frame in frames] == pytest.approx([(number - 1) / 10 for number in numbers])
    assert (numbers[-1], number_of(frames[-1].pixels())) == (30, 30)


def test_an_avi_whose_first_frame_is_damaged_starts_at_two():
    path = clip("a.avi", codec="mpeg4", max_b_frames=0, options={"g": "1"})
    with av.open(str(path)) as container:
        first = bytes(next(container.demux()))
    path.write_bytes(path.read_bytes().replace(first, bytes(len(first)), 1))
    frames = []
    with pytest.raises(GloamError, match="damaged"):
        frames.extend(read_frames(path, past_damage=True))
    assert [frame.number for frame in frames] == [2, 3, 4, 5, 6]


@pytest.mark.parametrize("start", [0, 8], ids=["with its header", "the picture alone"])
def test_an_avi_loses_only_its_damaged_frame(start):
    path = clip("a.avi", codec="mjpeg", pixel_format="yuvj420p")
    with av.open(str(path)) as container, path.open("r+b") as file:
        entry = container.streams[0].index_entries[2]
        file.seek(entry.pos + start)
        file.write(bytes(entry.size + 8 - start))
    frames = []
    with pytest.raises(GloamError, match="1 damaged frame,"):
        frames.extend(read_frames(path, past_damage=True))
    assert [(frame.number, number_of(frame.pixels())) for frame in frames] == each(1, 2, 4, 5, 6)
    assert [frame.seconds for frame in frames] == pytest.approx([0, 0.1, 0.3, 0.4, 0.5])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.h264", {}),
        ("a.h265", {"codec": "hevc"}),
        ("a.asf", {"codec": "wmv2"}),
        ("a.avi", {}),
        ("a.m2v", {"codec": "mpeg2video"}),
        ("a.mjpeg", {"codec": "mjpeg", "pixel_format": "yuvj420p"}),
    ],
)
def test_a_cameras_stream_is_read(name, options):
    path = clip(name, time_base=Fraction(1, 10), **options)
    assert (shown(path, stride=2), is_moving(path)) == (each(1, 3, 5), True)
    steps = np.diff([frame.seconds for frame in read_frames(path)])
    assert steps == pytest.approx(0.04 if "mjpeg" in name else 0.1)


def test_a_dahua_recording_is_read():
    with av.open(str(clip("a.h264", max_b_frames=0))) as container, open("a.dav", "wb") as file:
        for index, packet in enumerate(packet for packet in container.demux() if packet.size):
            video = bytes([0x80, 0, 96 // 8, 64 // 8, 0x81, 0, 0x08, 10])  # the size, H.264 and the rate
            length, kind = 24 + len(video) + packet.size + 8, 0xFD if packet.is_keyframe else 0xFC
            day = 26 << 26 | 1 << 22 | 1 << 17
            head = struct.pack("<4sB3xIIIHBx", b"DHAV", kind, index, length, day, 100 * index, len(video))
            file.write(head + video + bytes(packet) + struct.pack("<4sI", b"dhav", length))
    assert shown("a.dav") == each(1, 2, 3, 4, 5, 6)


@pytest.mark.parametrize("name", ["a.gif", "a.webp", "a.png", "a.avif", "a.tif", "a.heic", "gif.jpg"])
def test_every_frame_of_an_animation_is_read(name):
    first, *rest = (Image.fromarray(numbered(number)) for number in range(1, 5))
    kind = "GIF" if name == "gif.jpg" else None
    first.save(name, kind, save_all=True, append_images=rest, duration=[100, 300, 100, 100])
    path = Path(name)
    assert (is_moving(path), count_frames(path), shown(path), shown(path, stride=3)) == (
        True,
        4,
        each(1, 2, 3, 4),
        each(1, 4),
    )
    seconds = [0, 0.04, 0.08, 0.12] if name in ("a.tif", "a.heic") else [0, 0.1, 0.4, 0.5]
    assert [frame.seconds for frame in read_frames(path)] == pytest.approx(seconds)


def test_an_animations_frame_can_be_labelled():
    Image.fromarray(numbered(1)).save("a.gif", save_all=True, append_images=[Image.fromarray(numbered(2))])
    image = {"id": 1, "file_name": "a.gif#2", "path": "a.gif", "frame": 2, "width": 96, "height": 64}
    content = {"images": [image], "annotations": [], "categories": [{"id": 1, "name": "cat"}]}
    (load,) = loaders(open_dataset(save_json(Path("labels.json"), content)).samples)
    assert number_of(load()) == 2


def test_a_cut_animation_gives_its_good_frames_and_then_an_error():
    first, *rest = (Image.fromarray(noise(seed=seed)) for seed in range(4))
    for name in ("a.gif", "a.png"):
        first.save(path := Path(name), save_all=True, append_images=rest)
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 5 // 8])
        frames = []
        with pytest.raises(GloamError, match=name):
            frames.extend(read_frames(path))
        assert len(frames) == 2


@pytest.mark.parametrize("preview_first", [False, True])
def test_a_preview_is_no_frame(preview_first):
    pages = [(numbered(7), 0), (noise(16, 12), 1)]
    with tifffile.TiffWriter("a.tif") as file:
        for pixels, kind in pages[:: -1 if preview_first else 1]:
            file.write(pixels, subfiletype=kind)
    Image.fromarray(numbered(7)).save("a.jpg", "MPO", save_all=True, append_images=[Image.fromarray(noise())])
    for path in (Path("a.tif"), Path("a.jpg")):
        assert (is_moving(path), number_of(read_image(path))) == (False, 7)


def test_what_is_written_is_read_back():
    with writing_video(Path("out.mp4"), 0.1) as writer:
        for number, seconds in enumerate([0, 0.1, 0.75], 1):
            writer.write(numbered(number), seconds)
    assert shown("out.mp4") == each(1, 2, 3)
    assert [frame.seconds for frame in read_frames(Path("out.mp4"))] == pytest.approx([0, 0.1, 0.75])
