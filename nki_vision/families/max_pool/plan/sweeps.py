"""What the writers of sweeps share: operands, chunks, and the price of the result."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nki_vision import cost
from nki_vision.families.max_pool import records
from nki_vision.families.max_pool.plan.comparisons import AxisStrip
from nki_vision.families.max_pool.plan.passes import MaxMethod
from nki_vision.hardware import INT32, MATMUL_MOVING_MAX, PSUM_BANK_BYTES, Chip
from nki_vision.planning.patterns import balanced, ceil_div, merged_pairs

FlatBuffer: TypeAlias = records.FlatBuffer
SweepOp: TypeAlias = records.SweepOp
BoxView: TypeAlias = records.BoxView
Sweep: TypeAlias = records.Sweep
DType = np.dtype[Any]

# Two banks of float32, so PSUM holds the next chunk's tiles too. An instruction's start costs 3%.
CHUNK = 2 * PSUM_BANK_BYTES // 4
_SBUF_IN_CHUNKS = 80  # Five temporaries of 4-byte elements then take a quarter of SBUF at most.
_PSUM_CYCLES = cost.RESULT_CYCLES  # A copy to PSUM must save more than the wait for it.
_ENGINES = ("vector", "scalar", "gpsimd")
_TWO_INPUTS = ("maximum", "greater", "multiply", "add", "copy_where")


class Frame(NamedTuple):
    """A stage sees each buffer as `[rows, length, inner]`, and works on `rows` from `first_row`."""

    first_row: int
    rows: int
    inner: int
    lengths: dict[str, int]
    chunk: int

    def box(self, length: int) -> tuple[int, int, int]:
        return self.rows, length, self.inner

    def sweep(self, length: int, instructions: Sequence[SweepOp]) -> Sweep:
        return Sweep(self.box(length), slab(self.box(length), self.chunk), tuple(instructions))

    def is_worth_psum(self, length: int, cycles_saved: float) -> bool:
        """For so many cycles on each element. A lone column's long stride doubles them."""
        is_column = length == self.inner == 1
        return prod(self.box(length)) * (1 + is_column) * cycles_saved >= _PSUM_CYCLES

    def operand(self, strip: AxisStrip, dtype: DType, prefix: str = "") -> BoxView:
        """`strip` in its own buffer, or in one of the same shape whose name has a `prefix`."""
        row = self.lengths[strip.name] * self.inner
        offset = self.first_row * row + strip.start * self.inner
        return in_block(prefix + strip.name, dtype, offset, (row, strip.step * self.inner, 1))


# Equal operands are one object, which halves the memory of a plan.
@lru_cache(maxsize=1024)
def in_block(name: str, dtype: DType, offset: int, strides: tuple[int, ...]) -> BoxView:
    return BoxView(name, dtype.name, "block", offset, strides)


@lru_cache(maxsize=64)
def temporary(name: str, dtype: DType, in_psum: bool = False) -> BoxView:
    return BoxView(name, dtype.name, "psum" if in_psum else "sbuf")


def slab(lengths: Sequence[int], most: int) -> tuple[int, ...]:
    """The contiguous part of a box, of at most `most` elements, that cuts it most evenly."""
    part: list[int] = []
    for length in reversed(lengths):
        part.insert(0, balanced(length, max(1, most)))
        most //= length
    return tuple(part)


def chunk_limit(method: MaxMethod, stride: int) -> int:
    """Longer where 16-bit data runs at double rate, and for trn1's work on winners at stride 1.

    Elsewhere they would keep the engines waiting for each other, or for a load.
    """
    is_long = method.is_double_rate or (
        method.chip.is_trn1 and method.kind.has_masks and stride == 1
    )
    return min(CHUNK * (1 + is_long), ceil_div(method.chip.sbuf_bytes, _SBUF_IN_CHUNKS))


def over(
    buffer: FlatBuffer, op: str, engine: str, scalar: FlatBuffer | None = None, value: float = 0.0
) -> Sweep:
    """One instruction in place over a whole buffer, whose second input may be one element."""
    dtype = np.dtype(buffer.dtype)
    dst = in_block(buffer.name, dtype, 0, (1,))
    inputs = (dst, in_block(scalar.name, dtype, 0, (0,))) if scalar else ()
    instruction = SweepOp(op, engine, dst, *inputs, value=value)
    return Sweep((buffer.size,), (buffer.size,), (instruction,))


def number(box: Sequence[int], strides: Sequence[int]) -> Sweep:
    """Write to "index_x" the position of each input, at these strides."""
    pattern = merged_pairs(zip(strides, box)) or ((0, 1),)
    dst = in_block("index_x", INT32, 0, (1,))
    return Sweep((prod(box),), (prod(box),), (SweepOp("iota", "gpsimd", dst, pattern=pattern),))


def fixed_buffers(
    sweeps: Sequence[Sweep], partitions: int
) -> Iterator[tuple[FlatBuffer, list[Sweep]]]:
    """The buffers that all tiles share, and what fills them: constants, and SBUF's temporaries."""
    words: dict[str, int] = {}
    for sweep, each in ((s, each) for s in sweeps for each in operands(s) if each.memory == "sbuf"):
        size = ceil_div(prod(sweep.chunk) * np.dtype(each.dtype).itemsize, 4)
        words[each.name] = max(size, words.get(each.name, 0))
    yield from ((FlatBuffer(name, size, "float32"), []) for name, size in words.items())
    instructions = [each for sweep in sweeps for each in sweep.instructions]
    ones, identity = (
        FlatBuffer("ones", 1, "float32"),
        FlatBuffer("identity", partitions, "bfloat16"),
    )
    if any(each.op.startswith("is_") for each in instructions):
        yield ones, [over(ones, "fill", "vector", value=1.0)]
    if any(each.engine == "tensor" for each in instructions):
        yield identity, [over(identity, "identity", "gpsimd")]


def nbytes(buffer: FlatBuffer) -> int:
    return buffer.size * np.dtype(buffer.dtype).itemsize


def operands(sweep: Sweep) -> Iterator[BoxView]:
    for each in sweep.instructions:
        yield from filter(None, (each.dst, each.first, each.second))


def price(chip: Chip, sweeps: Sequence[Sweep]) -> tuple[np.ndarray, int]:
    """How long each of `_ENGINES` is held, and the number of instructions."""
    ns, instructions = np.zeros(len(_ENGINES)), 0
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
            ns[_ENGINES.index(each.engine)] += held
            if each.engine == "scalar" and each.dst.memory == "psum" and copies_stall:
                ns[_ENGINES.index("vector")] += held + count * cost.result_ns(chip, "scalar")
            instructions += count
    return ns, instructions


def _duration_ns(chip: Chip, instruction: SweepOp, size: float, innermost: int) -> float:
    op, engine = instruction.op, instruction.engine
    tiles = [each for each in (instruction.dst, instruction.first, instruction.second) if each]
    dtypes = [np.dtype(each.dtype) for each in tiles]
    strides = [each.strides[innermost] if each.strides else 1 for each in tiles]
    in_sbuf, packed = all(each.memory != "psum" for each in tiles), max(strides) == 1
    rate: float = 1
    if op == "reduce":
        ((strides[-1], window),) = instruction.pattern
        rate = window * cost.reduce_rate("maximum", *dtypes)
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
