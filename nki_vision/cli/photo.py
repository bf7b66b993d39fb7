"""Photographs on disk: read them upright in a plain mode, and fit them to a file format."""

import io
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from nki_vision.cli.output import reason, replacing


class Format(NamedTuple):
    """A file format: Pillow's name for it, and what it stores without changing it."""

    name: str
    modes: tuple[str, ...]
    holds_profile: bool
    options: dict[str, Any]
    longest_side: int = 2**31 - 1


_JPEG = Format("JPEG", ("L", "RGB", "CMYK"), True, {"quality": 95}, 65_500)
_TIFF = Format("TIFF", ("L", "LA", "RGB", "RGBA", "CMYK", "I;16", "I", "F"), True, {})
FORMATS = {
    ".png": Format("PNG", ("L", "LA", "RGB", "RGBA", "I;16"), True, {}),
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
    ".tif": _TIFF,
    ".tiff": _TIFF,
    ".webp": Format("WEBP", ("RGB", "RGBA"), True, {"quality": 95}, 16_383),
    ".bmp": Format("BMP", ("L", "RGB"), False, {}),
    ".gif": Format("GIF", ("L", "RGB", "RGBA"), False, {}, 65_535),
    ".pgm": Format("PPM", ("L", "I;16"), False, {}),
    ".ppm": Format("PPM", ("RGB",), False, {}),
}

# The modes that we resize, each with the ICC colour space that can describe it.
_SPACES = {
    **dict.fromkeys(("L", "LA", "I;16", "I", "F"), "GRAY"),
    **dict.fromkeys(("RGB", "RGBA"), "RGB"),
    "CMYK": "CMYK",
}


@dataclass
class Photo:
    """Pixels in one of the modes of `_SPACES`, their ICC profile, and what they lost on the way."""

    image: Image.Image
    profile: bytes | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def has_alpha(self) -> bool:
        return self.image.mode in ("LA", "RGBA")


def read(path: Path) -> Photo:
    try:
        # Given a name, Pillow maps an uncompressed TIFF into memory, and scrambles a rotated one.
        with _quiet(), path.open("rb") as file:
            stored = Image.open(file)
            notes = _losses(stored)
            stored.load()
            _turn_upright(stored)
            image, profile = _plain(stored), stored.info.get("icc_profile")
    except UnidentifiedImageError as error:
        raise click.ClickException(
            f"cannot read {path}: it is damaged, or not an image that Pillow knows; "
            "save it as PNG, JPEG or TIFF."
        ) from error
    except Exception as error:  # Pillow's decoders raise many types for a damaged file.
        advice = "check the path" if getattr(error, "errno", None) else "try another copy of it"
        raise click.ClickException(f"cannot read {path}: {reason(error)}; {advice}.") from error
    if profile and _space_of(profile) != _SPACES[image.mode]:
        notes.append("the ICC profile is damaged or does not fit the pixels, and is left out")
        profile = None
    image.info = {}  # Encoders would copy a stale orientation or transparent colour from it.
    return Photo(image, profile, notes)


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


def _losses(stored: Any) -> list[str]:
    """What Pillow will leave behind when it decodes `stored`."""
    notes = []
    if getattr(stored, "is_animated", False):
        notes.append("only the first frame is resized")
    deep = stored.mode.startswith("I")
    layouts = " ".join(str(tile[3]) for tile in stored.tile)  # Such as "RGB;16B" or ("RGB", 65535).
    if not deep and re.search(r";16[BLN]|65535", layouts):
        notes.append("Pillow reads 16-bit colour at 8 bits, so the result has 8 bits a channel")
    if deep and stored.has_transparency_data:
        notes.append("the transparent grey level of a 16-bit image is left out")
    return notes


def _plain(image: Image.Image) -> Image.Image:
    """`image` in a mode whose samples can be averaged."""
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        return Image.fromarray(np.asarray(image).astype(np.uint16))
    if image.mode in ("I", "F", "CMYK"):
        return image
    base = "L" if image.mode in ("1", "L", "LA") else "RGB"
    return image.convert(base + "A" if image.has_transparency_data else base)


def _space_of(profile: bytes) -> str | None:
    try:
        return ImageCms.ImageCmsProfile(io.BytesIO(profile)).profile.xcolor_space.strip()
    except (OSError, TypeError, ValueError):
        return None


def fit(photo: Photo, target: Format) -> None:
    """Convert `photo` to the nearest mode that `target` stores, and note each loss."""
    mode = photo.image.mode
    if mode in ("I", "F") and mode not in target.modes:
        raise click.ClickException(
            f"{target.name} cannot hold this image's 32-bit samples; write a .tif file instead."
        )
    if mode == "I;16" and mode not in target.modes:
        photo.image = Image.fromarray(np.rint(np.asarray(photo.image) / 257).astype(np.uint8))
        photo.notes.append(f"{target.name} holds 8 bits here, so the 16-bit levels are scaled down")
    if photo.has_alpha and "RGBA" not in target.modes:
        paper = Image.new(mode[:-1], photo.image.size, "white")
        paper.paste(photo.image, mask=photo.image.getchannel("A"))
        photo.image = paper
        photo.notes.append(f"{target.name} has no transparency, so the image is laid on white")
    if photo.image.mode not in target.modes:
        _change_space(photo, target)
    if photo.profile and not target.holds_profile:
        photo.profile = None
        photo.notes.append(f"{target.name} is written without the ICC profile")


def _change_space(photo: Photo, target: Format) -> None:
    image = photo.image
    mode = "RGBA" if photo.has_alpha else "RGB" if "RGB" in target.modes else "L"
    photo.notes.append(f"{image.mode} is converted to {mode} for {target.name}")
    photo.image = image.convert(mode)
    if photo.profile and mode == "RGB":
        srgb = ImageCms.createProfile("sRGB")
        try:
            transform = ImageCms.buildTransform(io.BytesIO(photo.profile), srgb, image.mode, mode)
            photo.image = transform.apply(image)
        except ImageCms.PyCMSError:
            photo.notes.append("the ICC profile cannot convert colours, and is left out")
    photo.profile = None


def write(photo: Photo, path: Path, target: Format) -> None:
    with replacing(path) as draft:
        photo.image.save(draft, target.name, icc_profile=photo.profile, **target.options)
