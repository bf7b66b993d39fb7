"""`nki-vision resize`: a photograph through the resize kernel."""

import re
from pathlib import Path

import click
import numpy as np
from PIL import Image

import nki_vision as nv
from nki_vision import runtime
from nki_vision.cli import photo as photos
from nki_vision.cli.output import FILE, check_writable, say
from nki_vision.cli.photo_reading import read

COPYING_MODES = ("nearest", "nearest-exact")
FILTER_MODES = ("bilinear", "bicubic", "lanczos")
Size = tuple[int | None, int | None]


def parse_size(text: str) -> Size:
    """`WIDTHxHEIGHT` as `(width, height)`. A side that is left out is None."""
    match = re.fullmatch(r"\s*([0-9]{1,10})?\s*[xX×]\s*([0-9]{1,10})?\s*", text)
    width, height = (side and int(side) for side in match.groups()) if match else (None, None)
    if 0 in (width, height) or not (width or height):
        raise click.BadParameter(
            f"{text!r} is not WIDTHxHEIGHT in pixels; write 640x480, or 640x or x480 to keep the "
            "proportions."
        )
    return width or None, height or None


def complete(size: Size, original: tuple[int, int]) -> tuple[int, int]:
    """Fill in the missing side of `size` from the proportions of `original`."""
    scale = next(side / old for side, old in zip(size, original) if side)
    width, height = (side or max(1, round(old * scale)) for side, old in zip(size, original))
    return width, height


def resample(photo: photos.Photo, size: tuple[int, int], mode: str, antialias: bool) -> Image.Image:
    pixels = np.atleast_3d(np.asarray(photo.image))

    def run(values: np.ndarray) -> np.ndarray:
        return nv.interpolate(
            values[None], size[::-1], mode=mode, antialias=antialias, data_format="channels_last"
        )[0]

    if photo.has_alpha and mode not in COPYING_MODES:
        result = _divide_by_alpha(run(_multiply_by_alpha(pixels)))
    elif pixels.dtype == np.uint8 and mode != "area":
        result = run(pixels)
    else:
        result = run(pixels.astype(np.float32))
    return Image.frombytes(photo.image.mode, size, _quantise(result, pixels.dtype).tobytes())


def _multiply_by_alpha(pixels: np.ndarray) -> np.ndarray:
    """Weigh colours by opacity, so that what hides under transparent pixels cannot bleed out."""
    values = pixels.astype(np.float32)
    values[..., :-1] *= values[..., -1:] / 255
    return values


def _divide_by_alpha(values: np.ndarray) -> np.ndarray:
    colour, alpha = values[..., :-1], values[..., -1:]
    visible = alpha >= 0.5
    colour = np.divide(colour * 255, alpha, out=np.zeros_like(colour), where=visible)
    return np.concatenate([colour, alpha], axis=-1)


def _quantise(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if values.dtype == dtype:
        return values
    limits = np.iinfo(dtype)
    return np.floor(values.astype(np.float64) + 0.5).clip(limits.min, limits.max).astype(dtype)


@click.command()
@click.argument("source", metavar="IN", type=FILE)
@click.argument("destination", metavar="OUT", type=FILE)
@click.option(
    "--size",
    required=True,
    type=parse_size,
    metavar="WIDTHxHEIGHT",
    help="Of the upright image, such as 640x480. 640x and x480 keep the proportions.",
)
@click.option(
    "--mode",
    type=click.Choice([*COPYING_MODES, *FILTER_MODES, "area"]),
    default="bicubic",
    show_default=True,
)
@click.option(
    "--antialias/--no-antialias",
    default=None,
    help="Widen the filter when reducing. On for bilinear, bicubic and lanczos.",
)
def resize(source: Path, destination: Path, size: Size, mode: str, antialias: bool | None) -> None:
    """Resize a photograph. OUT's ending chooses the format."""
    check_writable(destination, photos.FORMATS)
    target = photos.FORMATS[destination.suffix.lower()]
    photo = read(source)
    photos.fit(photo, target)
    before = photo.image.size
    after = complete(size, before)
    if max(after) > target.longest_side:
        raise click.ClickException(
            f"cannot write {destination}: a side of {max(after):,} pixels is over {target.name}'s "
            f"limit of {target.longest_side:,}; use a smaller size, or another format."
        )
    antialias = mode in FILTER_MODES if antialias is None else antialias
    photo.image = resample(photo, after, mode, antialias)
    photos.write(photo, destination, target)
    for note in photo.notes:
        say(f"note: {note}.", err=True)
    lossy = f", lossy at quality {target.quality}" if target.quality else ""
    say(
        f"{source} ({before[0]}x{before[1]}) -> {destination} ({after[0]}x{after[1]}, "
        f"{photo.image.mode}{lossy}), {mode} on the {runtime.current_backend()}"
    )
