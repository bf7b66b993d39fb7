"""What the guard adds to a stage: more matmuls, and splitting their input on two engines."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from ml_dtypes import finfo

from nki_vision import cost
from nki_vision.families.resize import records
from nki_vision.families.resize.plan.problem import Dtype, PassProblem, power_of_two_from
from nki_vision.families.resize.plan.tables import TapsFormat
from nki_vision.families.resize.plan.taps.rounding import rounded
from nki_vision.families.resize.plan.taps.table import Taps
from nki_vision.families.resize.plan.work import StageWork
from nki_vision.hardware import BFLOAT16
from nki_vision.planning.patterns import ceil_div

# The size of a sign. In the last product it overflows the sum; in one before, it counts flags.
_OVERFLOWING, _COUNTING = float(finfo(BFLOAT16).max), 2.0**16
_ROUNDING_MARGIN = 1.02  # for weights in 16 bits, as an infinity between products would spread
_CHUNK = 3072  # elements: Scalar and Tensor can start on one while Vector flags the next
_LEAST_SHARE = 0.1  # of a tile, that is worth instructions of its own


class PlannedSplit(NamedTuple):
    """`spare_bytes` are those of `work` that hold no flags."""

    work: StageWork
    spare_bytes: int
    record: Any


class GuardedProduct(NamedTuple):
    """One product of a stage. Its weights are divided by `headroom`, and its signs have a size."""

    problem: PassProblem
    format: TapsFormat
    headroom: float = 1
    sign_size: float = _OVERFLOWING

    @property
    def planes(self) -> int:
        return 3 if self.format.signs else 1

    @property
    def matmuls(self) -> int:
        """How many stand for one."""
        return 1 + 2 * self.format.signs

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
        sizes = np.array([self.sign_size, -self.sign_size], np.float32)[: self.format.signs]
        scaled = (weights.astype(np.float32) / self.headroom).astype(self.format.dtype)
        return [scaled, *map(np.multiply, signs, sizes)]


def two_products(
    problem: PassProblem, rows: Sequence[Taps]
) -> tuple[GuardedProduct, GuardedProduct]:
    """The first is scaled down so that it cannot overflow, and only counts the flags."""
    taps = TapsFormat(problem.operand_dtype, problem.signs)
    gain = prod(table.gain for table in rows) * _ROUNDING_MARGIN if rows else 1
    # The last is scaled too, so that equal axes share their matrices.
    last = GuardedProduct(problem, taps, power_of_two_from(gain))
    return last._replace(sign_size=_COUNTING) if taps.signs else last, last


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

    flags_ns = 2 * cost.compute_ns(chip, "vector", chunk * rate)
    vector_ns, scalar_ns = taming_ns(1, 1)
    share = (vector_lead_ns / chunks + scalar_ns - flags_ns) / (vector_ns + scalar_ns)
    share = 0 if share < _LEAST_SHARE else 1 if share > 1 - _LEAST_SHARE else round(share, 2)
    vector_ns, scalar_ns = taming_ns(share, 1 - share)
    vector_ns += flags_ns
    spare_bytes = chunk * dtype.itemsize if share else 0
    serial_ns = max(chunks * vector_ns + scalar_ns, chunks * scalar_ns + flags_ns)
    instructions = chunks * 4 + tiles * (1 if share == 0 else 3 if share < 1 else 0)
    nbytes = tiles * length * 2 * BFLOAT16.itemsize + spare_bytes
    work = StageWork(0, chunks * vector_ns, chunks * scalar_ns, serial_ns, instructions, nbytes)
    record = records.GuardSplit(chunk, float(share))
    return PlannedSplit(work, spare_bytes, record)
