"""What the commands share: plain lines for the terminal, and files that are replaced whole."""

import io
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

FIGURE_ENDINGS = (".png", ".svg", ".pdf", ".jpg")
FILE = click.Path(path_type=Path, readable=False)  # The commands say what is wrong with one.


def say(text: str, *, err: bool = False) -> None:
    """Print one line. Control characters, which a file name may hold, are spelled out."""
    click.echo("".join(c if c.isprintable() else ascii(c)[1:-1] for c in text), err=err)


def reason(error: Exception) -> str:
    """Why a library failed, without the errno and file name that an OSError repeats."""
    return (getattr(error, "strerror", None) or str(error) or type(error).__name__).rstrip(".")


def check_writable(path: Path, endings: Collection[str] = ()) -> None:
    """Refuse a destination before any work is spent on it. Without `endings`, any will do."""
    real = Path(os.path.realpath(path))
    if endings and path.suffix.lower() not in endings:
        problem = f"its ending chooses the format; use one of {' '.join(endings)}"
    elif not real.parent.is_dir():
        problem = "its folder does not exist; make the folder first"
    elif real.exists() and not real.is_file():
        problem = "it is not a regular file; give a file name"
    elif not os.access(real if real.exists() else real.parent, os.W_OK):
        problem = "it is read-only; choose another place"
    else:
        return
    raise click.ClickException(f"cannot write {path}: {problem}.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft to write, which takes the place of `path` only if all goes well."""
    real = Path(os.path.realpath(path))
    try:
        with TemporaryDirectory(dir=real.parent, prefix=".nki-vision-") as folder:
            draft = Path(folder, "draft")
            yield draft
            with draft.open("rb") as written:
                os.fsync(written.fileno())
            if real.exists():
                shutil.copymode(real, draft)
            draft.replace(real)
    except (OSError, ValueError) as error:
        raise click.ClickException(f"cannot write {path}: {reason(error)}.") from error


def save_figure(figure: Any, path: Path) -> None:
    picture = io.BytesIO()  # Given a real file, Pillow does not notice a write that falls short.
    figure.savefig(picture, format=path.suffix[1:], dpi=110, bbox_inches="tight")
    with replacing(path) as draft:
        draft.write_bytes(picture.getvalue())
