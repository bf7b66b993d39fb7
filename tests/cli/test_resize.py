import io
import os
import resource
import struct
import sys
import zlib
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms

from nki_vision import golden, runtime
from nki_vision.photos.writing import FORMATS

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def noise(mode, size=(24, 16)):
    length = len(Image.new(mode, size).tobytes())
    return Image.frombytes(mode, size, np.random.default_rng(0).bytes(length))


def load(path):
    with Image.open(path) as image:
        image.load()
    return image


def expected(pixels, size, **kwargs):
    values = np.atleast_3d(pixels)[None].astype(np.float32)
    resized = golden.interpolate(values, size, **kwargs, data_format="channels_last")
    return resized.squeeze().clip(0, np.iinfo(pixels.dtype).max)


@pytest.fixture
def resize(cli):
    """Save an image, resize it, and return the result and the notes."""

    def through(image, source="in.png", out="out.png", flags="--size 12x8", **options):
        image.save(source, **options)
        done = cli(f"resize {source} {out} {flags}")
        assert done.status == 0, done.err
        return load(out), done.err

    return through


@pytest.mark.parametrize(
    "mode", ["nearest", "nearest-exact", "bilinear", "bicubic", "lanczos", "area"]
)
def test_each_mode_runs_on_the_kernel_and_size_is_width_by_height(resize, mode):
    image = noise("RGB")
    with runtime.recording() as plans:
        result, notes = resize(image, flags=f"--size 10x21 --mode {mode}")
    assert (len(plans), result.size, notes) == (1, (10, 21), "")
    antialias = mode in ("bilinear", "bicubic", "lanczos")
    wanted = expected(np.asarray(image), (21, 10), mode=mode, antialias=antialias)
    assert np.abs(np.asarray(result) - wanted).max() <= 1


def test_antialiasing_can_be_turned_off(resize):
    result, _ = resize(noise("L"), flags="--size 5x4 --mode bilinear --no-antialias")
    wanted = expected(np.asarray(noise("L")), (4, 5), mode="bilinear")
    assert np.abs(np.asarray(result) - wanted).max() <= 1


@pytest.mark.parametrize(
    ("size", "wanted"), [("12x", (12, 8)), ("x32", (48, 32)), ("7×5", (7, 5)), ("1x", (1, 1))]
)
def test_a_side_left_out_keeps_the_proportions(resize, size, wanted):
    assert resize(noise("L"), flags=f"--size {size}")[0].size == wanted


@pytest.mark.parametrize(
    ("mode", "ending", "kept"),
    [
        ("L", ".png", "L"),
        ("CMYK", ".tif", "CMYK"),
        ("CMYK", ".jpg", "CMYK"),
        ("I;16", ".png", "I;16"),
        ("I;16", ".pgm", "I"),
        ("I;16B", ".tif", "I;16"),
    ],
)
def test_a_mode_keeps_its_depth_and_its_channels(resize, mode, ending, kept):
    result, notes = resize(noise(mode), f"in{ending}", f"out{ending}")
    assert (result.mode, notes) == (kept, "")
    if ending != ".jpg":
        wanted = expected(np.asarray(noise(mode)), (8, 12), mode="bicubic", antialias=True)
        assert np.abs(np.asarray(result) - wanted).max() <= 1


def test_one_bit_stripes_average_to_grey(resize):
    stripes = Image.fromarray(np.tile([True, False], (16, 12)))
    result, _ = resize(stripes, flags="--size 12x8 --mode area")
    assert result.mode == "L"
    assert set(np.unique(result)) <= {127, 128}


def test_a_palette_is_averaged_as_colours_not_indices(resize):
    image = Image.fromarray(np.tile(np.uint8([0, 2]), (16, 12)))
    image.putpalette([200, 0, 0, 0, 255, 0, 0, 0, 100])
    result, _ = resize(image, flags="--size 12x8 --mode area")
    assert result.getcolors() == [(96, (100, 0, 50))]


def half_hidden(mode):
    """A light left half, and a right half that is black and transparent."""
    left = np.zeros((16, 24), np.uint8)
    left[:, :11] = 1
    if mode == "P":
        image = Image.fromarray(left)
        image.putpalette([0, 0, 0, 200, 200, 200])
    else:
        image = Image.fromarray(np.dstack([left * 200, left * 255])).convert(mode)
    if "A" not in mode:
        image.info["transparency"] = (0, 0, 0) if mode == "RGB" else 0
    return image


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "RGB", "L"])
def test_transparent_edges_get_no_dark_fringe(resize, mode):
    result, _ = resize(half_hidden(mode))
    assert result.mode == ("LA" if mode[0] == "L" else "RGBA")
    pixels = np.asarray(result)
    alpha = pixels[..., -1]
    assert (alpha[:, 0] == 255).all() and (alpha[:, -1] == 0).all()
    assert ((alpha > 50) & (alpha < 200)).any()
    assert (pixels[alpha > 0][:, :-1] == 200).all()


