"""What the writers of sweeps share: views, chunks, constants, and the price of the result."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nki_vision import cost
from nki_vision.families.max_pool import records
from nki_vision.families.max_pool.plan.comparisons import AxisStrip
from nki_vision.families.max_pool.plan.passes import MaxMethod
from nki_vision.hardware import (
    FLOAT32,
    INT32,
    MATMUL_MOVING_MAX,
    MAX_IOTA_STEP,
    PSUM_BANK_BYTES,
    Chip,
)
from nki_vision.planning.estimate import Usage
from nki_vision.planning.patterns import balanced, ceil_div, packed_strides

FlatBuffer: TypeAlias = records.FlatBuffer
SweepOp: TypeAlias = records.SweepOp
BoxView: TypeAlias = records.BoxView
Sweep: TypeAlias = records.Sweep
DType = np.dtype[Any]

UINT16, UINT32 = np.dtype(np.uint16), np.dtype(np.uint32)

# Two banks of float32, so PSUM holds the next chunk's tiles too. An instruction's start costs 3%.
CHUNK = 2 * PSUM_BANK_BYTES // 4
_SBUF_IN_CHUNKS = 80  # Five temporaries of 4-byte elements then take a quarter of SBUF at most.


class Frame(NamedTuple):
    """A stage sees each buffer as `[rows, length, inner]`, and works on `rows` from `first_row`.

    `leads` are the elements before that in a buffer, if any.
    """

    first_row: int
    rows: int
    inner: int
    lengths: dict[str, int]
    chunk: int
    leads: dict[str, int]

    def box(self, length: int) -> tuple[int, int, int]:
        return self.rows, length, self.inner

    def sweep(self, length: int, ops: Sequence[SweepOp]) -> Sweep:
        return sweep_of(self.box(length), slab(self.box(length), self.chunk), ops)

    def is_worth_a_copy(self, length: int, cycles_saved: float) -> bool:
        """Whether so many cycles on each element outweigh the wait for one more result.

        A lone column's long stride doubles them.
        """
        if length == self.inner == 1:
            cycles_saved *= 2
        return prod(self.box(length)) * cycles_saved >= cost.RESULT_CYCLES

    def view(self, strip: AxisStrip, dtype: DType, prefix: str = "") -> BoxView:
        """`strip` in its own buffer, or in one of the same shape whose name has a `prefix`."""
        row = self.lengths[strip.name] * self.inner
        offset = self.leads.get(strip.name, 0) + self.first_row * row + strip.start * self.inner
        return in_block(prefix + strip.name, dtype, offset, (row, strip.step * self.inner, 1))


# Equal views are one object, which halves the memory of a plan.
@lru_cache(maxsize=1024)
def in_block(name: str, dtype: DType, offset: int, strides: tuple[int, ...]) -> BoxView:
    return BoxView(name, dtype.name, "block", offset, strides)


@lru_cache(maxsize=64)
def temporary(name: str, dtype: DType, in_psum: bool = False) -> BoxView:
    return BoxView(f"psum_{name}" if in_psum else name, dtype.name, "psum" if in_psum else "sbuf")


def constant(value: int, dtype: DType, dims: int) -> BoxView:
    """One element for a whole box, in a buffer named by its value."""
    return in_block(f"={value}", dtype, 0, (0,) * dims)


def copy(method: MaxMethod, dst: BoxView, data: BoxView) -> SweepOp:
    """From trn2 GpSimd runs beside the other engines, and spares Scalar."""
    if method.chip.is_trn1 or dst.dtype != data.dtype:
        return activation("copy", dst, data)
    return SweepOp("copy", "gpsimd", dst, data)


def fill(method: MaxMethod, dst: BoxView, value: float) -> SweepOp:
    """On an engine that runs beside Vector."""
    return activation("copy", dst, constant(1, FLOAT32, len(dst.strides)), value)


def as_bits(view: BoxView) -> BoxView:
    """The same elements as unsigned integers."""
    bits = f"uint{8 * np.dtype(view.dtype).itemsize}"
    return BoxView(view.name, bits, view.memory, view.offset, view.strides)


def activation(name: str, dst: BoxView, data: BoxView, scale: float = 1, bias: int = 0) -> SweepOp:
    """Scalar's `name(data * scale + bias)`. The bias lies in a buffer named by its value."""
    return SweepOp(name, "scalar", dst, data, value=float(scale), bias=f"={bias}" if bias else "")


def sweep_of(box: Sequence[int], chunk: Sequence[int], ops: Sequence[SweepOp]) -> Sweep:
    in_psum = {op.dst.name: op.dst for op in ops if op.dst.memory == "psum"}
    return Sweep(tuple(box), tuple(chunk), tuple(in_psum.values()), tuple(ops))


def slab(lengths: Sequence[int], most: int) -> tuple[int, ...]:
    """The contiguous part of a box, of at most `most` elements, that cuts it most evenly."""
    part: list[int] = []
    for length in reversed(lengths):
        part.insert(0, balanced(length, max(1, most)))
        most //= length
    return tuple(part)


def innermost(chunk: Sequence[int]) -> int:
    """The last dimension that an instruction sees."""
    return max((dim for dim, length in enumerate(chunk) if length > 1), default=-1)


def chunk_limit(method: MaxMethod, stride: int) -> int:
    """Longer where 16-bit data runs at double rate, and for trn1's work on winners at stride 1.

    Elsewhere they would keep the engines waiting for each other, or for a load.
    """
    is_dense = method.chip.is_trn1 and method.kind.has_masks and stride == 1
    longest = 2 * CHUNK if method.is_double_rate or is_dense else CHUNK
    return min(longest, ceil_div(method.chip.sbuf_bytes, _SBUF_IN_CHUNKS))


