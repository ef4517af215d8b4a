from pathlib import Path

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
import torch
from PIL import Image, ImageOps

from gloam import GloamError
from gloam.media.fonts import font_for
from gloam.media.images import drawing_name, read_header, read_image
from gloam.media.orientation import upright_box, upright_pixels
from tests.support import noise, number_of, numbered, save_image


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


@pytest.mark.parametrize("suffix", ["png", "tif", "pnm", "jp2"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("bits", [10, 12, 16])
def test_deep_files_keep_their_dark_signal(tmp_path, suffix, channels, bits):
    deep = np.random.default_rng(0).integers(0, 4, (32, 40, channels), dtype=np.uint16)
    deep[:4, :4] = 2**bits - 1
    cv2.imwrite(
        str(tmp_path / f"deep.{suffix}"),
        deep[..., ::-1],
        [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000] * (suffix == "jp2"),
    )
    expected = np.broadcast_to(deep / (2**bits - 1) * 255, (32, 40, 3))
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


def night(white, seed=0):
    """(120, 160, 3): dark, with a lamp that reaches `white` and glows."""
    rows, columns = np.ogrid[:120, :160]
    lamp = np.exp(-((rows - 60) ** 2 + (columns - 80) ** 2) / 30)[..., None]
    return (white * np.maximum(lamp, noise(160, 120, seed) / 255 / 6)).astype(np.uint16)


@pytest.mark.parametrize("white", [255, 1023, 4095, 16383, 65535])
@pytest.mark.parametrize(
    "place",
    [np.s_[3, 5], np.s_[0, 0, 1], np.s_[:3, :3], np.s_[::17, ::19], np.s_[:, 7], np.s_[4:12, 4:24]],
    ids=["pixel", "one colour", "cluster", "scattered", "column", "caption"],
)
def test_hot_pixels_change_no_other_pixel(white, place):
    clean = night(white)
    hot = clean.copy()
    hot[place] = 65535
    cv2.imwrite("hot.png", hot[..., ::-1])
    np.testing.assert_allclose(read_image(clean), clean / white * 255, atol=1e-3)
    np.testing.assert_array_equal(read_image("hot.png")[hot == clean], read_image(clean)[hot == clean])


def test_hot_pixels_of_any_value_in_any_type():
    chance = np.random.default_rng(0)
    for clean in [
        night(1023),
        night(4095),
        (night(1023) / 1023).astype(np.float32),
        noise(160, 120) // 20 * np.uint16(257),
    ]:
        hot = clean.copy()
        hot[chance.integers(120, size=30), chance.integers(160, size=30)] = chance.integers(
            65536, size=(30, 1)
        )
        np.testing.assert_allclose(read_image(hot)[hot == clean], read_image(clean)[hot == clean], atol=1e-3)


def test_a_given_white_level_scales_deep_pictures_alone():
    np.testing.assert_allclose(
        read_image(night(1023), white_level=511), (night(1023) / 511 * 255).clip(0, 255), atol=1e-3
    )
    np.testing.assert_array_equal(read_image(noise(), white_level=511), noise())
    with pytest.raises(GloamError, match="white level"):
        read_image(noise(), white_level=0)


@pytest.mark.parametrize("name", ["a.HEIC", "a.avif", "a.jp2", "a.ppm", "a.gif", "a.tga", "a.qoi"])
def test_other_formats_are_read_and_drawn_as_jpeg(name):
    Image.fromarray(numbered(1234)).save(name)
    assert (number_of(read_image(name)), read_header(Path(name))[:2]) == (1234, (96, 64))
    assert (drawing_name(f"b/{name}"), drawing_name("b/a.PNG")) == ("b/a.jpg", "b/a.PNG")


@pytest.mark.parametrize(("name", "options"), [("tiled.heic", {"tile_size": 64}), ("a.avif", {})])
@pytest.mark.parametrize("orientation", [3, 5, 6])
def test_a_phones_photo_is_whole_and_upright(name, options, orientation):
    stored = np.zeros((120, 160, 3), np.uint8)
    stored[8:56, 40:150] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(stored).save(name, exif=exif.tobytes(), quality=95, **options)
    assert (b"grid" in Path(name).read_bytes()) == bool(options)
    expected = upright_pixels(stored, orientation) > 127
    np.testing.assert_array_equal(read_image(name) > 127, expected)
    assert read_header(Path(name))[:2] == expected.shape[1::-1]


@pytest.mark.parametrize(
    ("transfer", "signal", "shown"), [(13, 640, 2.49), (16, 38_055, 244), (18, 49_151, 244)]
)
def test_a_deep_heic_keeps_its_depth_and_shows_hdr_white_as_white(transfer, signal, shown):
    content = np.full((64, 64, 3), signal, np.uint16).tobytes()
    colours = {"transfer_characteristics": transfer, "color_primaries": 9, "matrix_coefficients": 9}
    pillow_heif.encode("RGB;16", (64, 64), content, "deep.heic", quality=100, **colours)
    np.testing.assert_allclose(read_image("deep.heic"), shown, rtol=0.01)


@pytest.mark.parametrize("name", ["a.dng", "a.NEF", "dng.tif", "nef.tif"])
def test_a_raw_file_is_refused_and_its_preview_not_read(name):
    with tifffile.TiffWriter(name) as file:
        version = [(50706, "B", 4, (1, 4, 0, 0))] if "dng" in name else []
        file.write(noise(16, 12), subfiletype=1, subifds=1, extratags=version)
        file.write(night(4095)[..., 0], photometric="cfa")
    for source in (name, Image.open(name)):
        with pytest.raises(GloamError, match=f"{name} is a camera's RAW file"):
            read_image(source)


@pytest.mark.parametrize("name", ["a.heic", "a.avif", "a.gif", "a.jp2"])
def test_a_cut_short_file_of_any_format_is_named(name):
    content = save_image(Path(name)).read_bytes()
    for share in (0.02, 0.3, 0.7):
        Path(name).write_bytes(content[: int(share * len(content))])
        with pytest.raises(GloamError, match=f"^Cannot read {name}.*file.$"):
            read_image(name)