def test_nearest_copies_every_byte_even_under_transparency(resize):
    image = noise("RGBA")
    result, _ = resize(image, flags="--size 48x32 --mode nearest")
    assert np.array_equal(result, np.asarray(image).repeat(2, 0).repeat(2, 1))


@pytest.mark.parametrize("source", ["in.jpg", "in.png", "in.tif", "in.webp"])
def test_exif_rotation_is_applied_once(resize, source):
    image = Image.new("RGB", (32, 16))
    image.paste("white", (0, 0, 16, 16))
    exif = Image.Exif()
    exif[0x0112] = 6  # The stored left side is the top.
    result, _ = resize(image, source, "out.jpg", "--size 8x", exif=exif)
    assert result.size == (8, 16)
    assert 0x0112 not in result.getexif()
    assert np.asarray(result)[:4].min() > 230 and np.asarray(result)[-4:].max() < 25


@pytest.mark.parametrize("mode", ["L", "RGBA", "CMYK", "I;16"])
def test_a_rotated_uncompressed_tiff_is_not_scrambled(resize, mode):
    flags = "--size 16x24 --mode nearest"
    result, _ = resize(noise(mode), "in.tif", "out.tif", flags, tiffinfo={0x0112: 6})
    assert np.array_equal(result, np.rot90(noise(mode), -1))


def test_a_malformed_exif_tag_does_not_stop_the_rotation(resize):
    orientation = struct.pack("<HHII", 0x0112, 3, 1, 6)
    resolution_as_text = struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0\x08\0\0\0\x02\0" + orientation + resolution_as_text + bytes(4)
    assert resize(noise("RGB"), "in.jpg", flags="--size 8x", exif=exif)[0].size == (8, 12)


@pytest.mark.parametrize("out", ["out.png", "out.jpg", "out.tif", "out.webp"])
def test_a_valid_profile_is_kept(resize, out):
    assert resize(noise("RGB"), out=out, icc_profile=SRGB)[0].info["icc_profile"] == SRGB


@pytest.mark.parametrize(
    ("mode", "profile"), [("RGB", b"damaged"), ("L", SRGB)], ids=["bad", "RGB"]
)
def test_a_profile_that_does_not_fit_is_left_out(resize, mode, profile):
    result, notes = resize(noise(mode), out="in.png", icc_profile=profile)
    assert not result.info.get("icc_profile")
    assert "ICC" in notes


def grey_press_profile():
    """A CMYK profile under which every mix of inks prints as the grey L* = 50."""
    ramp = bytes(range(256))
    table = b"mft1" + bytes(4) + bytes([4, 3, 2, 0]) + (np.eye(3) * 65536).astype(">i4").tobytes()
    table += ramp * 4 + bytes([128] * 3 * 2**4) + ramp * 3
    header = struct.pack(">I4xI12s12x4s88x", 144 + len(table), 0x02100000, b"prtrCMYKLab ", b"acsp")
    return header + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table


def test_cmyk_becomes_rgb_through_its_profile(resize):
    cyan = Image.new("CMYK", (24, 16), (255, 0, 0, 0))
    plain, notes = resize(cyan, "in.tif")
    assert plain.getcolors() == [(96, (0, 255, 255))]
    assert "CMYK is converted to RGB" in notes
    managed, _ = resize(cyan, "in.tif", icc_profile=grey_press_profile())
    assert np.ptp(np.asarray(managed)) <= 2
    assert not managed.info.get("icc_profile")


def test_transparency_is_laid_on_white_for_jpeg(resize):
    result, notes = resize(half_hidden("RGBA"), out="out.jpg")
    assert np.asarray(result)[:, -2:].min() > 250
    assert "white" in notes


@pytest.mark.parametrize("ending", FORMATS)
@pytest.mark.parametrize("mode", ["I;16", "LA", "CMYK"])
def test_every_format_gets_the_same_grey(resize, mode, ending):
    grey = {"I;16": 100 * 257, "LA": (100, 255), "CMYK": (155, 155, 155, 0)}[mode]
    result, _ = resize(Image.new(mode, (24, 16), grey), "in.tif", f"out{ending}")
    levels = np.asarray(result) / 257 if "I" in result.mode else np.asarray(result.convert("L"))
    assert np.abs(levels - 100.0).max() <= 2


def test_float_samples_go_to_tiff_alone(resize, cli):
    result, _ = resize(Image.new("F", (24, 16), -0.25), "in.tif", "out.tif")
    assert np.allclose(result, -0.25)
    assert ".tif" in cli("resize in.tif out.png --size 4x4").refusal()


