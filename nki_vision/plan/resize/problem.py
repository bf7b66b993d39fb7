"""One pass over a tensor, as the strategies see it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from nki_vision.hardware import FLOAT32, MAX_FREE_STRIDE, Chip
from nki_vision.plan.resize.taps.cuts import Axis
from nki_vision.plan.resize.taps.table import Taps

# A third of SBUF for a job lets one load, one compute and one store at once.
_JOB_SHARE = 0.3
_TABLE_SHARE = 0.25
_LONGEST_DMA_RUN_BYTES = 1 << 16


@dataclass(frozen=True, eq=False)
class Problem:
    """Apply `tables` to the spatial axes of `[items, planes, *spatial, inner]`.

    A matmul multiplies values by zero taps, so it may mix planes but never items, and it is ruled
    out altogether unless `may_mix`.
    """

    items: int
    planes: int
    tables: tuple[Taps, ...]
    inner: int
    src_dtype: np.dtype[Any]
    dst_dtype: np.dtype[Any]
    may_mix: bool
    chip: Chip
    cores: int

    @property
    def outer(self) -> int:
        return self.items * self.planes

    @property
    def src_size(self) -> int:
        return self.outer * prod(taps.in_len for taps in self.tables) * self.inner

    @property
    def dst_size(self) -> int:
        return self.outer * prod(taps.out_len for taps in self.tables) * self.inner

    @property
    def job_bytes(self) -> int:
        """The room in each partition for the tiles of one job."""
        return min(int(self.chip.sbuf_bytes * _JOB_SHARE), _LONGEST_DMA_RUN_BYTES)

    @property
    def table_bytes(self) -> int:
        """The room in each partition for the tables that are on chip together."""
        return int(self.chip.sbuf_bytes * _TABLE_SHARE)

    def overflow(self, nbytes: float, longest_tile: float) -> float:
        """How many times too large a job is; at most 1 if it fits."""
        return max(nbytes / self.job_bytes, longest_tile / MAX_FREE_STRIDE)

    @cached_property
    def narrow_dtype(self) -> np.dtype[Any]:
        """The dtype in which data that is only copied stays on chip."""
        return self.src_dtype if self.src_dtype == self.dst_dtype else FLOAT32

    def axes(self, leading: Sequence[int]) -> list[Axis]:
        """Every axis, with the outer ones merged or split into the lengths `leading`."""
        src_stride = dst_stride = 1
        axes = []
        sources: list[Taps | int] = [*leading, *self.tables, self.inner]
        for each in reversed(sources):
            axes.append(Axis(each, src_stride, dst_stride))
            src_stride *= axes[-1].in_len
            dst_stride *= axes[-1].out_len
        return axes[::-1]
