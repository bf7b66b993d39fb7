"""What the guard adds to a stage: more matmuls, and splitting their input on two engines."""

from typing import Any, NamedTuple

from nki_vision import cost
from nki_vision.families.resize import records
from nki_vision.families.resize.plan.problem import Dtype, PassProblem
from nki_vision.families.resize.plan.tables import TapsFormat
from nki_vision.families.resize.plan.work import StageWork
from nki_vision.hardware import BFLOAT16, Chip
from nki_vision.planning.patterns import ceil_div

FLAG_BYTES = 2 * BFLOAT16.itemsize  # for each element
_CHUNK = 2048  # elements: Scalar and Tensor can start on one while Vector flags the next
_LEAST_SHARE = 0.1  # of a chunk, that is worth instructions of its own


class PlannedSplit(NamedTuple):
    """`spare_bytes` are those of `work` that hold no flags."""

    work: StageWork
    spare_bytes: int
    record: Any


UNGUARDED = PlannedSplit(StageWork(), 0, None)


def factor_count(signs: int) -> int:
    """How many matmuls stand for one."""
    return 1 + 2 * signs


def matmul_ns(
    chip: Chip, taps: TapsFormat, stationary: float, moving: float, stride: int = 1
) -> float:
    """A matmul with those of its flags, which are always 16 bits wide."""

    def one_ns(dtype: Dtype) -> float:
        cycles = cost.matmul_cycles(dtype, stationary, moving)
        return cost.compute_ns(chip, "tensor", cycles, stride * dtype.itemsize)

    return one_ns(taps.dtype) + (2 * taps.signs * one_ns(BFLOAT16) if taps.signs else 0)


def planned_split(
    problem: PassProblem, tiles: float, length: int, vector_lead_ns: float
) -> PlannedSplit:
    """For `tiles` of `length`, in a job whose other work takes Scalar that much longer."""
    chip, dtype = problem.chip, problem.operand_dtype
    pieces = ceil_div(length, _CHUNK)
    chunks, chunk = tiles * pieces, 2 * ceil_div(length, 2 * pieces)
    rate = cost.copy_rate(chip, dtype, in_sbuf=True, packed=True)
    flag_ns = cost.compute_ns(chip, "vector", chunk * rate)
    xor_cycles = chunk * dtype.itemsize / 4 * cost.two_input_rate(chip, from_psum=False)

    def taming_ns(on_vector: float, on_scalar: float) -> tuple[float, float]:
        cycles = (on_vector * chunk * rate, on_vector * xor_cycles) if on_vector else ()
        scalar_ns = 2 * cost.compute_ns(chip, "scalar", on_scalar * chunk) if on_scalar else 0
        return sum(cost.compute_ns(chip, "vector", part) for part in cycles), scalar_ns

    vector_ns, scalar_ns = taming_ns(1, 1)
    share = (vector_lead_ns / chunks + scalar_ns - 2 * flag_ns) / (vector_ns + scalar_ns)
    share = 0 if share < _LEAST_SHARE else 1 if share > 1 - _LEAST_SHARE else round(share, 2)
    vector_ns, scalar_ns = taming_ns(share, 1 - share)
    vector_ns += 2 * flag_ns
    spare_bytes = chunk * dtype.itemsize if share else 0
    work = StageWork(
        vector_ns=chunks * vector_ns,
        scalar_ns=chunks * scalar_ns,
        serial_ns=max(chunks * vector_ns + scalar_ns, chunks * scalar_ns + 2 * flag_ns),
        instructions=chunks * (6 if 0 < share < 1 else 4) + (tiles if share < 1 else 0),
        nbytes=tiles * length * FLAG_BYTES + spare_bytes,
    )
    return PlannedSplit(work, spare_bytes, records.GuardSplit(chunk, float(share)))
