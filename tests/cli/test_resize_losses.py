"""`nki-vision resize` keeps what the output's format can hold, and names what the picture loses."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms

from nki_vision.photos.writing import FORMATS

GREY = Image.new("RGB", (4, 2), (90, 90, 90))
BITS, PHOTOMETRIC, SAMPLES, EXTRA_SAMPLES, SAMPLE_FORMAT = 258, 262, 277, 338, 339


@pytest.fixture
def copy(cli):
    """Resize a file of 4 × 2 pixels to its own size, and return the result and the notes."""

    def through(source, out, size="4x2"):
        done = cli(f"resize {source} {out} --size {size} --mode nearest")
        assert done.status == 0, done.err
        with Image.open(out) as image:
            image.load()
        return image, done.err

    return through


def write_tiff(pixels, tags):
    """A little-endian TIFF of 4 × 2 pixels. A tag's value is one or two 16-bit numbers."""
    tags = {256: 4, 257: 2, PHOTOMETRIC: 1, 273: 8, 279: len(pixels), **tags}
    entries = b"".join(
        struct.pack("<HHI", tag, 3, np.size(value)) + np.uint16(value).tobytes().ljust(4, b"\0")
        for tag, value in sorted(tags.items())
    )
    start = b"II*\0" + struct.pack("<I", 8 + len(pixels))
    Path("in.tif").write_bytes(start + pixels + struct.pack("<H", len(tags)) + entries + bytes(4))


def write_png(bits, colour_type, row, *chunks):
    """A PNG of 4 × 2 pixels with two equal rows. A chunk is its name and its content."""
    header = b"IHDR" + struct.pack(">IIB4B", 4, 2, bits, colour_type, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress((b"\0" + row) * 2)
    body = b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (header, *chunks, pixels, b"IEND")
    )
    Path("in.png").write_bytes(b"\x89PNG\r\n\x1a\n" + body)


@pytest.mark.parametrize(
    ("pixels", "tags", "level"),
    [
        (np.full(8, 1000, "<u2").tobytes(), {BITS: 16, PHOTOMETRIC: 0}, 64535),
        (bytes([10] * 8), {BITS: 8, PHOTOMETRIC: 0}, 245),
        (b"\xff" * 12, {BITS: 12}, 65535),
        (np.full(8, -300, "<i2").tobytes(), {BITS: 16, SAMPLE_FORMAT: 2}, -300),
    ],
    ids=["16-bit white-is-zero", "8-bit white-is-zero", "12-bit", "int16"],
)
def test_a_tiffs_samples_keep_their_meaning(copy, pixels, tags, level):
    write_tiff(pixels, tags)
    result, notes = copy("in.tif", "out.tif")
    assert (np.unique(result).tolist(), result.tag_v2[PHOTOMETRIC], notes) == ([level], 1, "")


def test_a_compressed_white_is_zero_tiff_is_no_negative(copy):
    Image.new("I;16", (4, 2), 1000).save(
        "in.tif", compression="tiff_lzw", tiffinfo={PHOTOMETRIC: 0}
    )
    assert np.unique(copy("in.tif", "out.png")[0]).tolist() == [64535]


def test_float_samples_stay_white_is_zero(copy):
    write_tiff(np.full(8, 0.25, "<f4").tobytes(), {BITS: 32, SAMPLE_FORMAT: 3, PHOTOMETRIC: 0})
    result, notes = copy("in.tif", "out.tif")
    assert (np.unique(result).tolist(), result.tag_v2[PHOTOMETRIC], notes) == ([0.25], 0, "")


def test_a_channel_that_is_not_alpha_is_noted(copy):
    write_tiff(bytes(32), {BITS: 8, PHOTOMETRIC: 2, SAMPLES: 4, EXTRA_SAMPLES: 0})
    assert "neither colour nor alpha" in copy("in.tif", "out.png")[1]


def test_lab_is_noted(copy):
    Image.new("LAB", (4, 2), (128, 128, 128)).save("in.tif")
    assert "Lab colours" in copy("in.tif", "out.png")[1]


def test_10_bit_colour_is_noted(copy):
    Path("in.ppm").write_bytes(b"P6 4 2 1023\n" + b"\x03\xff" * 24)
    result, notes = copy("in.ppm", "out.png")
    assert result.getcolors() == [(8, (255, 255, 255))]
    assert "bits past 8" in notes


def test_the_transparent_level_of_a_2_bit_png_is_kept(copy):
    write_png(2, 0, bytes([0b00_01_10_11]), b"tRNS\0\2")
    result, notes = copy("in.png", "out.png")
    assert (np.asarray(result)[0, :, 1].tolist(), notes) == ([255, 255, 0, 255], "")


