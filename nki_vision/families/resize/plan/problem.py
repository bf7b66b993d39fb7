"""A call, and one pass over its tensor as the methods see it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil, log2, prod
from typing import Any, NamedTuple

import numpy as np

from nki_vision.families.resize.plan.modes import Rule
from nki_vision.families.resize.plan.taps.cuts import TapAxis
from nki_vision.families.resize.plan.taps.table import Taps
from nki_vision.hardware import FLOAT16, FLOAT32, MAX_FREE_STRIDE, Chip
from nki_vision.planning.plan import View

Dtype = np.dtype[Any]

_JOB_SHARE = 0.36  # of SBUF, which must hold a job, the next one's input and the tables
_TABLE_SHARE = 0.25  # of SBUF; with more, small jobs would no longer overlap


def power_of_two_from(gain: float) -> float:
    """The least that is no smaller, nor under 1. Dividing weights by it costs them no bit."""
    return 2.0 ** ceil(log2(max(gain, 1)))


class ResizeRequest(NamedTuple):
    """`view` is the forward operator's input. Unless `guarded`, all values are taken as finite."""

    view: View
    rules: tuple[Rule, ...]
    dtype: Dtype
    backward: bool
    guarded: bool


@dataclass(frozen=True, eq=False)
class PassProblem:
    """Apply `tables` to the spatial axes of `[outer, *spatial, inner]`.

    `operand_dtype` is that of a matmul's inputs. One that `keeps_bits` takes no matmul, and one
    that `averages` may add before it divides. `static` says whether the launch has static DMA
    descriptors.
    """

    outer: int
    tables: tuple[Taps, ...]
    inner: int
    src_dtype: Dtype
    dst_dtype: Dtype
    operand_dtype: Dtype
    keeps_bits: bool
    averages: bool
    backward: bool
    guarded: bool
    chip: Chip
    cores: int
    static: bool

    @cached_property
    def src_size(self) -> int:
        return self.outer * prod(taps.in_len for taps in self.tables) * self.inner

    @cached_property
    def dst_size(self) -> int:
        return self.outer * prod(taps.out_len for taps in self.tables) * self.inner

    @property
    def nbytes(self) -> int:
        return self.src_size * self.src_dtype.itemsize + self.dst_size * self.dst_dtype.itemsize

    @property
    def takes_means(self) -> bool:
        """Whether ones must give exactly 1."""
        return self.averages and not self.backward

    @property
    def only_adds(self) -> bool:
        """Whether results are plain sums, which may be divided afterwards."""
        return self.averages or all(taps.is_unweighted for taps in self.tables)

    @cached_property
    def signs(self) -> int:
        """How many tables of signs the guard of a matmul reads."""
        if not self.guarded:
            return 0
        return 2 if any(taps.has_negatives for taps in self.tables) else 1

    @cached_property
    def middle_dtype(self) -> Dtype:
        """Of what lies between two axes. In float16 it could overflow though the result fits."""
        if self.src_dtype == FLOAT16 and any(taps.amplifies for taps in self.tables):
            return FLOAT32
        return self.operand_dtype

    @cached_property
    def job_bytes(self) -> int:
        """The room in each partition for the tiles of one job."""
        return int(self.chip.sbuf_bytes * _JOB_SHARE)

    @cached_property
    def table_bytes(self) -> int:
        """The room in each partition for the tables that are on chip together."""
        return int(self.chip.sbuf_bytes * _TABLE_SHARE)

    def headroom(self, tables: Sequence[Taps]) -> float:
        """The power of two that divides a filter's `tables`, if their results must not overflow.

        Plain sums overflow on the way as PyTorch's do, and float16 has `middle_dtype`.
        """
        if not self.guarded or self.only_adds or self.src_dtype == FLOAT16:
            return 1
        return prod(power_of_two_from(taps.gain) for taps in tables if taps.amplifies)

    def in_range(self, tables: dict[int, Taps], scale: float = 1) -> dict[int, Taps]:
        """`tables` that apply in this order, times `scale`. The last takes the others' gain."""
        scaled, axes = {}, list(tables)
        for at in axes[:-1]:
            headroom = self.headroom([tables[at]])
            scaled[at], scale = tables[at].scaled(1 / headroom), scale * headroom
        return scaled | {at: tables[at].scaled(scale) for at in axes[-1:]}

    def overflow(self, nbytes: float, longest_tile: float = 0) -> float:
        """How many times too large a job is; at most 1 if it fits."""
        return max(nbytes / self.job_bytes, longest_tile / MAX_FREE_STRIDE)

    def axes(self, leading: Sequence[int]) -> list[TapAxis]:
        """Every axis, with the outer one split into the lengths `leading`."""
        return TapAxis.packed([*leading, *self.tables, self.inner])
