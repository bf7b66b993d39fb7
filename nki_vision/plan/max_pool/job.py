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
    VALUES = "values"
    INDICES = "indices"
    GRADIENT = "gradient"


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
        return self.kind is Kind.GRADIENT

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
        """`tensor_reduce` gives values alone, and turns the block from one pooled axis to the next."""
        pooled = [axis for axis, dim in enumerate(self.dims) if dim.stages]
        return self.kind is Kind.VALUES and all(b == a + 1 for a, b in pairwise(pooled))

    @property
    def traffic(self) -> int:
        """The bytes that the pass moves if it has no halos."""
        width = self.dtype.itemsize
        if self.backward:
            return self.in_size * (width + self.dx_bytes) + self.out_size * self.dy_bytes
        indices = self.out_size + (0 if self.is_first else self.in_size)
        return (self.in_size + self.out_size) * width + 4 * indices * (self.kind is Kind.INDICES)


def joined(dims: Sequence[Dim]) -> tuple[Dim, ...]:
    """Neighbouring dimensions without stages as one, where their indices run on."""
    result: list[Dim] = []
    for dim in dims:
        if not dim.stages and dim.length == 1:
            continue
        last = result[-1] if result else None
        plain = last is not None and not last.stages and not dim.stages
        if last and plain and last.index_stride == dim.length * dim.index_stride:
            result[-1] = dim._replace(length=last.length * dim.length)
        else:
            result.append(dim)
    return tuple(result)
