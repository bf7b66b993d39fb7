"""One pass of a max-pool: the stages that run between a load and a store."""

from collections.abc import Sequence
from enum import Enum
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np

from nki_vision.hardware import Chip
from nki_vision.plan.max_pool.cuts import Dim


class Kind(Enum):
    """GRADIENT finds the winners and pays them. RECORD and REPLAY do that as two passes: one
    pools and saves the heats, and the other pays by them."""

    VALUES = "values"
    INDICES = "indices"
    GRADIENT = "gradient"
    RECORD = "record"
    REPLAY = "replay"


class Job(NamedTuple):
    """A pass over a tensor of `dims`, whose stages run from the last dimension to the first.

    A pass that `is_first` reads the caller's input, and one that `is_last` the caller's gradient;
    the others use scratch, where gradients are float32. `cores` share the pass's tiles.
    """

    kind: Kind
    dims: tuple[Dim, ...]
    dtype: np.dtype[Any]
    is_first: bool
    is_last: bool
    chip: Chip
    cores: int

    @property
    def backward(self) -> bool:
        return self.kind in (Kind.GRADIENT, Kind.REPLAY)

    @property
    def saves_heats(self) -> bool:
        """Whether heats go through scratch. They have no halo there, so pooled axes stay whole."""
        return self.kind in (Kind.RECORD, Kind.REPLAY)

    @property
    def numbers(self) -> bool:
        """Whether the pass makes its indices, where a later one loads them."""
        return self.kind is Kind.INDICES and self.is_first

    @property
    def in_size(self) -> int:
        return prod(dim.length for dim in self.dims)

    @property
    def out_size(self) -> int:
        return prod(dim.out_len for dim in self.dims)

    @property
    def heats_size(self) -> int:
        """A byte for each round of each window."""
        lengths, size = [dim.length for dim in self.dims], 0
        for axis in reversed(range(len(lengths) * self.saves_heats)):
            for stage in self.dims[axis].stages:
                lengths[axis] = stage.out_len
                size += prod(lengths) * (stage.size - 1)
        return size

    @property
    def overlaps(self) -> bool:
        return any(stage.overlaps for dim in self.dims for stage in dim.stages)

    @property
    def dy_bytes(self) -> int:
        return self.dtype.itemsize if self.is_last else 4

    @property
    def sum_bytes(self) -> int:
        """The width of gradients on chip."""
        return 4 if self.overlaps else self.dy_bytes

    @property
    def dx_bytes(self) -> int:
        """The wider side of the store of a gradient."""
        return self.sum_bytes if self.is_first else 4

    @property
    def can_reduce(self) -> bool:
        """`tensor_reduce` gives values alone, and needs the pooled axes side by side."""
        pooled = [axis for axis, dim in enumerate(self.dims) if dim.stages]
        return self.kind is Kind.VALUES and all(b == a + 1 for a, b in pairwise(pooled))

    @property
    def traffic(self) -> float:
        """The bytes that a core moves in this pass if it has no halos and skips nothing."""
        x = y = self.dtype.itemsize
        if self.backward:
            x, y = self.dx_bytes + x * (self.kind is Kind.GRADIENT), self.dy_bytes
        elif self.kind is Kind.INDICES:
            x, y = x + 4 * (not self.is_first), y + 4
        is_shared = self.cores > 1 or any(dim.part for dim in self.dims)
        return (self.in_size * x + self.out_size * y + self.heats_size) / (1 + is_shared)


def joined(dims: Sequence[Dim]) -> tuple[Dim, ...]:
    """Neighbouring dimensions without stages as one, where their indices run on."""
    result: list[Dim] = []
    for dim in dims:
        if not dim.stages and dim.length == 1:
            continue
        last = result[-1] if result else None
        runs_on = last is not None and last.index_stride == dim.length * dim.index_stride
        if last is None or last.stages or dim.stages or dim.part or not runs_on:
            result.append(dim)
        else:
            part = last.part and (last.part[0] * dim.length, last.part[1] * dim.length)
            result[-1] = dim._replace(length=last.length * dim.length, part=part)
    return tuple(result)
