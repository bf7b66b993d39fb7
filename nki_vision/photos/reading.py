"""Read the pages of an image file upright, with samples that mean what they should."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL import Image, PngImagePlugin, TiffImagePlugin
from PIL.ExifTags import Base as Tag

from nki_vision.photos.page import PHOTOMETRIC, Page, divided_by_alpha

_QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that exchange width and height
_LEVELS = {number: colours for colours, number in PHOTOMETRIC.items() if colours != "P"}
_MAX_PIXELS = 178_956_970  # as in Pillow's guard against files that exhaust memory
_MAX_DPI = 65_535  # what JPEG holds


def read(file: BinaryIO, unread: list[str]) -> list[Page]:
    """Every page or frame. What else of the picture the file holds is added to `unread`."""
    indices = []
    if file.read(4) in TiffImagePlugin.PREFIXES:
        with tifffile.TiffFile(file, offset=0) as tiff:
            stored = [page.aspage() for page in tiff.pages]
            stored = [page for page in stored if not page.is_reduced] or [tiff.pages.first]
            if any(series.is_truncated for series in tiff.series):
                unread.append("the planes of its stack that are not listed as pages")
            if not all(map(_suits_pillow, stored)):
                return [plane for page in stored for plane in _tiff_planes(page, unread)]
            indices = [page.treeindex[-1] for page in stored]
    image = Image.open(file)
    if image.format in ("GIF", "PNG", "WEBP", "AVIF"):
        indices = list(range(getattr(image, "n_frames", 1)))
    if indices:
        pages = [_pillow_page(image, unread) for _ in map(image.seek, indices)]
        chunks = tuple(_colour_chunks(file)) if image.format == "PNG" else ()
        return [replace(page, png_colour_chunks=chunks) for page in pages]
    if getattr(image, "is_animated", False):
        unread.append("the images after the first")
    return [_pillow_page(image, unread)]


def _colour_chunks(png: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    """Its gamma and colour space, without which the same levels look different."""
    png.seek(8)  # past the signature
    stream = PngImagePlugin.ChunkStream(png)
    for name, start, length in iter(stream.read, None):
        if name == b"IDAT":
            return
        if name in (b"gAMA", b"cHRM", b"sRGB", b"cICP"):
            yield name, png.read(length)
        png.seek(start + length + 4)  # past the checksum


def _suits_pillow(page: tifffile.TiffPage) -> bool:
    """Pillow knows more colour spaces, but misreads deep, signed, planar and extra samples."""
    is_plain = page.dtype in ("u1", "?") and page.planarconfig == page.imagedepth == 1
    is_rgba = page.photometric == PHOTOMETRIC["RGB"] and page.extrasamples == (2,)
    return page.photometric not in _LEVELS or (is_plain and (is_rgba or not page.extrasamples))


def _pillow_page(image: Any, unread: list[str]) -> Page:
    stored_as = image.tile[0].args if image.tile else None
    # Where a TIFF or a JPEG's own header states no DPI, Pillow makes one up.
    in_header = image.format not in ("TIFF", "JPEG", "MPO") or image.info.get("jfif_unit")
    dpi = _dpi(image.getexif(), image.info.get("dpi") if in_header else None)
    image.load()  # which turns a TIFF upright, and drops its orientation
    colours, palette, info = "L", None, image.info
    if image.mode.startswith(("I", "F")):
        is_16_bit = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
        pixels = np.asarray(image, np.uint16 if is_16_bit else None)
        if image.has_transparency_data:
            unread.append("the transparent level")
    elif image.mode == "P":
        colours, pixels = "P", np.asarray(image)
        entries = image.crop((0, 0, max(len(image.getpalette()) // 3, int(pixels.max()) + 1), 1))
        entries.putdata(range(entries.width))
        palette = np.asarray(entries.convert("RGBA"))[0]
    else:
        is_deep_ppm = image.format == "PPM" and type(stored_as) is tuple and stored_as[1] > 255
        if is_deep_ppm or stored_as in ("LA;16B", "RGB;16B", "RGBA;16B"):
            unread.append("the bits past 8 of each channel")
            if info.pop("transparency", None):  # At 8 bits it would match other colours.
                unread.append("the transparent colour")
        if stored_as in ("L;2", "L;4") and "transparency" in info:
            info["transparency"] *= 85 if stored_as == "L;2" else 17  # as Pillow did to the pixels
        if image.mode == "LAB":
            unread.append("the Lab colours beyond sRGB")
        colours = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
        pixels = np.asarray(
            image.convert(f"{colours}A" if image.has_transparency_data else colours)
        )
    pixels = _upright(np.atleast_3d(pixels), image.getexif().get(Tag.Orientation))
    profile = info.get("icc_profile")
    duration_ms = None if image.format == "TIFF" else info.get("duration", 0)
    return Page(pixels, colours, profile, dpi, palette, duration_ms, info.get("loop"))


def _tiff_planes(page: tifffile.TiffPage, unread: list[str]) -> Iterator[Page]:
    colours = _LEVELS.get(page.photometric)
    if colours is None or page.dtype is None or page.dtype.kind not in "buif":
        kind = getattr(page.photometric, "name", page.photometric)
        raise ValueError(f"its {kind} samples of {page.dtype} are not grey, RGB or CMYK levels")
    if (count := page.size // page.samplesperpixel) > _MAX_PIXELS:
        raise MemoryError(f"a page of {count} pixels exceeds the limit of {_MAX_PIXELS} pixels")
    tags = {tag.code: tag.value for tag in page.tags.values()}
    samples = page.asarray(squeeze=False)  # [separate channels, depth, H, W, packed channels]
    samples = np.concatenate(list(samples), axis=-1)
    alphas = [len(colours) + at for at, kind in enumerate(page.extrasamples) if kind][:1]
    if samples.shape[-1] > len(colours) + len(alphas):
        unread.append("the channels that are neither colour nor alpha")
    samples = samples[..., [*range(len(colours)), *alphas]]
    if samples.dtype.kind in "bu" and page.bitspersample != 8 * samples.itemsize:
        full_range = (2 ** (8 * samples.itemsize) - 1) / (2.0 ** np.array(page.bitspersample) - 1)
        samples = np.rint(samples * full_range).astype(f"u{samples.itemsize}")
    if colours == "W" and samples.dtype.kind == "u":  # Other samples have no largest value.
        colours, samples[..., 0] = "L", ~samples[..., 0]
    profile = tags.get(Tag.InterColorProfile)
    for pixels in samples:
        if tifffile.EXTRASAMPLE.ASSOCALPHA in page.extrasamples:
            pixels = divided_by_alpha(pixels, pixels.dtype)
        yield Page(_upright(pixels, tags.get(Tag.Orientation)), colours, profile, _dpi(tags))


def _upright(pixels: np.ndarray, orientation: Any) -> np.ndarray:
    turned = pixels.swapaxes(0, 1) if orientation in _QUARTER_TURNS else pixels
    down, across = (-1 if orientation in flips else 1 for flips in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return turned[::down, ::across]


def _dpi(tags: Mapping[int, Any], stated: Any = None) -> tuple[float, float] | None:
    """Of the upright image: as the header `stated` it, or else by the TIFF or EXIF tags."""
    try:
        per_inch = 1 if stated else {2: 1, 3: 2.54}[tags.get(Tag.ResolutionUnit, 2)]
        rates = stated or (tags[Tag.XResolution], tags.get(Tag.YResolution, tags[Tag.XResolution]))
        x, y = (per_inch * float(Fraction(*r) if type(r) is tuple else r) for r in rates)
    except (KeyError, TypeError, ValueError, ZeroDivisionError):  # an absent or malformed tag
        return None
    if not (1 <= x <= _MAX_DPI and 1 <= y <= _MAX_DPI):
        return None
    return (y, x) if tags.get(Tag.Orientation) in _QUARTER_TURNS else (x, y)
