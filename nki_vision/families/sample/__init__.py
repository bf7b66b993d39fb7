"""Operators that read an image at points which are data."""

from typing import TYPE_CHECKING

from nki_vision import emulator

if TYPE_CHECKING:
    from nki_vision.families.sample.kernels import records, tiles
else:
    records = emulator.load(f"{__name__}.kernels.records")
    tiles = emulator.load(f"{__name__}.kernels.tiles")

__all__ = ["records", "tiles"]
