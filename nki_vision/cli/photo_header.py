"""What an image file holds besides its pixels: the part that we keep, and a note for the rest.

Each format has a list of the parts that are kept or only describe the encoding. Any other part is
named in a note, so one that we have never heard of is not lost silently.
"""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from PIL import ExifTags, TiffTags

Tag = ExifTags.Base

_PNG_COLOUR = (b"gAMA", b"cHRM", b"sRGB", b"cICP")
_PNG_KNOWN = (b"IHDR", b"PLTE", b"IDAT", b"IEND", b"tRNS", b"iCCP", b"pHYs", b"eXIf", *_PNG_COLOUR)
_PNG_FRAMES = (b"acTL", b"fcTL", b"fdAT")
_PNG_NAMES = dict.fromkeys((b"tEXt", b"zTXt", b"iTXt"), "text")
_JPEG_KNOWN = (b"JFIF", b"Exif", b"ICC_PROFILE", b"Adobe\0", b"MPF")
_JPEG_NAMES = {"APP1": "XMP", "APP13": "IPTC", "COM": "comment"}
_TIFF_KNOWN = {
    *("NewSubfileType", "SubfileType", "ImageWidth", "ImageLength", "BitsPerSample", "Compression"),
    *("PhotometricInterpretation", "FillOrder", "SamplesPerPixel", "PlanarConfiguration"),
    *("StripOffsets", "RowsPerStrip", "StripByteCounts", "Predictor", "ColorMap", "ExtraSamples"),
    *("TileWidth", "TileLength", "TileOffsets", "TileByteCounts", "SampleFormat", "JPEGTables"),
    *("T4Options", "T6Options", "YCbCrSubSampling", "YCbCrPositioning", "ReferenceBlackWhite"),
    *("Orientation", "XResolution", "YResolution", "ResolutionUnit", "ICCProfile"),
}
_RESOLUTION = {Tag.XResolution, Tag.YResolution, Tag.ResolutionUnit}
_QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that exchange width and height
_MAX_DPI = 65_535  # what JPEG holds


@dataclass
class Header:
    """`bits` is the depth of a sample as stored, and `dpi` is for the upright image."""

    bits: int = 8
    signed: bool = False
    white_is_zero: bool = False
    dpi: tuple[float, float] | None = None
    colour_chunks: dict[bytes, bytes] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read(stored: Any, file: BinaryIO) -> Header:
    """The header of `stored`, which Pillow has opened from `file` and not yet decoded."""
    header = Header()
    if getattr(stored, "is_animated", False):
        header.notes.append("only the first frame is resized")
    if stored.format in _READERS:
        position = file.tell()
        file.seek(0)
        _READERS[stored.format](stored, file, header)
        file.seek(position)
    else:
        header.notes.append(
            f"of this {stored.format} file only the main image is read, with at most 8 bits a "
            "colour and no metadata"
        )
    if header.bits > 8 and not stored.mode.startswith(("I", "F")):
        header.notes.append(
            f"Pillow reads {header.bits}-bit colour at 8 bits, so the result has 8 bits a channel"
        )
    header.dpi = _dpi(stored, header)
    kept_tags = {Tag.Orientation, *(_RESOLUTION if header.dpi else ())}
    if stored.format != "TIFF" and set(stored.getexif()) - kept_tags:
        header.left_out.append("EXIF")
    if header.left_out:
        header.notes.append(f"metadata is left out: {', '.join(dict.fromkeys(header.left_out))}")
    return header


def _dpi(stored: Any, header: Header) -> tuple[float, float] | None:
    info, tags = stored.info, stored.getexif()
    # Where a file states none, Pillow makes one up: 1 for a TIFF, and 72 for a JPEG with EXIF.
    from_tags = stored.format in ("TIFF", "JPEG", "MPO") and info.get("jfif_unit") not in (1, 2)
    if "dpi" in info and any(info["dpi"]) and (Tag.XResolution in tags or not from_tags):
        x, y = map(float, info["dpi"])
        if from_tags and stored.format != "TIFF" and tags.get(Tag.YResolution):
            y = _scaled(x, tags[Tag.XResolution], tags[Tag.YResolution])  # Pillow repeats x
        if 1 <= x <= _MAX_DPI and 1 <= y <= _MAX_DPI:
            return (y, x) if tags.get(Tag.Orientation) in _QUARTER_TURNS else (x, y)
        header.left_out.append(f"a resolution of {x:g} x {y:g} DPI")
    elif any(len(set(info.get(key, ()))) > 1 for key in ("aspect", "resolution", "jfif_density")):
        header.left_out.append("the pixels' aspect ratio")
    return None


