from pathlib import Path

import numpy as np
import pytest

from gloam.media.video import read_frames
from tests.support import number_of, numbered, save_video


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
