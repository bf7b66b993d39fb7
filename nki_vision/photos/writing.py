"""Fit pages to a file format, with a note for each loss, and encode them."""

import io
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import tifffile
from PIL import Image, ImageCms, PngImagePlugin

from nki_vision.photos.page import PHOTOMETRIC, Page


class FileFormat(NamedTuple):
    """Pillow's name for it, and the modes and other things that it `holds`."""

    name: str
    holds: str
    quality: int | None = None  # if it is lossy
    longest_side: int = 2**31 - 1

    def has(self, thing: str) -> bool:
        return thing in self.holds.split()

    def has_all(self, pages: list[Page]) -> bool:
        return self.has("pages") or (self.has("frames") and pages[-1].duration_ms is not None)


FORMATS = {
    ".png": FileFormat("PNG", "L LA RGB RGBA P I;16 profile dpi frames"),
    ".jpg": (_JPEG := FileFormat("JPEG", "L RGB CMYK profile dpi", 95, 65_500)),
    ".jpeg": _JPEG,
    ".tif": (_TIFF := FileFormat("TIFF", "P profile dpi pages")),  # and any other mode
    ".tiff": _TIFF,
    ".webp": FileFormat("WEBP", "RGB RGBA profile frames", 95, 16_383),
    ".bmp": FileFormat("BMP", "L RGB P dpi"),
    ".gif": FileFormat("GIF", "L RGB RGBA P frames", None, 65_535),
    ".pgm": FileFormat("PPM", "L I;16"),
    ".ppm": FileFormat("PPM", "RGB"),
}


def check(page: Page, size: tuple[int, int], target: FileFormat) -> None:
    """Refuse what `target` cannot hold in any form."""
    if target is not _TIFF and page.pixels.dtype not in ("u1", "u2"):
        raise ValueError(f"{target.name} cannot hold {page.pixels.dtype}; write a .tif file")
    if max(size) > target.longest_side:
        raise ValueError(
            f"a side of {max(size):,} pixels is over {target.name}'s limit of "
            f"{target.longest_side:,}; use a smaller size, or another format"
        )


def encode(pages: list[Page], target: FileFormat, notes: list[str]) -> bytes:
    """In memory: given a real file, Pillow does not notice a write that falls short."""
    pages = [_palette_fitted(_profile_checked(page, notes), target, notes) for page in pages]
    if pages[0].png_colour_chunks and target.name != "PNG":
        notes.append(f"{target.name} is written without the PNG's gamma and colour space")
    file = io.BytesIO()
    if target is _TIFF:
        with tifffile.TiffWriter(file) as tiff:
            for page in pages:
                _write_tiff_page(tiff, page)
        return file.getvalue()
    first, *others = (_as_image(page, target, notes) for page in pages)
    # Each of Pillow's encoders takes the options that it knows.
    options: dict[str, Any] = {"icc_profile": first.info.get("icc_profile"), "optimize": False}
    options["pnginfo"] = PngImagePlugin.PngInfo()
    for name, content in pages[0].png_colour_chunks:
        options["pnginfo"].add(name, content)
    if pages[0].dpi or target.name == "BMP":  # which would otherwise claim 96
        options["dpi"] = pages[0].dpi or (0, 0)
    if target.quality:
        options["quality"] = target.quality
    if others:
        is_gif, loop = target.name == "GIF", pages[0].loop
        options |= {"append_images": others, "duration": [page.duration_ms for page in pages]}
        options |= (
            {"disposal": 2, "loop": loop} if is_gif else {"loop": 1 if loop is None else loop}
        )
    first.save(file, target.name, **options)
    return file.getvalue()


def _profile_checked(page: Page, notes: list[str]) -> Page:
    if not page.profile:
        return page
    space = {"L": "GRAY", "W": "GRAY", "P": "RGB"}.get(page.colours, page.colours)
    with suppress(OSError, TypeError, ValueError):
        if ImageCms.ImageCmsProfile(io.BytesIO(page.profile)).profile.xcolor_space.strip() == space:
            return page
    notes.append("the ICC profile is damaged or does not fit the pixels, and is left out")
    return replace(page, profile=None)


def _palette_fitted(page: Page, target: FileFormat, notes: list[str]) -> Page:
    if page.palette is None:
        return page
    clear = page.palette[page.palette[:, 3] < 255, 3].tolist()
    holds_alpha = not clear or target.name == "PNG" or (target.name, clear) == ("GIF", [0])
    if target.has("P") and holds_alpha:
        return page
    notes.append(f"{target.name} cannot hold this palette, so its indices become colours")
    return page.without_palette()


