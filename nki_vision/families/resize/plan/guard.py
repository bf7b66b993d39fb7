"""What the guard adds to a stage of matmuls, and how two engines share the work beside them."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from ml_dtypes import finfo

from nki_vision import cost
from nki_vision.families.resize import records
from nki_vision.families.resize.plan.jobs import StageWork, total
from nki_vision.families.resize.plan.problem import Dtype, PassProblem, power_of_two_from
from nki_vision.families.resize.plan.tables import TableFormat
from nki_vision.families.resize.plan.taps.rounding import rounded
from nki_vision.families.resize.plan.taps.table import Taps
from nki_vision.hardware import BFLOAT16, PARTITIONS, PSUM_BANKS
from nki_vision.planning.patterns import ceil_div

# The size of a sign. In the last product it overflows the sum; in one before, it counts flags.
_OVERFLOWING, _COUNTING = float(finfo(BFLOAT16).max), 2.0**16
_ROUNDING_MARGIN = 1.02  # for weights in 16 bits, as an infinity between products would spread
_CHUNK = 3072  # elements: Scalar and Tensor can start on one while Vector flags the next
_LEAST_SHARE = 0.1  # of a tile, that is worth instructions of its own
_FLAGS_AT = PARTITIONS // 2
_LEAST_GROWTH_TO_STACK = 8  # Stacking takes passes over the input, and saves one over the result.


class GuardedProduct(NamedTuple):
    """One product of a stage. Its weights are divided by `headroom`, and its signs have a size.

    In one that is `stacked`, the positive flags lie under the finite part and share its matmul.
    """

    problem: PassProblem
    format: TableFormat
    headroom: float = 1
    sign_size: float = _OVERFLOWING
    stacked: bool = False

    def stacking(self, inputs: int, growth: float) -> "GuardedProduct":
        """Only bfloat16 weights have room for signs, and a matmul overflows one way only."""
        fits = self.format == (BFLOAT16, 1) and inputs <= _FLAGS_AT
        pays = growth >= _LEAST_GROWTH_TO_STACK and not self.problem.averages  # DMA bounds those.
        return self._replace(stacked=fits and pays)

    @property
    def planes(self) -> int:
        return 3 if self.format.signs else 1

    @property
    def matmuls(self) -> int:
        """How many stand for one."""
        return 2 if self.stacked else 1 + 2 * self.format.signs

    @property
    def element_bytes(self) -> int:
        """Of its input, in all planes."""
        others = self.planes if self.stacked else self.planes - 1
        return self.format.dtype.itemsize + others * BFLOAT16.itemsize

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

    def tables(self, layers: np.ndarray) -> list[np.ndarray]:
        """What a `TapMatrix` makes of its weights, where they are positive and where negative."""
        weights, *signs = layers[: 1 + self.format.signs]
        sized = list(map(np.multiply, np.sign(signs), (self.sign_size, -self.sign_size)))
        weights = weights / self.headroom
        if self.stacked:
            weights = np.vstack([np.pad(weights, [(0, _FLAGS_AT - len(weights)), (0, 0)]), *sized])
        return [weights.astype(self.format.dtype), *sized]

    def split(self, tiles: float, length: int, vector_lead_ns: float) -> tuple[StageWork, Any]:
        """Of `tiles` of `length`, in a job whose other work takes Scalar that much longer."""
        if self.planes == 1:
            return StageWork(), None
        chip, dtype = self.problem.chip, self.problem.operand_dtype
        pieces = ceil_div(length, _CHUNK)
        chunks, chunk = tiles * pieces, 2 * ceil_div(length, 2 * pieces)
        rate = cost.copy_rate(chip, dtype, in_sbuf=True, packed=True)
        xor_cycles = chunk * dtype.itemsize / 4 * cost.two_input_rate(chip, from_psum=False)

        def taming_ns(on_vector: float, on_scalar: float) -> tuple[float, float]:
            cycles = (on_vector * chunk * rate, on_vector * xor_cycles) if on_vector else ()
            scalar_ns = 2 * cost.compute_ns(chip, "scalar", on_scalar * chunk) if on_scalar else 0
            return sum(cost.compute_ns(chip, "vector", part) for part in cycles), scalar_ns

        passes = 5 if self.stacked else 2  # that Scalar cannot make
        flags_ns = passes * cost.compute_ns(chip, "vector", chunk * rate)
        vector_ns, scalar_ns = taming_ns(1, 1)
        share = (vector_lead_ns / chunks + scalar_ns - flags_ns) / (vector_ns + scalar_ns)
        share = 0 if share < _LEAST_SHARE else 1 if share > 1 - _LEAST_SHARE else round(share, 2)
        vector_ns, scalar_ns = taming_ns(share, 1 - share)
        vector_ns += flags_ns
        serial_ns = max(chunks * vector_ns + scalar_ns, chunks * scalar_ns + flags_ns)
        instructions = chunks * (passes + 2) + tiles * (1 if share == 0 else 3 if share < 1 else 0)
        nbytes = tiles * length * (self.element_bytes - dtype.itemsize)
        nbytes += chunk * dtype.itemsize if share else 0
        work = StageWork(0, chunks * vector_ns, chunks * scalar_ns, serial_ns, instructions, nbytes)
        return work, records.GuardSplit(chunk, float(share), _FLAGS_AT if self.stacked else 0)

    def shared_out(
        self,
        matmuls: StageWork,
        banks: float,
        elements: float,
        tiles: tuple[int, int],
        others: StageWork,
    ) -> tuple[StageWork, Callable[..., Any]]:
        """`matmuls` with the copies that empty their `banks`, and the `split` of some `tiles`.

        Gives also what makes the stage's record of its groups and scale. That evens out Vector and
        Scalar, counting the job's `others`. On trn1 they cannot both read PSUM.
        """
        chip = self.problem.chip
        vector_ns = banks * cost.compute_ns(chip, "vector", elements / banks)
        scalar_ns = banks * cost.compute_ns(chip, "scalar", elements / banks)
        lead = scalar_ns + others.scalar_ns - others.vector_ns - matmuls.vector_ns
        guard, split = self.split(*tiles, lead)
        lead += guard.scalar_ns - guard.vector_ns
        share = 0 if chip.is_trn1 or banks < 2 else min(max(lead / (vector_ns + scalar_ns), 0), 1)
        times = matmuls.tensor_ns, matmuls.vector_ns + share * vector_ns, (1 - share) * scalar_ns
        # The engines overlap but for about one bank's work.
        serial_ns = max(times) + (sum(times) - max(times)) / min(banks, PSUM_BANKS)
        serial_ns += cost.result_ns(chip, "tensor") + cost.result_ns(chip, "scalar")
        work = StageWork(*times, serial_ns, matmuls.instructions + banks, matmuls.nbytes)
        record = partial(records.Products, vector_share=round(share, 2), split=split)
        return total([guard, work]), record


def two_products(problem: PassProblem, rows: Sequence[Taps]) -> tuple[GuardedProduct, ...]:
    """The first is scaled down so that it cannot overflow, and only counts the flags."""
    taps = TableFormat(problem.operand_dtype, problem.signs)
    gain = prod(table.gain for table in rows) * _ROUNDING_MARGIN if rows else 1
    # The last is scaled too, so that equal axes share their matrices.
    last = GuardedProduct(problem, taps, power_of_two_from(gain))
    return last._replace(sign_size=_COUNTING) if taps.signs else last, last
