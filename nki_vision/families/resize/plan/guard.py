"""What the guard adds to a stage: more matmuls, and splitting their input on two engines."""

from collections.abc import Sequence
from math import frexp, prod
from typing import Any, NamedTuple

import numpy as np
from ml_dtypes import finfo

from nki_vision import cost
from nki_vision.families.resize import records
from nki_vision.families.resize.plan.problem import Dtype, PassProblem
from nki_vision.families.resize.plan.tables import TapsFormat
from nki_vision.families.resize.plan.taps.rounding import rounded
from nki_vision.families.resize.plan.taps.table import Taps
from nki_vision.families.resize.plan.work import StageWork
from nki_vision.hardware import BFLOAT16
from nki_vision.planning.patterns import ceil_div

# The size of a sign. In the last product it overflows the sum; in one before, it counts flags.
_OVERFLOWING, _COUNTING = float(finfo(BFLOAT16).max), 2.0**16
_OVERFLOW_MARGIN = 8
_MOST_RAISED = 2.0**-10  # in all, where an output's tiny weights are raised so that they overflow
_MOST_SHIFT = 2.0**28  # Values under 1e-29 then lose bits.
_LEAST_GROWTH_TO_MERGE = 6
_CHUNK = 3072  # elements: Scalar and Tensor can start on one while Vector flags the next
_LEAST_SHARE = 0.1  # of a tile, that is worth instructions of its own


class PlannedSplit(NamedTuple):
    """`spare_bytes` are those of `work` that hold no flags."""

    work: StageWork
    spare_bytes: int
    record: Any


class GuardedProduct(NamedTuple):
    """One product of a stage. Its weights are divided by `headroom`, and its signs have a size.

    In one that is `merged`, the positive flags come with the finite part, and all flags are so
    large that the weights overflow them.
    """

    problem: PassProblem
    format: TapsFormat
    headroom: float = 1
    sign_size: float = _OVERFLOWING
    merged: bool = False

    @property
    def planes(self) -> int:
        return 2 if self.merged else 3 if self.format.signs else 1

    @property
    def matmuls(self) -> int:
        """How many stand for one."""
        return 2 if self.merged else 1 + 2 * self.format.signs

    @property
    def element_bytes(self) -> int:
        """Of its input, in all planes."""
        return self.format.dtype.itemsize + (self.planes - 1) * BFLOAT16.itemsize

    def ns(self, stationary: float, moving: float, stride: int = 1) -> float:
        """The time of those. Flags are always 16 bits wide."""

        def one_ns(dtype: Dtype) -> float:
            cycles = cost.matmul_cycles(dtype, stationary, moving)
            return cost.compute_ns(self.problem.chip, "tensor", cycles, stride * dtype.itemsize)

        return one_ns(self.format.dtype) + (self.matmuls - 1) * one_ns(BFLOAT16)

    def rounded(self, weights: np.ndarray) -> np.ndarray:
        if self.problem.backward:
            return weights
        return rounded(weights, self.format.dtype, self.problem.averages)

    def layers(self, weights: np.ndarray, signs: np.ndarray) -> list[np.ndarray]:
        """What a `TapMatrix` makes, given where its weights are positive and where negative."""
        weights = weights.astype(np.float32)
        if self.merged:
            weights = np.where(signs[0], weights.clip(_least_weight(self.problem)), 0)
        sizes = np.array([self.sign_size, -self.sign_size], np.float32)[: self.format.signs]
        scaled = (weights / self.headroom).astype(self.format.dtype)
        return [scaled, *map(np.multiply, signs, sizes)]


def one_product(problem: PassProblem, taps: TapsFormat, growth: float) -> GuardedProduct:
    """One whose input is small beside its result has that merged as it is split, if it can."""
    shift = _shift(problem, taps, 1)
    if growth < _LEAST_GROWTH_TO_MERGE or shift is None:
        return GuardedProduct(problem, taps)
    return GuardedProduct(problem, TapsFormat(BFLOAT16), 1 / shift, merged=True)


