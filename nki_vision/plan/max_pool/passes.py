"""One pass of a max-pool: the stages that run between a load and a store."""

from collections.abc import Sequence
from enum import Enum
from math import prod
from typing import Any, NamedTuple

import numpy as np

from nki_vision.hardware import UINT8, Chip
from nki_vision.plan.max_pool.cuts import Dim


class Kind(Enum):
    """What a pass or a launch gives.

    GRADIENT finds the winners and scatters the gradient to them. RECORD and REPLAY do that in two
    steps on the same tiles: one pools and saves the winner masks, and the other scatters by them.
    """

    VALUES = "values"
    INDICES = "indices"
    GRADIENT = "gradient"
    RECORD = "record"
    REPLAY = "replay"

    @property
    def has_masks(self) -> bool:
        """Such a pass is cut by the inputs that its blocks own, and the others by their outputs."""
        return self not in (Kind.VALUES, Kind.INDICES)

    @property
    def scatters(self) -> bool:
        return self in (Kind.GRADIENT, Kind.REPLAY)


class Method(NamedTuple):
    """How a block is computed. Gradients are added in `sum_dtype`."""

    kind: Kind
    chip: Chip
    dtype: np.dtype[Any]
    sum_dtype: np.dtype[Any]
    reduces: bool = False

    @property
    def name(self) -> str:
        return "reduce" if self.reduces else self.kind.value

    @property
    def is_double_rate(self) -> bool:
        """From trn2, Vector is twice as fast on operands that are all 16-bit and contiguous."""
        return not self.chip.is_trn1 and self.dtype.itemsize == 2

    @property
    def has_wide_masks(self) -> bool:
        """Whether masks on chip have the data's dtype, and not a byte, so as to keep that rate."""
        return self.is_double_rate and self.kind.has_masks

    @property
    def mask_dtype(self) -> np.dtype[Any]:
        return self.dtype if self.has_wide_masks else UINT8


class Pass(NamedTuple):
    """A pass over a tensor of `dims`, whose tiles `cores` share.

    At `depth` 0 it reads the caller's input, and if it `is_last` it writes the caller's output or
    reads that one's gradient. Between passes, the data waits in scratch.
    """

    method: Method
    dims: tuple[Dim, ...]
    depth: int
    is_last: bool
    cores: int

    def as_kind(self, kind: Kind) -> "Pass":
        return self._replace(method=self.method._replace(kind=kind))

    @property
    def in_size(self) -> int:
        return prod(dim.length for dim in self.dims)

    @property
    def out_size(self) -> int:
        return prod(dim.out_len for dim in self.dims)

    @property
    def dy_dtype(self) -> np.dtype[Any]:
        return self.method.dtype if self.is_last else self.method.sum_dtype

    @property
    def least_ns(self) -> float:
        """The time to move its tensors once, which is a bound unless it skips some input."""
        kind, chip, dtype, sum_dtype, _ = self.method
        width = dtype.itemsize + 4 * (kind is Kind.INDICES and self.depth > 0)
        nbytes = self.in_size * (width + sum_dtype.itemsize * kind.has_masks)
        nbytes += self.out_size * dtype.itemsize * (1 + (kind is Kind.RECORD))
        part = prod((d.part[1] - d.part[0]) / d.length for d in self.dims if d.part)
        return nbytes * part / self.cores / chip.bytes_per_ns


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


def axis_order(method: Method, dims: Sequence[Dim]) -> tuple[int, ...]:
    """The pooled dimensions, in the order in which their stages run.

    The first maximum in row-major order needs the last axis first. Values alone may take the axis
    that shrinks most, and of equals the outermost, whose operands are contiguous.
    """
    axes = [axis for axis, dim in enumerate(dims) if dim.stages]
    if method.kind is not Kind.VALUES or method.reduces:
        return tuple(reversed(axes))
    return tuple(sorted(axes, key=lambda axis: -round(dims[axis].length / dims[axis].out_len)))
