"""What the writers of sweeps share: operands, chunks, and the price of the result."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nki_vision import cost
from nki_vision.hardware import MATMUL_MOVING_MAX, PSUM_BANK_BYTES, Chip
from nki_vision.plan.common.patterns import balanced, ceil_div
from nki_vision.plan.common.records import max_pool as records
from nki_vision.plan.max_pool.comparisons import Strip

Instruction: TypeAlias = records.Instruction
Operand: TypeAlias = records.Operand
Sweep: TypeAlias = records.Sweep
DType = np.dtype[Any]

# Two banks of float32, so PSUM holds the next chunk's tiles too. An instruction's start costs 3%.
CHUNK = 2 * PSUM_BANK_BYTES // 4
# Below this many elements, a copy to PSUM and the wait for it cost more than the cycles it saves.
FEWEST_FOR_PSUM = 160
ENGINES = ("vector", "scalar", "gpsimd")
_TWO_INPUTS = ("maximum", "greater", "multiply", "add", "copy_where")


class Frame(NamedTuple):
    """A stage sees each buffer as `[rows, length, inner]`, and works on `rows` from `first_row`."""

    first_row: int
    rows: int
    inner: int
    lengths: dict[str, int]

    def box(self, length: int) -> tuple[int, int, int]:
        return self.rows, length, self.inner

    def operand(self, strip: Strip, dtype: DType, prefix: str = "") -> Operand:
        """`strip` in its own buffer, or in one of the same shape whose name has a `prefix`."""
        row = self.lengths[strip.name] * self.inner
        offset = self.first_row * row + strip.start * self.inner
        return in_block(prefix + strip.name, dtype, offset, (row, strip.step * self.inner, 1))


# Equal operands are one object, which halves the memory of a plan.
@lru_cache(maxsize=1024)
def in_block(name: str, dtype: DType, offset: int, strides: tuple[int, ...]) -> Operand:
    return Operand(name, dtype.name, "block", offset, strides)


@lru_cache(maxsize=64)
def temporary(name: str, dtype: DType, in_psum: bool = False) -> Operand:
    return Operand(name, dtype.name, "psum" if in_psum else "sbuf")


def slab(lengths: Sequence[int], most: int) -> tuple[int, ...]:
    """The contiguous part of a box, of at most `most` elements, that cuts it most evenly."""
    part: list[int] = []
    for length in reversed(lengths):
        part.insert(0, balanced(length, max(1, most)))
        most //= length
    return tuple(part)


def chunk_limit(chip: Chip, dtype: DType) -> int:
    """From trn2 an instruction starts twice as slowly, and 16-bit ones run twice as fast."""
    wanted = CHUNK if chip.is_trn1 else CHUNK * 4 // max(2, dtype.itemsize)
    return max(1, min(wanted, chip.sbuf_bytes // 96))  # Temporaries leave most of SBUF to blocks.


def operands(sweep: Sweep) -> Iterator[Operand]:
    for each in sweep.instructions:
        yield from filter(None, (each.dst, each.first, each.second))


class Price(NamedTuple):
    """How long each of `ENGINES` is held, and by how many instructions."""

    ns: np.ndarray
    instructions: int


def price(chip: Chip, sweeps: Sequence[Sweep]) -> Price:
    ns, instructions = np.zeros(len(ENGINES)), 0
    for sweep in sweeps:
        chunks = prod(map(ceil_div, sweep.box, sweep.chunk))
        size = prod(sweep.box) / chunks
        innermost = max((dim for dim, length in enumerate(sweep.chunk) if length > 1), default=-1)
        # On trn1 a copy to PSUM stops Vector too, unless that has work which leaves PSUM alone.
        copies_stall = all(each.op != "reduce" for each in sweep.instructions)
        for each in sweep.instructions:
            if each.engine == "tensor":  # It keeps up with Vector, which is twice as slow.
                instructions += chunks * int(ceil_div(size, MATMUL_MOVING_MAX))
                continue
            count = chunks * (2 if each.op == "is_one" else 1)
            held = count * _duration_ns(chip, each, size, innermost)
            ns[ENGINES.index(each.engine)] += held
            if each.engine == "scalar" and each.dst.memory == "psum" and copies_stall:
                ns[ENGINES.index("vector")] += held
            instructions += count
    return Price(ns, instructions)


def _duration_ns(chip: Chip, instruction: Instruction, size: float, innermost: int) -> float:
    op, engine = instruction.op, instruction.engine
    tiles = [each for each in (instruction.dst, instruction.first, instruction.second) if each]
    dtypes = [np.dtype(each.dtype) for each in tiles]
    strides = [each.strides[innermost] if each.strides else 1 for each in tiles]
    in_sbuf, packed = all(each.memory != "psum" for each in tiles), max(strides) == 1
    rate: float = 1
    if op == "reduce":
        strides[-1] = instruction.window_stride
        rate = instruction.window_size * cost.reduce_rate("maximum", *dtypes)
    elif op in _TWO_INPUTS and engine == "gpsimd":
        rate = cost.GPSIMD_PAIR_CYCLES
    elif op in _TWO_INPUTS:
        rate = cost.tensor_tensor_rate(
            chip, op, *dtypes, from_psum=not in_sbuf, packed=packed and in_sbuf
        )
    elif op != "fill" and engine == "vector":
        rate = cost.copy_rate(chip, *dtypes, in_sbuf=in_sbuf, packed=packed)
    stride_bytes = max(stride * dtype.itemsize for stride, dtype in zip(strides, dtypes))
    return cost.compute_ns(chip, engine, rate * size, stride_bytes)
