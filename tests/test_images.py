import cv2
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageOps

from gloam import GloamError
from gloam.media.fonts import font_for
from gloam.media.images import read_header, read_image
from gloam.media.orientation import upright_box, upright_pixels
from tests.support import noise, save_image


@pytest.mark.parametrize(
    "form",
    [
        Image.fromarray,
        lambda pixels: Image.fromarray(pixels).convert("RGBA"),
        lambda pixels: pixels / 255,
        lambda pixels: pixels.astype(np.float32),
        lambda pixels: pixels.astype(np.int64),
        lambda pixels: pixels.astype(np.uint16) * 257,
        lambda pixels: torch.tensor(pixels).permute(2, 0, 1) / 255,
    ],
)
@pytest.mark.parametrize("pixels", [noise(), noise() // 20], ids=["bright", "dark"])
def test_one_picture_in_every_form(form, pixels):
    np.testing.assert_array_equal(read_image(form(pixels)), pixels, strict=True)


def test_grey_and_palette_become_rgb(tmp_path):
    grey = noise()[..., 0]
    np.testing.assert_array_equal(read_image(save_image(tmp_path / "g.png", grey)), np.dstack([grey] * 3))
    palette = Image.fromarray(noise()).quantize()
    np.testing.assert_array_equal(read_image(palette), palette.convert("RGB"))


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("bits", [10, 12, 16])
def test_deep_files_keep_their_dark_signal(tmp_path, suffix, channels, bits):
    deep = np.random.default_rng(0).integers(0, 4, (20, 30, channels), dtype=np.uint16)
    deep[0, 0] = 2**bits - 1
    cv2.imwrite(str(tmp_path / f"deep.{suffix}"), deep[..., ::-1])
    expected = np.broadcast_to(deep / (2**bits - 1) * 255, (20, 30, 3))
    for source in (tmp_path / f"deep.{suffix}", Image.open(tmp_path / f"deep.{suffix}")):
        np.testing.assert_allclose(read_image(source), expected, atol=1e-4)


@pytest.mark.parametrize("white", [1, 255])
def test_resampling_overshoot_does_not_rescale_the_picture(white):
    pixels = noise() / 255 * white
    pixels[0, :2] = [[1.02 * white], [-0.02 * white]]
    np.testing.assert_array_equal(read_image(pixels)[1:], noise()[1:])


def test_a_name_that_no_font_spells_is_drawn_as_its_number():
    assert font_for(("cat", "\U000f0000"), 12)[1] == ["cat", "#2"]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_pixels_boxes_and_masks_turn_together(tmp_path, suffix, orientation):
    stored = np.zeros((48, 80, 3), np.uint8)
    stored[8:16, 16:40] = 255
    path = save_image(tmp_path / f"turned.{suffix}", stored, orientation)
    header, bright = read_header(path), read_image(path)[..., 0] > 127
    np.testing.assert_array_equal(ImageOps.exif_transpose(Image.open(path)), read_image(path))
    rows, columns = bright.nonzero()
    assert bright.shape == (header.height, header.width)
    assert upright_box((16, 8, 40, 16), header) == (
        columns.min(),
        rows.min(),
        columns.max() + 1,
        rows.max() + 1,
    )
    np.testing.assert_array_equal(upright_pixels(stored[..., 0] > 0, orientation), bright)


@pytest.mark.parametrize("keep", [0, 10, 900])
def test_a_cut_short_file_is_named(tmp_path, keep):
    path = save_image(tmp_path / "short.jpg")
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(GloamError, match=r"short\.jpg.*Replace"):
        read_image(path)


@pytest.mark.parametrize(
    "bad", [np.zeros((2, 4, 4, 3)), np.full((4, 4, 3), -1.0), np.full((4, 4), np.nan), 7]
)
def test_what_is_no_picture_is_refused(bad):
    with pytest.raises(GloamError):
        read_image(bad)


@pytest.mark.parametrize("name", ["夜.PNG", "a.WebP", "é.TIFF", "a.bmp", "cmyk.tif"])
def test_one_picture_in_every_lossless_file(tmp_path, name):
    Image.fromarray(noise()).convert("CMYK" if "cmyk" in name else "RGB").save(tmp_path / name, lossless=True)
    np.testing.assert_array_equal(read_image(tmp_path / name), noise(), strict=True)


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "CMYK", "I;16"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_uncompressed_tiff_is_turned_in_every_mode(mode, orientation):
    picture = Image.fromarray(noise()[..., 0]).convert(mode)
    picture.save("turned.tif", tiffinfo={0x0112: orientation})
    expected = upright_pixels(read_image(picture), orientation)
    for source in ("turned.tif", Image.open("turned.tif")):
        np.testing.assert_array_equal(read_image(source), expected)


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((3, 8, 9), {"photometric": "rgb", "planarconfig": "separate"}),
        ((8, 9), {"photometric": "miniswhite"}),
    ],
)
def test_a_deep_tiff_that_the_decoders_would_garble_is_refused(shape, layout):
    tifffile.imwrite("deep.tif", np.full(shape, 999, np.uint16), **layout)
    with pytest.raises(GloamError, match=r"deep\.tif.*over 8 bits"):
        read_image("deep.tif")
