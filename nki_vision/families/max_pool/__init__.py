"""Max-pool and its gradient."""

from typing import TYPE_CHECKING

from nki_vision import emulator

if TYPE_CHECKING:
    from nki_vision.families.max_pool.kernels import records
else:
    records = emulator.load(f"{__name__}.kernels.records")

__all__ = ["records"]