def _scaled(dpi: float, across: Any, down: Any) -> float:
    try:
        return dpi * float(down) / float(across)
    except (TypeError, ValueError, ZeroDivisionError):  # a malformed tag
        return dpi


def _png(stored: Any, file: BinaryIO, header: Header) -> None:
    for name, length in _png_chunks(file):
        if name == b"IHDR":
            header.bits = file.read(length)[8]
        elif name in _PNG_COLOUR:
            header.colour_chunks[name] = file.read(length)
        elif name not in _PNG_KNOWN + _PNG_FRAMES:
            header.left_out.append(_PNG_NAMES.get(name, name.decode("latin-1")))


def _png_chunks(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """The name and length of each chunk, with `file` at its content. Pillow skips many."""
    position, name = 8, b""
    while name != b"IEND" and file.seek(position) and len(start := file.read(8)) == 8:
        length, name = struct.unpack(">I4s", start)
        yield name, length
        position += 12 + length


def _jpeg(stored: Any, file: BinaryIO, header: Header) -> None:
    for marker, content in stored.applist:
        if marker == "COM" or not content.startswith(_JPEG_KNOWN):
            header.left_out.append(_JPEG_NAMES.get(marker, marker))


def _tiff(stored: Any, file: BinaryIO, header: Header) -> None:
    tags = stored.tag_v2
    header.bits = max(tags.get(Tag.BitsPerSample, (1,)))
    header.signed = 2 in tags.get(Tag.SampleFormat, ())
    header.white_is_zero = tags.get(Tag.PhotometricInterpretation) == 0
    if any(level % 256 not in (0, level >> 8) for level in tags.get(Tag.ColorMap, ())):
        header.bits = 16
    if tags.get(Tag.SamplesPerPixel, 1) > len(stored.getbands()):
        header.notes.append("channels that are neither colour nor alpha are left out")
    names = (
        TiffTags.TAGS_V2[tag].name if tag in TiffTags.TAGS_V2 else f"tag {tag}" for tag in tags
    )
    header.left_out += [name for name in names if name not in _TIFF_KNOWN]


def _webp(stored: Any, file: BinaryIO, header: Header) -> None:
    if stored.info.get("xmp"):
        header.left_out.append("XMP")


def _gif(stored: Any, file: BinaryIO, header: Header) -> None:
    if "comment" in stored.info:
        header.left_out.append("comment")
    if "extension" in stored.info and "loop" not in stored.info:
        header.left_out.append("an application's block")
    if file.read(13)[12] not in (0, 49):  # unstated, or square
        header.left_out.append("the pixels' aspect ratio")


def _bmp(stored: Any, file: BinaryIO, header: Header) -> None:
    if file.read(74)[70:] in (b"DEBM", b"KNIL"):  # embedded or linked; Pillow reads neither
        header.left_out.append("the ICC profile")


def _netpbm(stored: Any, file: BinaryIO, header: Header) -> None:
    ((_, _, offset, _),) = stored.tile
    text, comments = re.subn(rb"#[^\r\n]*", b"", file.read(offset))
    if comments:
        header.left_out.append("comment")
    if stored.info.get("scale", 1) != 1:
        header.left_out.append("the samples' scale")
    if stored.mode not in ("1", "F"):
        header.bits = int(text.split()[3]).bit_length()


_READERS = {
    "PNG": _png,
    "JPEG": _jpeg,
    "MPO": _jpeg,
    "TIFF": _tiff,
    "WEBP": _webp,
    "GIF": _gif,
    "BMP": _bmp,
    "PPM": _netpbm,
}
