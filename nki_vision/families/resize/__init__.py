"""`interpolate` and the average pools: a weighted sum along each axis."""

from typing import TYPE_CHECKING

from nki_vision import emulator

if TYPE_CHECKING:
    from nki_vision.families.resize.kernels import records
else:
    records = emulator.load(f"{__name__}.kernels.records")

__all__ = ["records"]
