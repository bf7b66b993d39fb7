"""Instructions that make values from a constant or from an element's position."""

from math import prod
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from nki_vision.cost import GPSIMD_START_CYCLES
from nki_vision.emulator.isa.compute import check_alike, choose_engine, issue
from nki_vision.emulator.isa.numerics import read, write
from nki_vision.emulator.machine.core import Core, in_kernel
from nki_vision.emulator.machine.errors import KernelError, check_int, split_pattern
from nki_vision.emulator.machine.layout import MAX_DIMS, pattern_values
from nki_vision.emulator.machine.names import INTEGERS, OPS, Engine, Op
from nki_vision.emulator.machine.tensor import Tensor
from nki_vision.hardware import MAX_IOTA_STEP

_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


@in_kernel
def memset(core: Core, dst: Tensor, value: float, engine: Engine = Engine.unknown) -> None:
    size = check_alike(dst)
    if dst.dtype in INTEGERS or type(value) is not float:
        check_int(value, f"the value for {dst}")
    if dst.dtype in INTEGERS:
        _check_range(dst, value)
    issue(core, choose_engine(core, engine, "vector", "gpsimd"), size, dst)
    if core.computes:
        dst.array()[...] = value if dst.dtype in INTEGERS else np.float32(value).astype(dst.dtype)


@in_kernel
def iota(
    core: Core, dst: Tensor, pattern: Any, offset: int = 0, channel_multiplier: int = 0
) -> None:
    size = check_alike(dst)
    ramp = _Ramp.checked(dst, pattern, offset, channel_multiplier)
    for extreme in ramp.extremes():
        _check_range(dst, extreme)
    issue(core, "gpsimd", GPSIMD_START_CYCLES + size, dst)
    if core.computes:
        values = ramp.values()
        write(dst, values if dst.dtype in INTEGERS else values.astype(np.float32))


@in_kernel
def affine_select(
    core: Core,
    dst: Tensor,
    pattern: Any,
    channel_multiplier: int,
    on_true_tile: Tensor,
    on_false_value: float,
    cmp_op: Op = OPS["equal"],
    offset: int = 0,
) -> None:
    size = check_alike(dst, on_true_tile=on_true_tile)
    ramp = _Ramp.checked(dst, pattern, offset, channel_multiplier)
    if type(cmp_op) is not Op or cmp_op.name not in _COMPARISONS:
        raise KernelError(f"cmp_op is {cmp_op!r}; it must be one of nl's comparisons")
    if type(on_false_value) not in (int, float):
        raise KernelError(f"on_false_value is {on_false_value!r}; it must be a Python number")
    issue(core, "gpsimd", GPSIMD_START_CYCLES + size, dst, on_true_tile)
    if core.computes:
        kept = cmp_op.ufunc(ramp.values(), 0)
        write(dst, np.where(kept, read(on_true_tile, (-1,)), np.float32(on_false_value)))


class _Ramp(NamedTuple):
    """`offset + sum(step * i)` over a tile's partitions and then its pattern."""

    offset: int
    steps: tuple[int, ...]
    counts: tuple[int, ...]

    @classmethod
    def checked(cls, dst: Tensor, pattern: Any, offset: int, channel_multiplier: int) -> "_Ramp":
        steps, counts = split_pattern(pattern)
        if len(counts) >= MAX_DIMS or min(counts) < 1 or prod(counts) != dst.layout.free_size:
            raise KernelError(
                f"pattern {pattern} must be up to {MAX_DIMS - 1} pairs whose counts multiply to "
                f"the free size of {dst}"
            )
        if min(steps) < -MAX_IOTA_STEP - 1 or max(steps) > MAX_IOTA_STEP:
            raise KernelError(
                f"pattern {pattern} has a step outside 16 bits; count in small steps, and then "
                "multiply in int32 on GpSimd"
            )
        steps = (check_int(channel_multiplier, "channel_multiplier"), *steps)
        ramp = cls(check_int(offset, "offset"), steps, (dst.shape[0], *counts))
        for extreme in ramp.extremes():
            check_int(extreme, "a value")
        return ramp

    def extremes(self) -> list[int]:
        reaches = [step * (count - 1) for step, count in zip(self.steps, self.counts)]
        return [self.offset + sum(pick(0, reach) for reach in reaches) for pick in (min, max)]

    def values(self) -> np.ndarray:
        return self.offset + pattern_values(self.steps, self.counts)


def _check_range(dst: Tensor, value: float) -> None:
    limits = np.iinfo(dst.dtype) if dst.dtype in INTEGERS else ml_dtypes.finfo(dst.dtype)
    if not float(limits.min) <= value <= float(limits.max):
        raise KernelError(f"the value {value} is outside the range of dst {dst}")