def two_products(
    problem: PassProblem, rows: Sequence[Taps]
) -> tuple[GuardedProduct, GuardedProduct]:
    """The first is scaled down so that it cannot overflow, and only counts the flags."""
    taps = TapsFormat(problem.operand_dtype, problem.signs)
    gain = _above(prod(table.gain for table in rows)) if rows else 1
    count = _above(prod(table.width for table in rows))
    shift = _shift(problem, taps, count)
    if shift is None:
        last = GuardedProduct(problem, taps, gain)  # scaled too, so that equal axes share matrices
        return last._replace(sign_size=_COUNTING) if taps.signs else last, last
    first = GuardedProduct(problem, taps, shift, sign_size=2.0**126 / count)
    return first, GuardedProduct(problem, TapsFormat(BFLOAT16), 1 / shift, merged=True)


def _shift(problem: PassProblem, taps: TapsFormat, spread: float) -> float | None:
    """By how much to scale the finite part down for a merged product, and its weights up.

    Only bfloat16 has the range, and a negative weight would overflow the other way.
    """
    shift = _above(_OVERFLOW_MARGIN * spread / _least_weight(problem))
    return shift if taps == (BFLOAT16, 1) and shift <= _MOST_SHIFT else None


def _least_weight(problem: PassProblem) -> float:
    """Of a merged product. A long axis, which has no table, has few taps where it grows."""
    return _MOST_RAISED / max(prod(taps.width for taps in problem.tables), 4)


def _above(value: float) -> float:
    """The next power of two, at least 1, with room for the rounding of weights."""
    return max(2.0 ** frexp(value * 1.02)[1], 1.0)


def planned_split(
    product: GuardedProduct, tiles: float, length: int, vector_lead_ns: float
) -> PlannedSplit:
    """For `tiles` of `length`, in a job whose other work takes Scalar that much longer."""
    if product.planes == 1:
        return PlannedSplit(StageWork(), 0, None)
    chip, dtype = product.problem.chip, product.problem.operand_dtype
    pieces = ceil_div(length, _CHUNK)
    chunks, chunk = tiles * pieces, 2 * ceil_div(length, 2 * pieces)
    rate = cost.copy_rate(chip, dtype, in_sbuf=True, packed=True)
    xor_cycles = chunk * dtype.itemsize / 4 * cost.two_input_rate(chip, from_psum=False)

    def taming_ns(on_vector: float, on_scalar: float) -> tuple[float, float]:
        cycles = (on_vector * chunk * rate, on_vector * xor_cycles) if on_vector else ()
        scalar_ns = 2 * cost.compute_ns(chip, "scalar", on_scalar * chunk) if on_scalar else 0
        return sum(cost.compute_ns(chip, "vector", part) for part in cycles), scalar_ns

    passes = 6 if product.merged else 2  # that only Vector makes
    flags_ns = passes * cost.compute_ns(chip, "vector", chunk * rate)
    vector_ns, scalar_ns = taming_ns(1, 1)
    share = (vector_lead_ns / chunks + scalar_ns - flags_ns) / (vector_ns + scalar_ns)
    share = 0 if share < _LEAST_SHARE else 1 if share > 1 - _LEAST_SHARE else round(share, 2)
    vector_ns, scalar_ns = taming_ns(share, 1 - share)
    vector_ns += flags_ns
    spare_bytes = chunk * dtype.itemsize if share else 0
    serial_ns = max(chunks * vector_ns + scalar_ns, chunks * scalar_ns + flags_ns)
    instructions = chunks * (passes + 2) + tiles * (1 if share == 0 else 3 if share < 1 else 0)
    nbytes = tiles * length * 2 * BFLOAT16.itemsize + spare_bytes
    work = StageWork(0, chunks * vector_ns, chunks * scalar_ns, serial_ns, instructions, nbytes)
    record = records.GuardSplit(chunk, float(share), product.headroom if product.merged else 0.0)
    return PlannedSplit(work, spare_bytes, record)