def test_a_16_bit_transparent_colour_hides_no_other(copy):
    write_png(16, 2, b"\x01\x00" * 12, b"tRNS" + b"\x00\x01" * 3)
    result, notes = copy("in.png", "out.png")
    assert result.mode == "RGB"
    assert "transparent colour" in notes


def test_partial_alpha_in_a_gif_is_rounded_and_noted(copy):
    pixels = np.full((2, 4, 4), 200, np.uint8)
    pixels[..., 3] = [0, 60, 190, 255]
    Image.fromarray(pixels).save("in.png")
    result, notes = copy("in.png", "out.gif")
    shown = np.asarray(result.convert("RGBA"))
    assert shown[0, :, 3].tolist() == [0, 0, 255, 255]
    assert (shown[:, 2:, :3] == 200).all()
    assert "partial transparency" in notes and "colours" not in notes


def test_partial_alpha_that_the_filter_makes_is_noted(cli):
    Image.fromarray(np.uint8([[[9, 0], [9, 255]]])).save("in.png")
    assert "partial transparency" in cli("resize in.png out.gif --size 8x1").err


@pytest.mark.parametrize(
    ("colours", "hidden", "exact"),
    [(256, 0, True), (255, 1, True), (256, 1, False), (257, 0, False)],
)
def test_a_gif_is_exact_or_says_that_it_is_not(copy, colours, hidden, exact):
    count = np.arange(colours + hidden)
    pixels = np.uint8([count % 16, count // 16, count * 0, 255 * (count < colours)]).T[None]
    Image.fromarray(pixels.copy()).save("in.png")
    result, notes = copy("in.png", "out.gif", f"{count.size}x1")
    shown = np.asarray(result.convert("RGBA"))
    assert np.array_equal(shown[..., 3], pixels[..., 3])
    assert np.array_equal(shown[:, :colours], pixels[:, :colours]) == exact
    assert ("256 colours" in notes) != exact


@pytest.mark.parametrize("source", [".png", ".jpg", ".tif", ".bmp"])
@pytest.mark.parametrize("ending", FORMATS)
def test_dpi_is_kept_or_noted(copy, source, ending):
    GREY.save(f"in{source}", dpi=(300, 150))
    result, notes = copy(f"in{source}", f"out{ending}")
    if ending in (".webp", ".gif", ".pgm", ".ppm"):
        assert "DPI" in notes
    else:
        assert (result.info["dpi"], notes) == (pytest.approx((300, 150), abs=0.02), "")


def exif(**tags):
    numbers = {"orientation": 0x0112, "x": 0x011A, "y": 0x011B, "unit": 0x0128}
    block = Image.Exif()
    block.update({numbers[name]: value for name, value in tags.items()})
    return block


def test_dpi_from_exif_turns_with_the_image(copy):
    GREY.save("in.jpg", exif=exif(orientation=6, x=300, y=150, unit=2))
    result, notes = copy("in.jpg", "out.tif", "2x4")
    assert (result.info["dpi"], notes) == ((150, 300), "")


@pytest.mark.parametrize("source", ["in.tif", "in.jpg"])
def test_no_dpi_is_made_up(copy, source):
    GREY.save(source, exif=exif(orientation=1))
    assert "dpi" not in copy(source, "out.png")[0].info
    assert not any(copy(source, "out.bmp")[0].info.get("dpi", ()))


@pytest.mark.parametrize("out", ["out.pgm", "out.bmp"])
def test_a_profile_is_never_dropped_silently(copy, out):
    GREY.save(
        "in.png", icc_profile=ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    )
    assert "ICC profile" in copy("in.png", out)[1]


@pytest.mark.parametrize("ending", FORMATS)
def test_a_plain_file_gets_no_note_and_a_lossy_one_says_so(cli, ending):
    (GREY.convert("L") if ending == ".pgm" else GREY).save(f"in{ending}")
    done = cli(f"resize in{ending} out{ending} --size 2x1")
    assert (done.status, done.err) == (0, "")
    assert ("lossy at quality 95" in done.out) == (ending in (".jpg", ".jpeg", ".webp"))


def test_a_photograph_past_the_size_limit_is_given_the_limit(cli):
    Path("in.pgm").write_bytes(b"P5 20000 10000 255\n")
    line = cli("resize in.pgm out.png --size 8x8").refusal()
    assert "limit of 178956970 pixels" in line and "crop it" in line
    assert "another copy" not in line


def test_a_pngs_gamma_and_primaries_are_kept_or_noted(copy):
    primaries = b"cHRM" + struct.pack(">8I", *range(10_000, 90_000, 10_000))
    chunks = (b"gAMA" + struct.pack(">I", 100_000), primaries, b"cICP\x09\x10\0\1")
    write_png(8, 0, bytes(4), *chunks)
    assert copy("in.png", "out.png")[1] == ""
    assert all(chunk in Path("out.png").read_bytes() for chunk in chunks)
    assert "gamma" in copy("in.png", "out.jpg")[1]
