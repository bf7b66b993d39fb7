"""A photograph in memory, and how it is fitted to a file format with a note for each loss."""

import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from nki_vision.cli.output import replacing


class Format(NamedTuple):
    """A file format: Pillow's name for it, and what it stores. With a `quality` it is lossy."""

    name: str
    modes: tuple[str, ...]
    holds_profile: bool = False
    holds_dpi: bool = False
    quality: int | None = None
    longest_side: int = 2**31 - 1


_JPEG = Format("JPEG", ("L", "RGB", "CMYK"), True, True, quality=95, longest_side=65_500)
_TIFF = Format("TIFF", ("L", "LA", "RGB", "RGBA", "CMYK", "I;16", "I", "F"), True, True)
FORMATS = {
    ".png": Format("PNG", ("L", "LA", "RGB", "RGBA", "I;16"), True, True),
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
    ".tif": _TIFF,
    ".tiff": _TIFF,
    ".webp": Format("WEBP", ("RGB", "RGBA"), holds_profile=True, quality=95, longest_side=16_383),
    ".bmp": Format("BMP", ("L", "RGB"), holds_dpi=True),
    ".gif": Format("GIF", ("L", "RGB", "RGBA"), longest_side=65_535),
    ".pgm": Format("PPM", ("L", "I;16")),
    ".ppm": Format("PPM", ("RGB",)),
}
GIF_COLOURS = 256


@dataclass
class Photo:
    """Pixels that can be averaged, what gives them their meaning, and what they lost on the way.

    `colour_chunks` holds a PNG's gamma and primaries, as stored. `white_is_zero` is for float
    samples, which have no largest value to be subtracted from.
    """

    image: Image.Image
    profile: bytes | None = None
    dpi: tuple[float, float] | None = None
    colour_chunks: dict[bytes, bytes] = field(default_factory=dict)
    white_is_zero: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def has_alpha(self) -> bool:
        return self.image.mode in ("LA", "RGBA")


def fit(photo: Photo, target: Format) -> None:
    """Convert `photo` to the nearest mode that `target` stores, and note each loss."""
    mode = photo.image.mode
    if mode in ("I", "F") and mode not in target.modes:
        raise click.ClickException(
            f"{target.name} cannot hold this image's signed or 32-bit samples; write a .tif file."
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
    if photo.colour_chunks and target.name != "PNG":
        photo.colour_chunks = {}
        photo.notes.append(f"{target.name} is written without the PNG's gamma and colour space")
    if photo.dpi and not target.holds_dpi:
        photo.dpi = None
        photo.notes.append(f"{target.name} is written without the resolution (DPI)")


def _change_space(photo: Photo, target: Format) -> None:
    image = photo.image
    mode = "RGBA" if photo.has_alpha else "RGB" if "RGB" in target.modes else "L"
    photo.notes.append(f"{image.mode} is converted to {mode} for {target.name}")
    photo.image = image.convert(mode)
    profile, photo.profile = photo.profile, None
    if profile:
        try:
            srgb = ImageCms.createProfile("sRGB")
            colours = image.convert("L") if image.mode == "LA" else image
            transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, colours.mode, "RGB")
            photo.image = transform.apply(colours).convert(mode)
        except ImageCms.PyCMSError:
            photo.notes.append("the ICC profile cannot convert colours, and is left out")
        else:
            photo.notes.append("the colours go through the ICC profile to sRGB, which replaces it")
        if mode == "RGBA":
            photo.image.putalpha(image.getchannel("A"))


def write(photo: Photo, path: Path, target: Format) -> None:
    """Save a photo that has been fitted to `target`."""
    image = _with_palette(photo) if target.name == "GIF" else photo.image
    with replacing(path) as draft:
        image.save(draft, target.name, **_encoder_options(photo, target))


def _encoder_options(photo: Photo, target: Format) -> dict[str, Any]:
    """Each of Pillow's encoders takes those that it knows."""
    options: dict[str, Any] = {"icc_profile": photo.profile, "pnginfo": PngImagePlugin.PngInfo()}
    for name, content in photo.colour_chunks.items():
        options["pnginfo"].add(name, content)
    if photo.dpi or target.name == "BMP":  # which would otherwise claim 96
        options["dpi"] = photo.dpi or (0, 0)
    if photo.white_is_zero:
        options["tiffinfo"] = {ExifTags.Base.PhotometricInterpretation: 0}
    if target.quality:
        options["quality"] = target.quality
    return options


def _with_palette(photo: Photo) -> Image.Image:
    """The image as a GIF holds it. Resizing makes new colours and opacities, so this comes last."""
    if photo.image.mode == "L":
        return photo.image
    pixels = np.array(photo.image.convert("RGBA"))
    colours, alpha = pixels[..., :3], pixels[..., 3]
    if ((alpha > 0) & (alpha < 255)).any():
        photo.notes.append(
            "GIF has no partial transparency, so a pixel under half opaque is made transparent "
            "and any other opaque"
        )
    hidden = alpha < 128
    colours[hidden] = colours[np.unravel_index(alpha.argmax(), alpha.shape)]  # to take no entry
    entries = GIF_COLOURS - int(hidden.any())
    indexed = Image.fromarray(colours).quantize(entries)
    if not np.array_equal(np.asarray(indexed.convert("RGB")), colours):
        photo.notes.append(f"GIF holds {GIF_COLOURS} colours, so the image is reduced to them")
    if hidden.any():
        palette = indexed.getpalette() or []
        indexed.info["transparency"] = spare = len(palette) // 3
        indexed.putpalette([*palette, 0, 0, 0])
        indexed.paste(spare, mask=Image.fromarray(hidden))
    return indexed
