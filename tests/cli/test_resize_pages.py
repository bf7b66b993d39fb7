"""`nki-vision resize` on pages, frames, palettes and the many layouts of a TIFF."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image, ImageSequence

COLOURS = [(255, 0, 0), (0, 255, 0), (0, 0, 255)]
CLASSES = np.uint8([[0, 7, 255, 3], [3, 3, 9, 0]])
# Classes 7 and 9 have one colour, and most entries are unused.
PALETTE = [level for index in range(256) for level in (index // 10 * 10, 255 - index // 10, 5)]


@pytest.fixture
def double(cli):
    """Resize to twice the width of 4 by nearest, and return the notes."""

    def through(source, out):
        done = cli(f"resize {source} {out} --size 8x --mode nearest")
        assert done.status == 0, done.err
        return done.err

    return through


def doubled(pixels):
    return np.asarray(pixels).repeat(2, 0).repeat(2, 1)


def frames_of(path):
    with Image.open(path) as image:
        return [frame.copy() for frame in ImageSequence.Iterator(image)]


def save_frames(path, **options):
    first, *others = (Image.new("RGB", (4, 2), colour) for colour in COLOURS)
    first.save(path, save_all=True, append_images=others, **options)


def mask(classes=CLASSES, palette=PALETTE):
    image = Image.fromarray(classes)
    image.putpalette(palette)
    return image


@pytest.mark.parametrize(
    ("source", "out"),
    [("a.gif", "a.gif"), ("a.png", "a.png"), ("a.webp", "a.webp"), ("a.gif", "b.png")],
)
def test_an_animation_keeps_its_frames_and_their_timing(double, source, out):
    save_frames(source, duration=[30, 100, 250], loop=2, lossless=True)
    assert double(source, out) == ""
    frames = frames_of(out)
    for frame, colour in zip(frames, COLOURS, strict=True):
        assert np.abs(np.asarray(frame.convert("RGB")) - np.full((4, 8, 3), colour)).max() <= 3
    assert [frame.info["duration"] for frame in frames] == [30, 100, 250]
    assert frames[0].info["loop"] == 2


@pytest.mark.parametrize("ending", [".gif", ".png"])
def test_a_moving_shape_leaves_no_trail(double, ending):
    pixels = np.zeros((3, 2, 4, 4), np.uint8)
    for at in range(3):
        pixels[at, :, at] = 255
    first, *others = map(Image.fromarray, pixels)
    first.save("in.png", append_images=others, duration=50)
    double("in.png", f"out{ending}")
    double(f"out{ending}", f"out{ending}")
    for frame, wanted in zip(frames_of(f"out{ending}"), pixels, strict=True):
        assert_array_equal(np.asarray(frame.convert("RGBA"))[..., 3], doubled(wanted[..., 3]))


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_each_page_keeps_its_proportions_and_thumbnails_go(double, dtype):
    pages = [CLASSES.astype(dtype), np.arange(48, dtype="u1").reshape(4, 4, 3)]
    with tifffile.TiffWriter("in.tif") as tiff:
        tiff.write(pages[0])
        tiff.write(pages[0][:1, :2], subfiletype=1)
        tiff.write(pages[1], photometric="rgb")
    assert double("in.tif", "in.tif") == ""
    with tifffile.TiffFile("in.tif") as tiff:
        for page, wanted in zip(tiff.pages, pages, strict=True):
            assert_array_equal(page.asarray(), doubled(wanted), strict=True)


def test_a_format_of_one_page_gets_the_first_and_a_note(double):
    save_frames("in.tif")
    assert "all but the first of 3" in double("in.tif", "out.bmp")
    assert frames_of("out.bmp")[0].getcolors() == [(32, COLOURS[0])]


@pytest.mark.parametrize(
    ("name", "save", "words"),
    [
        ("in.jpg", lambda name: save_frames(name, format="MPO"), "images after the first"),
        ("in.bmp", lambda name: save_frames(name, format="TIFF"), "first of 3"),
        ("in.ppm", lambda name: Path(name).write_bytes(b"P6 1 1 1023\n" + bytes(6)), "bits past 8"),
        (
            "in.tif",
            lambda name: tifffile.imwrite(name, np.ones((2, 4, 4), "u1"), extrasamples=[0]),
            "neither colour nor alpha",
        ),
        (
            "in.tif",
            lambda name: tifffile.imwrite(name, np.ones((5, 2, 6)), truncate=True),
            "planes",
        ),
    ],
)
def test_no_part_of_a_file_is_lost_in_place(cli, name, save, words):
    save(name)
    original = Path(name).read_bytes()
    Path(f"link-{name}").symlink_to(name)
    assert words in cli(f"resize {name} link-{name} --size 8x").refusal()
    assert Path(name).read_bytes() == original


@pytest.mark.parametrize("source", [".png", ".tif", ".gif", ".bmp"])
@pytest.mark.parametrize("ending", [".png", ".tif", ".gif", ".bmp"])
def test_nearest_keeps_a_masks_indices_and_palette(double, source, ending):
    mask().save(f"in{source}", optimize=False, dpi=(0, 0) if source == ".bmp" else (72, 72))
    assert "palette" not in double(f"in{source}", f"out{ending}")
    (result,) = frames_of(f"out{ending}")
    assert (result.mode, result.getpalette()) == ("P", PALETTE)
    assert_array_equal(result, doubled(CLASSES))


@pytest.mark.parametrize("name", ["masks.png", "masks.tif"])
def test_a_stack_of_masks_keeps_its_indices(double, name):
    stack = [CLASSES, CLASSES[::-1].copy()]
    first, second = (mask(classes, list(range(256)) * 3) for classes in stack)
    first.save(name, append_images=[second], optimize=False)
    double(name, name)
    double(name, "out.tif")
    assert_array_equal(tifffile.imread("out.tif", key=[0, 1]), list(map(doubled, stack)))


@pytest.mark.parametrize(
    ("transparency", "out", "mode"),
    [(3, "o.gif", "P"), (b"\x00\xff\xff\x80", "o.png", "P"), (3, "o.tif", "RGBA")],
)
def test_a_palette_keeps_its_transparency(double, transparency, out, mode):
    mask().save("in.png", transparency=transparency)
    assert ("indices become colours" in double("in.png", out)) == (mode != "P")
    (source,), (result,) = frames_of("in.png"), frames_of(out)
    assert result.mode == mode
    assert_array_equal(result.convert("RGBA"), doubled(source.convert("RGBA")))


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "f2", "f4", "f8"])
@pytest.mark.parametrize(
    ("channels", "layout"),
    [
        (1, {"byteorder": ">", "compression": "zlib"}),
        (2, {"planarconfig": "separate", "extrasamples": [2], "compression": "zlib"}),
        (3, {"planarconfig": "separate"}),
        (4, {"byteorder": ">", "planarconfig": "separate", "tile": (16, 16), "bigtiff": True}),
    ],
)
def test_a_tiffs_samples_come_through_exactly(double, dtype, channels, layout):
    bits = np.random.default_rng(0).bytes(8 * channels * np.dtype(dtype).itemsize)
    planes = np.frombuffer(bits, dtype).reshape(channels, 2, 4)
    photometric = "minisblack" if channels < 3 else "rgb"
    tifffile.imwrite("in.tif", planes.squeeze(), photometric=photometric, **layout)
    assert double("in.tif", "out.tif") == ""
    wanted = doubled(planes.transpose(1, 2, 0)).squeeze()
    assert_array_equal(tifffile.imread("out.tif"), wanted, strict=True)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_is_turned_as_pillow_turns_it_with_its_dpi(cli, dtype, orientation):
    tags = {"extratags": [(274, "H", 1, orientation)], "resolution": (300, 150)}
    tifffile.imwrite("in.tif", CLASSES.astype(dtype), **tags)
    with Path("in.tif").open("rb") as file:
        wanted = np.asarray(Image.open(file))
    assert (
        cli(f"resize in.tif out.tif --size x{4 if orientation > 4 else 2} --mode nearest").status
        == 0
    )
    (result,) = frames_of("out.tif")
    assert_array_equal(result, wanted)
    assert result.info["dpi"] == ((150, 300) if orientation > 4 else (300, 150))


@pytest.mark.parametrize(("alpha", "stored"), [("unassalpha", 40_000), ("assocalpha", 8_000)])
def test_deep_colour_is_weighted_by_its_alpha(cli, alpha, stored):
    pixels = np.uint16([[[stored] * 3 + [13_107], [0] * 4]])
    tifffile.imwrite("in.tif", pixels, photometric="rgb", extrasamples=[alpha])
    assert cli("resize in.tif out.tif --size 1x1 --mode area").status == 0
    assert tifffile.imread("out.tif").tolist() == [[[40_000] * 3 + [6554]]]


@pytest.mark.parametrize(("level", "noted"), [(3 * 2**30, False), (2**24 + 1, True)])
def test_a_filter_says_when_float32_rounds_the_samples(cli, level, noted):
    tifffile.imwrite("in.tif", np.full((2, 4), level, "u4"))
    assert ("float32" in cli("resize in.tif out.tif --size 2x1 --mode area").err) == noted
    assert tifffile.imread("out.tif").tolist() == [[np.float32(level)] * 2]