def _write_tiff_page(tiff: tifffile.TiffWriter, page: Page) -> None:
    colormap = None
    if page.palette is not None:
        colormap = np.zeros((3, 256), np.uint16)
        colormap[:, : len(page.palette)] = page.palette[:, :3].T * np.uint16(257)
    tiff.write(
        page.pixels if len(page.mode) > 1 else page.pixels[..., 0],
        photometric=PHOTOMETRIC[page.colours],
        planarconfig="contig" if len(page.mode) > 1 else None,
        extrasamples=["unassalpha"] if page.has_alpha else None,
        colormap=colormap,
        iccprofile=page.profile,
        resolution=page.dpi,
        metadata=None,
    )


def _as_image(page: Page, target: FileFormat, notes: list[str]) -> Image.Image:
    """In the nearest mode that `target` holds."""
    mode, name = page.mode, target.name
    if page.pixels.dtype == np.uint16 and mode == "L" and target.has("I;16"):
        mode = "I;16"
    elif page.pixels.dtype == np.uint16:
        page = replace(page, pixels=np.rint(page.pixels / 257).astype(np.uint8))
        notes.append(f"{name} holds 8 bits here, so the 16-bit levels are scaled down")
    if page.has_alpha and not (target.has("RGBA") and page.colours != "CMYK"):
        colours, alpha = page.pixels[..., :-1], page.pixels[..., -1:] / np.float32(255)
        paper = 0 if page.colours == "CMYK" else 255
        page = replace(page, pixels=np.rint(colours * alpha + paper * (1 - alpha)).astype(np.uint8))
        mode = page.colours
        notes.append(f"{name} has no transparency here, so the image is laid on white")
    image = Image.frombytes(mode, page.size, page.pixels.tobytes())
    if page.palette is not None:
        image.putpalette(page.palette[:, :3].tobytes())
        alphas = page.palette[:, 3]
        if alphas.min() < 255:
            image.info["transparency"] = int(alphas.argmin()) if name == "GIF" else alphas.tobytes()
    if not target.has(mode):
        image = _converted(image, page.profile, target, notes)
    elif page.profile and target.has("profile"):
        image.info["icc_profile"] = page.profile
    elif page.profile:
        notes.append(f"{name} is written without the ICC profile")
    if page.dpi and not target.has("dpi"):
        notes.append(f"{name} is written without the resolution (DPI)")
    return _for_gif(image, notes) if name == "GIF" and image.mode not in ("L", "P") else image


def _converted(
    image: Image.Image, profile: bytes | None, target: FileFormat, notes: list[str]
) -> Image.Image:
    mode = "RGBA" if image.mode == "LA" else "RGB" if target.has("RGB") else "L"
    notes.append(f"{image.mode} is converted to {mode} for {target.name}")
    colours = image.convert("L") if image.mode == "LA" else image
    if profile:
        try:
            srgb = ImageCms.createProfile("sRGB")
            transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, colours.mode, "RGB")
            colours = transform.apply(colours)
            notes.append("the colours go through the ICC profile to sRGB, which replaces it")
        except ImageCms.PyCMSError:
            notes.append("the ICC profile cannot convert colours, and is left out")
    result = colours.convert(mode)
    if mode == "RGBA":
        result.putalpha(image.getchannel("A"))
    result.info = {}
    return result


def _for_gif(image: Image.Image, notes: list[str]) -> Image.Image:
    pixels = np.array(image.convert("RGBA"))
    colours, alpha = pixels[..., :3], pixels[..., 3]
    if ((alpha > 0) & (alpha < 255)).any():
        notes.append("GIF has no partial transparency, so each pixel is made clear or opaque")
    hidden = alpha < 128
    colours[hidden] = colours[np.unravel_index(alpha.argmax(), alpha.shape)]  # to take no entry
    indexed = Image.fromarray(colours).quantize(255 if hidden.any() else 256)
    if not np.array_equal(np.asarray(indexed.convert("RGB")), colours):
        notes.append("GIF holds 256 colours, so the image is reduced to them")
    if hidden.any():
        palette = indexed.getpalette() or []
        indexed.info["transparency"] = spare = len(palette) // 3
        indexed.putpalette([*palette, 0, 0, 0])
        indexed.paste(spare, mask=Image.fromarray(hidden))
    return indexed
