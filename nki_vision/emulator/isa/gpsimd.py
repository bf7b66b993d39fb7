"""The instructions that only GpSimd has: values made from positions, and gathers."""

from math import prod
from typing import Any

import numpy as np

from nki_vision.cost import GPSIMD_START_CYCLES, gather_cycles
from nki_vision.emulator.isa.compute import check_alike, check_tile, issue
from nki_vision.emulator.isa.numerics import apply, read, write
from nki_vision.emulator.machine import names
from nki_vision.emulator.machine.core import Core, in_kernel
from nki_vision.emulator.machine.errors import KernelError, check_int, split_pattern
from nki_vision.emulator.machine.layout import MAX_DIMS, Ints, pattern_values
from nki_vision.emulator.machine.names import INTEGERS, UINT32, Name
from nki_vision.emulator.machine.tensor import Tensor
from nki_vision.hardware import GATHER_MAX, MAX_IOTA_STEP


@in_kernel
def iota(
    core: Core, dst: Tensor, pattern: Any, offset: int = 0, channel_multiplier: int = 0
) -> None:
    size = check_alike(dst)
    steps, counts, extremes = _ramp(dst, pattern, offset, channel_multiplier)
    for value in extremes:
        names.check_range(dst.dtype, value)
    issue(core, "gpsimd", GPSIMD_START_CYCLES + size, dst)
    if core.computes:
        values = offset + pattern_values(steps, counts)
        write(dst, values if dst.dtype in INTEGERS else values.astype(np.float32))


@in_kernel
def affine_select(
    core: Core,
    dst: Tensor,
    pattern: Any,
    channel_multiplier: int,
    on_true_tile: Tensor,
    on_false_value: float,
    cmp_op: Name = names.EQUAL,
    offset: int = 0,
) -> None:
    size = check_alike(dst, on_true_tile=on_true_tile)
    steps, counts, _ = _ramp(dst, pattern, offset, channel_multiplier)
    names.check_op("cmp_op", cmp_op, names.COMPARISONS)
    if type(on_false_value) not in (int, float):
        raise KernelError(f"on_false_value is {on_false_value!r}; it must be a Python number")
    issue(core, "gpsimd", GPSIMD_START_CYCLES + size, dst, on_true_tile)
    if core.computes:
        kept = apply(cmp_op, offset + pattern_values(steps, counts), np.array(0))
        write(dst, np.where(kept, read(on_true_tile, (-1,)), np.float32(on_false_value)))


@in_kernel
def nc_n_gather(core: Core, dst: Tensor, data: Tensor, indices: Tensor) -> None:
    size = check_alike(dst, indices=indices)
    check_tile("data", data)
    if data.shape[0] != dst.shape[0] or data.dtype != dst.dtype:
        raise KernelError(f"data {data} and dst {dst} must agree in partitions and dtype")
    if indices.dtype != UINT32:
        raise KernelError(f"indices {indices} must be uint32")
    if size > GATHER_MAX:
        raise KernelError(
            f"dst {dst} has more than {GATHER_MAX} results in a partition, which real chips get "
            "wrong; gather in several calls"
        )
    issue(core, "gpsimd", gather_cycles(size), dst, data, indices)
    if core.computes:
        flat = (dst.shape[0], -1)
        picks = read(indices, flat, UINT32)
        if picks.max() >= data.layout.free_size:
            raise KernelError(f"index {picks.max()} must be below the free size of data {data}")
        write(dst, np.take_along_axis(read(data, flat, data.dtype), picks, axis=1))


def _ramp(dst: Tensor, pattern: Any, offset: int, partition_step: int) -> tuple[Ints, Ints, Ints]:
    """The steps and counts over partitions and then `pattern`, and the least and greatest value."""
    steps, counts = split_pattern(pattern)
    if len(counts) >= MAX_DIMS or min(counts) < 1 or prod(counts) != dst.layout.free_size:
        raise KernelError(
            f"pattern {pattern} must be up to {MAX_DIMS - 1} pairs whose counts multiply to the "
            f"free size of {dst}"
        )
    if min(steps) < -MAX_IOTA_STEP - 1 or max(steps) > MAX_IOTA_STEP:
        raise KernelError(
            f"pattern {pattern} has a step outside 16 bits; count in small steps, and then "
            "multiply in int32 on GpSimd"
        )
    steps = (check_int(partition_step, "channel_multiplier"), *steps)
    counts = (dst.shape[0], *counts)
    reaches = [step * (count - 1) for step, count in zip(steps, counts)]
    least = check_int(offset, "offset") + sum(reach for reach in reaches if reach < 0)
    greatest = offset + sum(reach for reach in reaches if reach > 0)
    return steps, counts, (check_int(least, "a value"), check_int(greatest, "a value"))