def over(
    buffer: FlatBuffer, name: str, engine: str, scalar: FlatBuffer | None = None, value: float = 0.0
) -> Sweep:
    """One instruction in place over a whole buffer, whose second input may be one element."""
    dtype = np.dtype(buffer.dtype)
    dst = in_block(buffer.name, dtype, 0, (1,))
    inputs = (dst, in_block(scalar.name, dtype, 0, (0,))) if scalar else ()
    return sweep_of(
        [buffer.size], [buffer.size], [SweepOp(name, engine, dst, *inputs, value=value)]
    )


def number(box: Sequence[int], strides: Sequence[int]) -> Sweep:
    """Write to "index_x" the position of each input. A step too long for `iota` is its offset."""
    chunk = [1 if stride > MAX_IOTA_STEP else length for length, stride in zip(box, strides)]
    dst = in_block("index_x", INT32, 0, tuple(packed_strides(box)))
    ramp = in_block("index_x", INT32, 0, tuple(strides))
    return sweep_of(box, chunk, [SweepOp("iota", "gpsimd", dst, ramp)])


def fixed_buffers(sweeps: Sequence[Sweep], partitions: int) -> dict[FlatBuffer, list[Sweep]]:
    """The buffers that all tiles share, and what fills them: constants, and SBUF's temporaries."""
    words: dict[str, int] = {}
    fixed = {}
    for sweep in sweeps:
        for view in views(sweep):
            if view.memory == "sbuf":
                size = ceil_div(prod(sweep.chunk), view.in_element) * np.dtype(view.dtype).itemsize
                words[view.name] = max(ceil_div(size, 4), words.get(view.name, 0))
            elif view.name.startswith("="):
                element = FlatBuffer(view.name, 1, view.dtype)
                fixed[element] = [over(element, "fill", "vector", value=int(view.name[1:]))]
        for op in sweep.ops:
            if op.bias.startswith("="):
                bias = FlatBuffer(op.bias, 1, "float32")
                fixed[bias] = [over(bias, "fill", "vector", value=float(op.bias[1:]))]
            if op.bias == "is_first":  # 1 in the first block of each row, and else 0
                flag, zero = FlatBuffer(op.bias, 1, "float32"), FlatBuffer("zero", 1, "float32")
                dst, src = (in_block(buffer.name, FLOAT32, 0, (1,)) for buffer in (flag, zero))
                fixed[zero] = [over(zero, "fill", "vector")]
                fixed[flag] = [over(flag, "fill", "vector", value=1.0)]
                fixed[flag].append(sweep_of([1], [1], [SweepOp("next", "dma", dst, src)]))
            if op.engine == "tensor":
                identity = FlatBuffer("identity", partitions, "bfloat16")
                fixed[identity] = [over(identity, "identity", "gpsimd")]
    return {FlatBuffer(name, 2 * size, "float32"): [] for name, size in words.items()} | fixed


def nbytes(buffer: FlatBuffer) -> int:
    return buffer.size * np.dtype(buffer.dtype).itemsize


def views(sweep: Sweep) -> Iterator[BoxView]:
    for op in sweep.ops:
        yield from filter(None, (op.dst, op.first, op.second))


def price(chip: Chip, sweeps: Sequence[Sweep]) -> Usage:
    held_ns, instructions = (
        dict.fromkeys(("tensor_ns", "vector_ns", "scalar_ns", "gpsimd_ns"), 0.0),
        0,
    )
    for sweep in sweeps:
        chunks = prod(map(ceil_div, sweep.box, sweep.chunk))
        size = prod(sweep.box) / chunks
        # On trn1 a copy to PSUM stops Vector too, unless that has work which leaves PSUM alone.
        copies_stall = all(op.name != "reduce" for op in sweep.ops)
        for op in sweep.ops:
            ns = chunks * _duration_ns(chip, op, size / op.dst.in_element, innermost(sweep.chunk))
            held_ns[f"{op.engine}_ns"] += ns
            if op.engine == "scalar" and op.dst.memory == "psum" and copies_stall:
                held_ns["vector_ns"] += ns + chunks * cost.result_ns(chip, "scalar")
            pieces = int(ceil_div(size, MATMUL_MOVING_MAX)) if op.engine == "tensor" else 1
            instructions += chunks * pieces
    return Usage(**held_ns, instructions=instructions)


def _duration_ns(chip: Chip, op: SweepOp, size: float, last_dim: int) -> float:
    tiles = [view for view in (op.dst, op.first, op.second) if view]
    dtypes = [np.dtype(view.dtype) for view in tiles]
    strides = [view.strides[last_dim] if view.strides else 1 for view in tiles]
    in_sbuf, packed = all(view.memory != "psum" for view in tiles), max(strides) == 1
    rate: float = 1
    if op.name == "reduce":
        ((strides[-1], window),) = op.window
        rate = window * cost.reduce_rate("maximum", *dtypes)
    elif op.second and op.engine == "gpsimd":
        rate = cost.GPSIMD_PAIR_CYCLES
    elif op.second:
        from_psum = "psum" in (op.first.memory, op.second.memory)
        rate = cost.tensor_tensor_rate(
            chip, op.name, *dtypes, from_psum=from_psum, packed=packed and in_sbuf
        )
    elif op.first and op.engine == "vector":
        rate = cost.copy_rate(chip, *dtypes, in_sbuf=in_sbuf, packed=packed)
    stride_bytes = max(stride * dtype.itemsize for stride, dtype in zip(strides, dtypes))
    return cost.compute_ns(chip, op.engine, rate * size, stride_bytes)
