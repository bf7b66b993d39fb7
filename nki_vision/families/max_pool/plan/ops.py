"""The instructions of sweeps: their operands, their chunks, their room and their price."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from operator import mul
from typing import Any, TypeAlias

import numpy as np

from nki_vision import cost
from nki_vision.families.max_pool import records
from nki_vision.families.max_pool.plan.passes import MaxPass
from nki_vision.families.max_pool.plan.stages import MaxStage
from nki_vision.hardware import MATMUL_MOVING_MAX, PSUM_BANK_BYTES, Chip
from nki_vision.planning.estimate import Usage
from nki_vision.planning.patterns import balanced, ceil_div, packed_strides

SweepOp: TypeAlias = records.SweepOp
BoxView: TypeAlias = records.BoxView
Sweep: TypeAlias = records.Sweep

# Two banks of float32, so PSUM holds the next chunk's tiles too. An instruction's start costs 3%.
CHUNK = 2 * PSUM_BANK_BYTES // 4
EVERYWHERE = (0,) * 5  # the strides of one element that stands for any box


def view(job: MaxPass, buffer: str, strides: Iterable[int], offset: int = 0) -> BoxView:
    return BoxView(buffer, job.dtype_of(buffer).name, "block", offset, tuple(strides))


def temporary(name: str, dtype: str, in_psum: bool = False) -> BoxView:
    return BoxView(f"psum_{name}" if in_psum else name, dtype, "psum" if in_psum else "sbuf")


def constant(value: int, dtype: str = "float32") -> BoxView:
    """It lies in a buffer that is named by its value."""
    return BoxView(f"={value}", dtype, "block", 0, EVERYWHERE)


def as_bits(tile: BoxView) -> BoxView:
    """The same elements as unsigned integers."""
    return replace(tile, dtype=f"uint{8 * np.dtype(tile.dtype).itemsize}")


def vector(name: str, *tiles: Any, **options: Any) -> SweepOp:
    return SweepOp(name, "vector", *tiles, **options)


def scalar(name: str, dst: BoxView, data: BoxView, scale: float = 1, bias: int = 0) -> SweepOp:
    """`name(data * scale + bias)`."""
    op = SweepOp(name, "scalar", dst, data, value=float(scale))
    return replace(op, second=constant(bias)) if bias else op


def copy(chip: Chip, dst: BoxView, data: BoxView) -> SweepOp:
    """From trn2 GpSimd runs beside the other engines, and spares Scalar."""
    if chip.is_trn1 or dst.dtype != data.dtype:
        return scalar("copy", dst, data)
    return SweepOp("copy", "gpsimd", dst, data)


def fill(dst: BoxView, value: float) -> SweepOp:
    """On an engine that runs beside Vector."""
    return scalar("copy", dst, constant(1), value)


def reduce(dst: BoxView, terms: Sequence[BoxView]) -> SweepOp:
    """The maximum of views that lie evenly apart."""
    gap = terms[1].offset - terms[0].offset if len(terms) > 1 else 1
    return vector("reduce", dst, terms[0], window=((gap, len(terms)),))


def slab(box: Sequence[int], most: int, strides: Sequence[int] = ()) -> tuple[int, ...]:
    """The part of a box, of at most `most` elements, that cuts it most evenly.

    It is contiguous in row-major order, or in that of `strides`.
    """
    part, strides = list(box), strides or packed_strides(box)
    for dim in sorted(range(len(box)), key=strides.__getitem__):
        part[dim] = balanced(box[dim], max(1, most))
        most //= box[dim]
    return tuple(part)


def sweep(box: Sequence[int], steps: Iterable[SweepOp], chunk: Sequence[int] = ()) -> Sweep:
    """Without a `chunk`, each instruction takes the whole box."""
    steps = tuple(steps)
    in_psum = {op.dst.name: op.dst for op in steps if op.dst.memory == "psum"}
    return Sweep(tuple(box), tuple(chunk or box), tuple(in_psum.values()), steps)


def innermost(chunk: Sequence[int]) -> int:
    """The last dimension that an instruction sees."""
    return max((dim for dim, length in enumerate(chunk) if length > 1), default=-1)


def like_boxes(
    stages: Sequence[MaxStage], x: BoxView, y: BoxView
) -> Iterator[tuple[list[int], BoxView, list[BoxView]]]:
    """A pool from `x` to `y`, with a stage for each dimension, in boxes of like windows.

    With each box come its view of `y`, and one of `x` for each real position of a window.
    """
    steps = tuple(stage.stride * stride for stage, stride in zip(stages, x.strides))
    for windows in product(*(stage.like_windows() for stage in stages)):
        firsts = [first for first, _ in windows]
        offsets = [sum(map(mul, at, x.strides)) for at in product(*map(_real, stages, firsts))]
        terms = [replace(x, offset=offset, strides=steps) for offset in offsets]
        dst = replace(y, offset=sum(map(mul, firsts, y.strides)))
        yield [end - first for first, end in windows], dst, terms


def _real(stage: MaxStage, window: int) -> list[int]:
    start = window * stage.stride - stage.low
    return [start + offset * stage.dilation for offset in range(*stage.real_offsets(window))]


def operands(sweeps: Iterable[Sweep]) -> Iterator[BoxView]:
    for op in (op for sweep in sweeps for op in sweep.ops):
        yield from filter(None, (op.dst, op.first, op.second))


def written_bytes(sweeps: Iterable[Sweep], memory: str = "block") -> dict[str, int]:
    """How far the sweeps write into each buffer in that memory."""
    reach: dict[str, int] = defaultdict(int)
    for sweep in sweeps:
        for dst in (op.dst for op in sweep.ops if op.dst.memory == memory):
            last = sum((length - 1) * stride for length, stride in zip(sweep.box, dst.strides))
            size = dst.offset + last + 1 if memory == "block" else prod(sweep.chunk)
            nbytes = ceil_div(size, dst.in_element) * np.dtype(dst.dtype).itemsize
            reach[dst.name] = max(reach[dst.name], nbytes)
    return reach


def price(chip: Chip, sweeps: Iterable[Sweep]) -> Usage:
    used: dict[str, float] = defaultdict(float)
    for sweep in sweeps:
        chunks = prod(map(ceil_div, sweep.box, sweep.chunk))
        size = prod(sweep.box) / chunks
        # On trn1 a copy to PSUM stops Vector too, unless that has work which leaves PSUM alone.
        copies_stall = all(op.name != "reduce" for op in sweep.ops)
        for op in sweep.ops:
            ns = chunks * _duration_ns(chip, op, size / op.dst.in_element, innermost(sweep.chunk))
            used[f"{op.engine}_ns"] += ns
            matmuls = ceil_div(size, MATMUL_MOVING_MAX) if op.engine == "tensor" else 1
            used["instructions"] += chunks * matmuls
            if op.engine == "scalar" and op.dst.memory == "psum" and copies_stall:
                used["vector_ns"] += ns + chunks * cost.result_ns(chip, "scalar")
    return Usage(**used)


def _duration_ns(chip: Chip, op: SweepOp, size: float, last_dim: int) -> float:
    tiles = [tile for tile in (op.dst, op.first, op.second) if tile]
    dtypes = [np.dtype(tile.dtype) for tile in tiles]
    strides = [tile.strides[last_dim] if tile.strides else 1 for tile in tiles]
    in_sbuf, packed = all(tile.memory != "psum" for tile in tiles), max(strides) == 1
    rate: float = 1
    if op.name == "reduce":
        ((strides[-1], window),) = op.window
        rate = window * cost.reduce_rate("maximum", *dtypes)
    elif op.second and op.engine == "gpsimd":
        rate = cost.GPSIMD_PAIR_CYCLES
    elif op.second and op.engine == "vector":
        from_psum, packed = "psum" in (op.first.memory, op.second.memory), packed and in_sbuf
        rate = cost.tensor_tensor_rate(chip, op.name, *dtypes, from_psum=from_psum, packed=packed)
    elif op.first and op.engine == "vector":
        rate = cost.copy_rate(chip, *dtypes, in_sbuf=in_sbuf, packed=packed)
    stride_bytes = max(stride * dtype.itemsize for stride, dtype in zip(strides, dtypes))
    return cost.compute_ns(chip, op.engine, rate * size, stride_bytes)
