"""The dtype in which matmuls run, and what those of one job cost, from its size alone."""

from math import ceil, prod
from typing import Any, NamedTuple

import numpy as np

from nki_vision.hardware import (
    BFLOAT16,
    FAST_STRIDE_BYTES,
    FLOAT16,
    FLOAT32,
    MATMUL_MOVING_MAX,
    RESULT_CYCLES,
    UINT8,
    Chip,
    matmul_cycles,
)
from nki_vision.plan.resize.dims import Dim
from nki_vision.plan.resize.estimate import Compute, cycles
from nki_vision.plan.resize.matmul.boxes import Boxes
from nki_vision.plan.resize.matmul.products import chunk_of, engines_share_psum
from nki_vision.plan.resize.problem import Problem

_FEWEST_OUTPUTS_FOR_16_BITS = 256
_FEWEST_ELEMENTS_FOR_16_BITS = 1 << 17
_FEWEST_BYTES_TO_WIDEN = 1 << 19


def operand_dtype(problem: Problem) -> np.dtype[Any]:
    """The dtype of the matmuls' inputs. Sums are float32 whatever it is.

    16-bit data stays 16-bit, which is four times as fast, unless the tensor is too small for that
    to matter or float16 would lose the weights. uint8 is exact in float16, but not in bfloat16.
    """
    size = problem.src_size + problem.dst_size
    if (
        problem.narrow_dtype == FLOAT32
        or problem.dst_size < _FEWEST_OUTPUTS_FOR_16_BITS
        or size < _FEWEST_ELEMENTS_FOR_16_BITS
    ):
        return FLOAT32
    if problem.narrow_dtype == BFLOAT16:
        return BFLOAT16
    largest = [float(np.abs(taps.weights).max()) for taps in problem.tables]
    return FLOAT16 if prod(min(weight, 1) for weight in largest) >= 2**-11 else FLOAT32


class Dtypes(NamedTuple):
    """An input is `loaded` as one dtype and, if that is not the `operand`, widened on chip."""

    loaded: np.dtype[Any]
    operand: np.dtype[Any]

    @property
    def widens(self) -> bool:
        return self.loaded != self.operand

    @property
    def input_bytes(self) -> int:
        return self.operand.itemsize + self.widens * self.loaded.itemsize


def dtype_choices(problem: Problem) -> list[Dtypes]:
    """DMA can widen, but at the price of the wider dtype. A large input of bytes may do better."""
    operand = operand_dtype(problem)
    is_worth_trying = problem.src_dtype == UINT8 and problem.src_size >= _FEWEST_BYTES_TO_WIDEN
    return [Dtypes(loaded, operand) for loaded in (operand, UINT8)[: 1 + is_worth_trying]]


def product_cycles(dtype: np.dtype[Any], stationary: float, moving: float) -> float:
    return cycles(matmul_cycles(dtype, stationary, moving))


def overlapped_ns(
    chip: Chip, tensor: float, scalar: float, vector: float, banks: int
) -> tuple[float, float]:
    """From each engine's cycles: the busiest one's time, and what it does not hide of the rest."""
    times = tensor / chip.tensor_ghz, scalar / chip.scalar_ghz, vector / chip.vector_ghz
    return max(times), (sum(times) - max(times)) / min(banks, 8)


class Size(NamedTuple):
    """A job's boxes of rows, output rows and their tiles; its boxes of columns and their sum."""

    pieces: float
    rows: float
    tiles: float
    boxes: int
    in_columns: int
    out_columns: int


class Engines:
    """Prices jobs made of `rows` and `columns`."""

    def __init__(
        self, problem: Problem, dtypes: Dtypes, rows: Boxes, columns: Boxes | None
    ) -> None:
        self.problem, self.rows, self.columns = problem, rows, columns
        self.dtypes, self.dtype = dtypes, dtypes.operand

    def price(self, size: Size) -> Compute:
        inputs = size.pieces * self.rows.parts * size.in_columns
        nbytes = inputs * self.dtypes.input_bytes
        nbytes += size.tiles * size.out_columns * self.problem.dst_dtype.itemsize
        # Vector and Scalar each widen half of the tile.
        half = cycles(inputs / 2) * self.dtypes.widens
        if self.columns is None:
            work = self._rows_only(size, nbytes, half)
        else:
            work = self._both_sides(size, self.columns, nbytes, half)
        return work._replace(instructions=work.instructions + 2 * self.dtypes.widens)

    def _rows_only(self, size: Size, nbytes: float, widening: float) -> Compute:
        width = chunk_of(size.out_columns)
        chunks = ceil(size.out_columns / width)
        products = size.tiles * chunks * self.rows.parts
        banks = chunks * ceil(size.tiles / (MATMUL_MOVING_MAX // width))
        tensor = products * product_cycles(self.dtype, size.rows / size.tiles, width)
        scalar = widening + banks * cycles(size.tiles * size.out_columns / banks)
        busy_ns, rest_ns = overlapped_ns(self.problem.chip, tensor, scalar, widening, banks)
        return Compute(busy_ns, rest_ns + RESULT_CYCLES, products + banks, nbytes, 1)

    def _both_sides(self, size: Size, columns: Boxes, nbytes: float, widening: float) -> Compute:
        slots, turns = size.pieces * self.rows.parts, size.boxes * columns.parts
        repacks = size.boxes * (len(columns.in_box) > 1)
        row_banks = ceil(size.pieces / (MATMUL_MOVING_MAX // self.rows.longest))
        banks = size.boxes * ceil(size.tiles / (MATMUL_MOVING_MAX // columns.longest))
        slow_in, slow_out = self._slowdown(columns.in_box), self._slowdown(columns.out_box)

        first = slots * product_cycles(
            self.dtype,
            columns.height,
            size.rows / size.pieces + self.rows.mean_paid - self.rows.mean,
        )
        second = size.tiles * product_cycles(self.dtype, size.rows / size.tiles, columns.mean_paid)
        tensor = turns * (first * (1 if repacks else slow_in) + second)
        vector = widening + repacks * cycles(slots * columns.reads * slow_in)
        scalar = widening + banks * cycles(size.tiles * size.out_columns / banks * slow_out)
        between = turns * row_banks * cycles(size.rows / row_banks)
        if engines_share_psum(self.problem.chip):
            vector += between
        else:
            scalar += between

        busy_ns, rest_ns = overlapped_ns(self.problem.chip, tensor, scalar, vector, banks)
        instructions = turns * (slots + row_banks + size.tiles) + banks + repacks
        nbytes += (turns * size.rows + repacks * slots * columns.reads) * self.dtype.itemsize
        return Compute(busy_ns, rest_ns + 2 * RESULT_CYCLES, instructions, nbytes, 0.6 / size.boxes)

    def _slowdown(self, dims: list[Dim]) -> int:
        return 2 if dims and dims[-1].stride * self.dtype.itemsize > FAST_STRIDE_BYTES else 1
