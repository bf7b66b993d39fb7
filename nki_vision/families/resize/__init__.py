"""`interpolate` and the average pools: a weighted sum along each axis."""

from typing import TYPE_CHECKING

from nki_vision import emulator

if TYPE_CHECKING:
    from nki_vision.families.resize.kernels import records
    from nki_vision.families.resize.kernels.periodic import records as periodic_records
else:
    records = emulator.load(f"{__name__}.kernels.records")
    periodic_records = emulator.load(f"{__name__}.kernels.periodic.records")

__all__ = ["periodic_records", "records"]
