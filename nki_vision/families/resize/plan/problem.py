"""One pass over a tensor, as the methods see it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from nki_vision.families.resize.plan.taps.cuts import Axis
from nki_vision.families.resize.plan.taps.table import Taps
from nki_vision.hardware import MAX_FREE_STRIDE, Chip

Dtype = np.dtype[Any]

_JOB_SHARE = 0.36  # of SBUF, which must hold a job, the next one's input and the tables
_TABLE_SHARE = 0.25  # of SBUF; with more, small jobs would no longer overlap


@dataclass(frozen=True, eq=False)
class Problem:
    """Apply `tables` to the spatial axes of `[items, planes, *spatial, inner]`.

    Multiplying by zero taps spreads NaN, so it may mix planes but never items, and it is ruled out
    altogether unless `may_mix`. A problem that `averages` may add before it divides. `static` says
    whether the launch has static DMA descriptors. `operand_dtype` is that of a matmul's inputs, and
    of what lies between two axes unless the result is wider.
    """

    items: int
    planes: int
    tables: tuple[Taps, ...]
    inner: int
    src_dtype: Dtype
    dst_dtype: Dtype
    operand_dtype: Dtype
    may_mix: bool
    averages: bool
    chip: Chip
    cores: int
    static: bool = True

    @property
    def outer(self) -> int:
        return self.items * self.planes

    @cached_property
    def src_size(self) -> int:
        return self.outer * prod(taps.in_len for taps in self.tables) * self.inner

    @cached_property
    def dst_size(self) -> int:
        return self.outer * prod(taps.out_len for taps in self.tables) * self.inner

    @cached_property
    def job_bytes(self) -> int:
        """The room in each partition for the tiles of one job."""
        return int(self.chip.sbuf_bytes * _JOB_SHARE)

    @cached_property
    def table_bytes(self) -> int:
        """The room in each partition for the tables that are on chip together."""
        return int(self.chip.sbuf_bytes * _TABLE_SHARE)

    def overflow(self, nbytes: float, longest_tile: float = 0) -> float:
        """How many times too large a job is; at most 1 if it fits."""
        return max(nbytes / self.job_bytes, longest_tile / MAX_FREE_STRIDE)

    def axes(self, leading: Sequence[int]) -> list[Axis]:
        """Every axis, with the outer ones merged or split into the lengths `leading`."""
        return Axis.packed([*leading, *self.tables, self.inner])
