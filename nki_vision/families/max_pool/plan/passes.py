"""One pass of a max-pool: the stages that run between a load and a store.

A block's input is the buffer "x" and its output "y". A buffer's gradient has "d" before its name,
its indices "index_", and its flags of NaN "nan_".
"""

from collections.abc import Callable, Sequence
from enum import Enum
from math import prod
from typing import Any, NamedTuple

import numpy as np

from nki_vision.families.max_pool.plan.cuts import PassDim
from nki_vision.hardware import BFLOAT16, INT32, UINT8, Chip

DType = np.dtype[Any]
SourceOf = Callable[[np.ndarray], np.ndarray]


class Kind(Enum):
    """What a pass or a launch gives, with its kernel and the tensors that it reads and writes.

    GRADIENT finds the winners and scatters the gradient to them. RECORD and REPLAY do that in two
    steps on the same tiles: one pools and saves the winner masks, and the other scatters by them.
    """

    VALUES = "max_pool", ("x",), ("y",)
    INDICES = "max_pool_with_indices", ("x",), ("y", "index_y")
    GRADIENT = "max_pool_backward", ("x", "dy"), ("dx",)
    RECORD = "max_pool_with_winners", ("x",), ("y", "winners")
    REPLAY = "max_pool_replay", ("winners", "dy"), ("dx",)

    def __init__(self, kernel: str, reads: tuple[str, ...], writes: tuple[str, ...]) -> None:
        self.kernel, self.reads, self.writes = kernel, reads, writes
        self.scatters = "dx" in writes
        # Such a pass is cut by the inputs that its blocks own, and the others by their outputs.
        self.has_masks = self.scatters or "winners" in writes


class MaxPass(NamedTuple):
    """A pass over a tensor of `dims`, whose tiles `cores` share, in a launch of the kind `goal`.

    At `depth` 0 it reads the caller's input, and if it `is_last` it writes the caller's output or
    reads that one's gradient. Between passes, the data waits in scratch. Gradients add in
    `sum_dtype`. With `cores_overlap`, both cores pool the windows at which their parts meet.
    """

    kind: Kind
    goal: Kind
    dims: tuple[PassDim, ...]
    chip: Chip
    cores: int
    dtype: DType
    sum_dtype: DType
    assume_finite: bool
    reduces: bool
    is_banded: bool = False
    cores_overlap: bool = False
    depth: int = 0
    is_last: bool = True

    @property
    def method(self) -> str:
        return "reduce" if self.reduces else "bands" if self.is_banded else self.kind.name.lower()

    @property
    def patches_nan(self) -> bool:
        """Whether flags give NaN to its maxima. Indices follow the NaN itself."""
        gives_maxima = self.kind is self.goal and self.kind in (Kind.VALUES, Kind.RECORD)
        return gives_maxima and not self.assume_finite

    @property
    def is_canonical(self) -> bool:
        """Whether every block that holds a window must compare it in the same way.

        Beside a NaN they would otherwise find different winners, and lose or double its gradient.
        The same holds for maxima that two cores go on to compare.
        """
        decides = self.kind.has_masks or (self.goal.has_masks and self.cores_overlap)
        return self.is_banded or (decides and not self.assume_finite)

    @property
    def is_double_rate(self) -> bool:
        """From trn2, Vector is twice as fast on operands that are all 16-bit and contiguous."""
        return not self.chip.is_trn1 and self.dtype.itemsize == 2

    @property
    def has_wide_masks(self) -> bool:
        """Whether masks on chip have the data's dtype, and not a byte, so as to keep that rate."""
        return self.is_double_rate and self.kind.has_masks

    @property
    def with_replay(self) -> list["MaxPass"]:
        """The passes that run on this one's tiles."""
        return [self, self._replace(kind=Kind.REPLAY)] if self.kind is Kind.RECORD else [self]

    @property
    def reads(self) -> tuple[str, ...]:
        """In the order of their loads."""
        if self.kind is Kind.REPLAY:
            return "dy", "winners"
        return ("x", "index_x") if self.kind is Kind.INDICES and self.depth else self.kind.reads

    def runs_in(self, launch: Kind) -> bool:
        return self.goal is not Kind.RECORD or self.kind is launch

    @property
    def axis_order(self) -> list[int]:
        """The pooled dimensions, in the order in which their stages run.

        The first maximum in row-major order needs the last axis first. Values alone may take the
        axis that shrinks most, and of equals the outermost, whose operands are contiguous.
        """
        shrinks = {at: dim.length / dim.out_len for at, dim in enumerate(self.dims) if dim.stages}
        if self.kind is not Kind.VALUES or self.reduces or self.is_canonical:
            return list(reversed(shrinks))
        return sorted(shrinks, key=lambda axis: -round(shrinks[axis]))

    @property
    def band_axis(self) -> int | None:
        """The outermost pooled dimension, if it is cut into bands."""
        return min(self.axis_order) if self.is_banded else None

    @property
    def in_size(self) -> int:
        return prod(dim.length for dim in self.dims)

    def dtype_of(self, buffer: str) -> DType:
        if buffer.startswith("index_"):
            return INT32
        if buffer.startswith("nan_"):
            return BFLOAT16
        if buffer == "winners" or (buffer.startswith("masks") and not self.has_wide_masks):
            return UINT8
        is_sum = buffer.startswith("d") and not (buffer == "dy" and self.is_last)
        return self.sum_dtype if is_sum else self.dtype

    def over(self, dims: Sequence[PassDim]) -> "MaxPass":
        """With each of `dims` that has no stages joined to the next, where their indices run on.

        The next may have stages, if they all repeat.
        """
        joined: list[PassDim] = []
        for dim in (dim for dim in dims if dim.stages or dim.length > 1):
            last = joined[-1] if joined else dim._replace(index_stride=-1)
            fits = all(stage.repeats for stage in dim.stages)
            runs_on = last.index_stride == dim.length * dim.index_stride
            if last.stages or dim.part or (last.part and dim.stages) or not (fits and runs_on):
                joined.append(dim)
                continue
            stages = tuple(stage.repeated(last.length) for stage in dim.stages)
            part = last.part and (last.part[0] * dim.length, last.part[1] * dim.length)
            joined[-1] = PassDim(last.length * dim.length, stages, dim.index_stride, part)
        return self._replace(dims=tuple(joined))