def test_the_loss_of_16_bit_colour_is_noted(cli):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = chunk(b"IHDR" + struct.pack(">IIB4B", 1, 1, 16, 2, 0, 0, 0))
    pixel = chunk(b"IDAT" + zlib.compress(b"\0" + b"\x80\x01" * 3))
    Path("in.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + pixel + chunk(b"IEND"))
    done = cli("resize in.png out.png --size 2x2")
    assert done.status == 0 and "bits past 8" in done.err
    assert load("out.png").getcolors() == [(4, (128, 128, 128))]


def encoded(file_format, **options):
    data = io.BytesIO()
    noise("RGB", (64, 64)).save(data, file_format, **options)
    return data.getvalue()


def first_half(data):
    return data[: len(data) // 2]


LZW = encoded("TIFF", compression="tiff_lzw")


UNREADABLE = {
    "empty": b"",
    "overwritten": LZW[:100] + b"\xff" * 900 + LZW[1000:],
    "text": b"not a picture",
    "enormous": b"P5 100000 100000 255\n",
    **{
        f"half a {name}": first_half(encoded(name))
        for name in ("PNG", "JPEG", "TIFF", "WEBP", "GIF")
    },
}


@pytest.mark.parametrize("kind", [*UNREADABLE, "missing", "folder"])
def test_an_unreadable_file_gets_one_line_and_spares_out(cli, kind):
    if kind == "folder":
        Path("in.png").mkdir()
    elif kind != "missing":
        Path("in.png").write_bytes(UNREADABLE[kind])
    Path("out.png").write_bytes(b"precious")
    assert "cannot read in.png" in cli("resize in.png out.png --size 8x8").refusal()
    assert Path("out.png").read_bytes() == b"precious"


@pytest.mark.parametrize(
    ("rest", "words"),
    [
        *(
            (f"out.png --size={size}", "WIDTHxHEIGHT")
            for size in ["8", "8,8", "x", "0x8", "-8x8", "1.5x2"]
        ),
        ("out.png", "--size"),
        ("out.png --size 8x8 --mode cubic", "bicubic"),
        ("out.png --size 8x8 --mode nearest --antialias", "antialias"),
        ("out.png --size 999999x999999", "smaller size"),
        ("out.jpg --size 70000x1", "65,500"),
        ("out.txt --size 8x8", ".png .jpg"),
        ("nowhere/out.png --size 8x8", "folder does not exist"),
    ],
)
def test_bad_flags_get_one_line(cli, rest, words):
    noise("RGB").save("in.png")
    assert words in cli(f"resize in.png {rest}").refusal()
    assert os.listdir() == ["in.png"]


@pytest.fixture
def full_disk(monkeypatch):
    """Inside the block no file grows past `nbytes`: a write falls short, and the next fails."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    @contextmanager
    def limited(nbytes):
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    return limited


@pytest.mark.parametrize("ending", FORMATS)
@pytest.mark.parametrize("out", ["in", "out"])
def test_a_disk_that_is_one_byte_short_spares_out(cli, full_disk, ending, out):
    source, out = Path(f"in{ending}"), Path(f"{out}{ending}")
    noise("L" if ending == ".pgm" else "RGB").save(source)
    assert cli(f"resize {source} whole{ending} --size 40x").status == 0
    out.write_bytes(original := source.read_bytes())
    files = sorted(os.listdir())
    with full_disk(Path(f"whole{ending}").stat().st_size - 1):
        done = cli(f"resize {source} {out} --size 40x")
    assert f"cannot write {out}: File too large" in done.refusal()
    assert (out.read_bytes(), sorted(os.listdir())) == (original, files)


def test_a_full_disk_spares_a_plot(cli, full_disk):
    command = "bench --shape 1,1,8,8 --size 4 --plot plot.jpg"
    assert cli(command).status == 0
    whole = Path("plot.jpg").read_bytes()
    with full_disk(len(whole) - 1):
        done = cli(command)
    assert "cannot write plot.jpg" in done.refusal()
    assert Path("plot.jpg").read_bytes() == whole


def test_resizing_in_place_keeps_links_and_permissions(cli):
    noise("RGB").save("real.png")
    Path("real.png").chmod(0o640)
    Path("link.png").symlink_to("real.png")
    assert cli("resize link.png link.png --size 6x4").status == 0
    assert Path("link.png").is_symlink()
    assert load("real.png").size == (6, 4)
    assert Path("real.png").stat().st_mode & 0o777 == 0o640


def test_what_is_not_a_regular_file_is_not_replaced(cli):
    noise("RGB").save("in.png")
    os.mkfifo("pipe.png")
    assert "not a regular file" in cli("resize in.png pipe.png --size 8x8").refusal()
    assert Path("pipe.png").is_fifo()


def test_file_names_are_printed_as_plain_text(cli):
    noise("L").save("[bold] :smile: é.png")
    assert "[bold] :smile: é.png" in cli("resize --size 4x4", "[bold] :smile: é.png", "o.PNG").out
    assert (
        r"two\nlines\x1b.png" in cli("resize --size 4x4", "two\nlines\x1b.png", "o.png").refusal()
    )
