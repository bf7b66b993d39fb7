"""One pass of a max-pool: the stages that run between a load and a store."""

from collections.abc import Sequence
from enum import Enum
from math import prod
from typing import Any, NamedTuple

import numpy as np

from nki_vision.families.max_pool.plan.cuts import PassDim
from nki_vision.hardware import BFLOAT16, INT32, UINT8, Chip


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


class MaxMethod(NamedTuple):
    """How a block is computed in a launch of the kind `goal`. Gradients add in `sum_dtype`.

    With `cores_overlap`, both cores pool the windows at which their parts meet.
    """

    kind: Kind
    chip: Chip
    dtype: np.dtype[Any]
    sum_dtype: np.dtype[Any]
    goal: Kind
    assume_finite: bool
    reduces: bool = False
    is_banded: bool = False
    cores_overlap: bool = False

    @property
    def name(self) -> str:
        return "reduce" if self.reduces else "bands" if self.is_banded else self.kind.value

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
    def value_bytes(self) -> int:
        """On chip, for a value and its index or its flag."""
        if self.kind is Kind.REPLAY:
            return 0
        if self.kind is Kind.INDICES:
            return self.dtype.itemsize + INT32.itemsize
        return self.dtype.itemsize + (BFLOAT16.itemsize if self.patches_nan else 0)

    @property
    def gradient_bytes(self) -> int:
        return self.sum_dtype.itemsize if self.kind.scatters else 0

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


class MaxPass(NamedTuple):
    """A pass over a tensor of `dims`, whose tiles `cores` share.

    At `depth` 0 it reads the caller's input, and if it `is_last` it writes the caller's output or
    reads that one's gradient. Between passes, the data waits in scratch.
    """

    method: MaxMethod
    dims: tuple[PassDim, ...]
    depth: int
    is_last: bool
    cores: int

    @property
    def with_replay(self) -> list["MaxPass"]:
        """The passes that run on this one's tiles."""
        return [self, self.using(kind=Kind.REPLAY)] if self.method.kind is Kind.RECORD else [self]

    def using(self, **changes: Any) -> "MaxPass":
        return self._replace(method=self.method._replace(**changes))

    @property
    def band_axis(self) -> int | None:
        """The outermost pooled dimension, if it is cut into bands."""
        return min(axis_order(self)) if self.method.is_banded else None

    @property
    def in_size(self) -> int:
        return prod(dim.length for dim in self.dims)

    @property
    def out_size(self) -> int:
        return prod(dim.out_len for dim in self.dims)

    @property
    def dy_dtype(self) -> np.dtype[Any]:
        return self.method.dtype if self.is_last else self.method.sum_dtype


def joined(dims: Sequence[PassDim]) -> tuple[PassDim, ...]:
    """Each dimension without stages as one with the next, where their indices run on.

    The next may have stages, if they all repeat.
    """
    result: list[PassDim] = []
    for dim in (dim for dim in dims if dim.stages or dim.length > 1):
        last = result[-1] if result else dim._replace(index_stride=-1)
        fits = all(stage.repeats for stage in dim.stages)
        runs_on = last.index_stride == dim.length * dim.index_stride
        if last.stages or dim.part or (last.part and dim.stages) or not (fits and runs_on):
            result.append(dim)
            continue
        times = last.length
        stages = tuple(
            s._replace(in_len=times * s.in_len, out_len=times * s.out_len, limit=times * s.in_len)
            for s in dim.stages
        )
        part = last.part and (last.part[0] * dim.length, last.part[1] * dim.length)
        result[-1] = PassDim(times * dim.length, stages, dim.index_stride, part)
    return tuple(result)


def axis_order(job: MaxPass) -> tuple[int, ...]:
    """The pooled dimensions, in the order in which their stages run.

    The first maximum in row-major order needs the last axis first. Values alone may take the axis
    that shrinks most, and of equals the outermost, whose operands are contiguous.
    """
    method, dims = job.method, job.dims
    axes = [axis for axis, dim in enumerate(dims) if dim.stages]
    if method.kind is not Kind.VALUES or method.reduces or method.is_canonical:
        return tuple(reversed(axes))
    return tuple(sorted(axes, key=lambda axis: -round(dims[axis].length / dims[axis].out_len)))
