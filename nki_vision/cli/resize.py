"""`nki-vision resize`: an image file through the resize kernel."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
from PIL import Image, UnidentifiedImageError

from nki_vision import runtime
from nki_vision.cli.output import FILE, check_writable, reason, replacing, say
from nki_vision.photos import reading, writing
from nki_vision.photos.page import COPYING_MODES, FILTER_MODES, Page, resized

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


def read(path: Path, unread: list[str]) -> list[Page]:
    try:
        # Given a name, Pillow maps an uncompressed TIFF into memory, and scrambles a rotated one.
        with _quiet(), path.open("rb") as file:
            return reading.read(file, unread)
    except UnidentifiedImageError:
        problem = "it is damaged, or not an image that Pillow knows; save it as PNG, JPEG or TIFF"
    except (Image.DecompressionBombError, MemoryError) as error:
        problem = f"{reason(error)}; crop it, or resize it in parts"
    except Exception as error:  # The decoders raise many types for a damaged file.
        advice = "check the path" if getattr(error, "errno", None) else "try another copy of it"
        problem = f"{reason(error)}; {advice}"
    raise click.ClickException(f"cannot read {path}: {problem}.")


@contextmanager
def _quiet() -> Iterator[None]:
    """Keep the decoders' warnings, which libtiff prints from C, off standard error."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            os.dup2(nowhere.fileno(), 2)
            yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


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
    "--mode", type=click.Choice([*COPYING_MODES, *FILTER_MODES, "area"]), default="bicubic"
)
@click.option(
    "--antialias/--no-antialias",
    default=None,
    help="Widen the filter when reducing. On for bilinear, bicubic and lanczos.",
)
def resize(source: Path, destination: Path, size: Size, mode: str, antialias: bool | None) -> None:
    """Resize an image. OUT's ending chooses the format.

    The image is turned upright. Its pages or frames, alpha, ICC profile, PNG gamma and DPI are kept
    where the format holds them, and under the nearest modes its palette. All other metadata is
    left out.
    """
    check_writable(destination, writing.FORMATS)
    target = writing.FORMATS[destination.suffix.lower()]
    left_out: list[str] = []
    pages = read(source, left_out)
    if len(pages) > 1 and not target.has_all(pages):
        left_out.append(f"all but the first of {len(pages)} pages or frames")
        del pages[1:]
    if left_out and destination.exists() and destination.samefile(source):
        raise click.ClickException(
            f"resizing {source} in place would lose {left_out[0]}; write to another file."
        )
    before = pages[0].size
    sizes = [complete(size, page.size) for page in pages]
    for page, sides in zip(pages, sizes):
        writing.check(page, sides, target)
    antialias = mode in FILTER_MODES if antialias is None else antialias
    notes = [f"left out: {thing}" for thing in left_out]
    pages = [resized(page, sides, mode, antialias, notes) for page, sides in zip(pages, sizes)]
    with replacing(destination) as draft:
        draft.write_bytes(writing.encode(pages, target, notes))
    for note in dict.fromkeys(notes):
        say(f"note: {note}.", err=True)
    count = f", {len(pages)} pages or frames" if len(pages) > 1 else ""
    lossy = f", lossy at quality {target.quality}" if target.quality else ""
    say(
        f"{source} ({before[0]}x{before[1]}) -> {destination} ({sizes[0][0]}x{sizes[0][1]}"
        f"{count}{lossy}), {mode} on the {runtime.current_backend()}"
    )
