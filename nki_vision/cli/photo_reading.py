"""Read a photograph upright, in a mode whose samples can be averaged and mean what they should."""

import io
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import click
import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from nki_vision.cli import photo_header
from nki_vision.cli.output import reason
from nki_vision.cli.photo import Photo

# The modes that we resize, each with the ICC colour space that can describe it.
_SPACES = {
    **dict.fromkeys(("L", "LA", "I;16", "I", "F"), "GRAY"),
    **dict.fromkeys(("RGB", "RGBA"), "RGB"),
    "CMYK": "CMYK",
}
_WHITE_16 = 2**16 - 1


def read(path: Path) -> Photo:
    try:
        # Given a name, Pillow maps an uncompressed TIFF into memory, and scrambles a rotated one.
        with _quiet(), path.open("rb") as file:
            return _decoded(file)
    except Exception as error:  # Pillow's decoders raise many types for a damaged file.
        raise click.ClickException(f"cannot read {path}: {_problem(error)}.") from error


def _problem(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "it is damaged, or not an image that Pillow knows; save it as PNG, JPEG or TIFF"
    if isinstance(error, Image.DecompressionBombError):
        pixels, limit = map(int, re.findall(r"\d+", str(error))[:2])
        return (
            f"it has {pixels:,} pixels, and the limit is {limit:,} ({limit / 1e6:.0f} megapixels); "
            "crop it, or resize it in parts"
        )
    if isinstance(error, MemoryError):
        return "its pixels do not fit in this machine's memory; crop it, or resize it in parts"
    advice = "check the path" if getattr(error, "errno", None) else "try another copy of it"
    return f"{reason(error)}; {advice}"


def _decoded(file: BinaryIO) -> Photo:
    stored = Image.open(file)
    header = photo_header.read(stored, file)
    stored.load()
    _turn_upright(stored)
    profile = stored.info.get("icc_profile")
    photo = Photo(stored, profile, header.dpi, header.colour_chunks, notes=header.notes)
    if stored.mode.startswith(("I", "F")) or header.signed:
        photo.image = _deep_grey(stored, header, photo.notes)
        photo.white_is_zero = header.white_is_zero and stored.mode == "F"
    elif stored.mode != "CMYK":
        photo.image = _eight_bit(stored, header, photo.notes)
    if profile and _space_of(profile) != _SPACES[photo.image.mode]:
        photo.notes.append("the ICC profile is damaged or does not fit the pixels, and is left out")
        photo.profile = None
    photo.image.info = {}  # Encoders would copy a stale orientation or transparent colour from it.
    return photo


@contextmanager
def _quiet() -> Iterator[None]:
    """Keep Pillow's warnings and libtiff's, which it prints from C, off standard error."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            os.dup2(nowhere.fileno(), 2)
            yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def _turn_upright(image: Image.Image) -> None:
    # Pillow encodes the other tags again as it turns the image, and fails on a malformed one.
    exif = image.getexif()
    for tag in set(exif) - {ExifTags.Base.Orientation}:
        del exif[tag]
    ImageOps.exif_transpose(image, in_place=True)


def _deep_grey(stored: Any, header: photo_header.Header, notes: list[str]) -> Image.Image:
    """Pillow hands these samples over as they are stored, whatever the file says that they mean."""
    samples = np.asarray(stored)
    if stored.has_transparency_data:
        notes.append("the transparent grey level of a 16-bit image is left out")
    if stored.mode == "L":
        return Image.fromarray(samples.view(np.int8).astype(np.int32))
    if stored.mode.startswith("I;16") or (stored.mode == "I" and stored.format in ("PNG", "PPM")):
        if stored.format == "TIFF" and header.bits < 16:
            samples = np.rint(samples * (_WHITE_16 / (2**header.bits - 1)))
        levels = samples.astype(np.uint16)
        return Image.fromarray(_WHITE_16 - levels if header.white_is_zero else levels)
    if stored.format == "TIFF" and stored.mode == "I" and not header.signed and samples.min() < 0:
        notes.append("unsigned samples past 2**31 cannot be written, so the result is float32")
        return Image.fromarray(samples.view(np.uint32).astype(np.float32))
    if stored.mode == "I" and (samples.astype(np.float32) != samples).any():
        notes.append("the kernel computes in float32, which rounds samples past 2**24")
    return stored


def _eight_bit(stored: Any, header: photo_header.Header, notes: list[str]) -> Image.Image:
    if stored.mode == "La":  # premultiplied
        return stored.convert("LA")
    if stored.mode == "LAB":
        notes.append("Lab is converted to sRGB, which has fewer colours")
    if header.bits > 8 and stored.info.pop("transparency", None) is not None:
        notes.append("the transparent colour of a 16-bit image is left out")
    if stored.mode == "L" and stored.format == "PNG" and stored.has_transparency_data:
        # Pillow stretches the pixels of a 2-bit or 4-bit image to 8 bits, but not this level.
        top = 2**header.bits - 1
        stored.info["transparency"] = (stored.info["transparency"] & top) * 255 // top
    base = "L" if stored.mode in ("1", "L", "LA") else "RGB"
    return stored.convert(base + "A" if stored.has_transparency_data else base)


def _space_of(profile: bytes) -> str | None:
    try:
        return ImageCms.ImageCmsProfile(io.BytesIO(profile)).profile.xcolor_space.strip()
    except (OSError, TypeError, ValueError):
        return None
