"""One page or frame of an image file, and how it is resized."""

from dataclasses import dataclass, replace

import numpy as np

import nki_vision as nv

COPYING_MODES = ("nearest", "nearest-exact")
FILTER_MODES = ("bilinear", "bicubic", "lanczos")
# TIFF's number for each kind of colour. "W" is a grey in which 0 is white, and "P" a palette.
PHOTOMETRIC = {"W": 0, "L": 1, "RGB": 2, "P": 3, "CMYK": 5}


@dataclass(frozen=True)
class Page:
    """Upright `pixels` of `[H, W, C]`: a channel for each letter of `colours`, then any alpha.

    `palette` is RGBA. A TIFF's pages are no frames of an animation, and have no `duration_ms`.
    """

    pixels: np.ndarray
    colours: str
    profile: bytes | None = None
    dpi: tuple[float, float] | None = None
    palette: np.ndarray | None = None
    duration_ms: float | None = None
    loop: int | None = None
    png_colour_chunks: tuple[tuple[bytes, bytes], ...] = ()

    @property
    def has_alpha(self) -> bool:
        return self.pixels.shape[2] > len(self.colours)

    @property
    def mode(self) -> str:
        """Pillow's name for it, at 8 bits."""
        return f"{self.colours}A" if self.has_alpha else self.colours

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[0]

    def without_palette(self) -> "Page":
        if self.palette is None:
            return self
        entries = self.palette[:, :3] if self.palette[:, 3].min() == 255 else self.palette
        return replace(self, pixels=entries[self.pixels[..., 0]], colours="RGB", palette=None)


def resized(
    page: Page, size: tuple[int, int], mode: str, antialias: bool, notes: list[str]
) -> Page:
    def run(values: np.ndarray) -> np.ndarray:
        return nv.interpolate(
            values[None], size[::-1], mode=mode, antialias=antialias, data_format="channels_last"
        )[0]

    if mode in COPYING_MODES:  # As bytes, so that labels of any width stay exact.
        copied = run(np.ascontiguousarray(page.pixels).view(np.uint8))
        return replace(page, pixels=copied.view(page.pixels.dtype))
    page = page.without_palette()
    if page.pixels.dtype == np.uint8 and mode != "area" and not page.has_alpha:
        return replace(page, pixels=run(page.pixels))
    with np.errstate(over="ignore"):
        values, dtype = page.pixels.astype(np.float32), page.pixels.dtype
    if not np.array_equal(values, page.pixels, equal_nan=True):
        notes.append(f"the kernel computes in float32, which rounds these samples of {dtype}")
    if not page.has_alpha:
        return replace(page, pixels=_rounded(run(values), dtype))
    # Colours weigh by their opacity, so that what hides under transparent pixels cannot bleed out.
    values[..., :-1] *= values[..., -1:] / _opaque(dtype)
    return replace(page, pixels=divided_by_alpha(run(values), dtype))


def divided_by_alpha(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    colour, alpha = values[..., :-1].astype(np.float32), values[..., -1:]
    visible = _rounded(alpha, dtype) > 0
    colour = np.divide(colour * _opaque(dtype), alpha, out=np.zeros_like(colour), where=visible)
    return _rounded(np.dstack([colour, alpha]), dtype)


def _opaque(dtype: np.dtype) -> float:
    return 1.0 if dtype.kind == "f" else float(np.iinfo(dtype).max)


def _rounded(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "f":
        return values.astype(dtype)
    limits = np.iinfo(dtype)
    top = np.nextafter(limits.max + 1.0, 0)  # float64 would round the largest of 64 bits upwards
    return np.floor((values.astype(np.float64) + 0.5).clip(limits.min, top)).astype(dtype)
