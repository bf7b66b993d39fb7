"""Instructions that make values out of nothing."""

from math import prod
from typing import Any

import ml_dtypes
import numpy as np

from nki_vision.emulator.compute import check_alike, choose_engine, issue
from nki_vision.emulator.core import Core, in_kernel
from nki_vision.emulator.errors import KernelError, check_int, split_pattern
from nki_vision.emulator.layout import MAX_DIMS, pattern_values
from nki_vision.emulator.names import INTEGERS, Engine
from nki_vision.emulator.numerics import write
from nki_vision.emulator.tensor import Tensor
from nki_vision.hardware import GPSIMD_START_CYCLES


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
    steps, counts = split_pattern(pattern)
    if len(counts) >= MAX_DIMS or min(counts) < 1 or prod(counts) != size:
        raise KernelError(
            f"pattern {pattern} must be up to {MAX_DIMS - 1} pairs whose counts multiply to the "
            f"free size of {dst}"
        )
    check_int(offset, "offset")
    steps = (check_int(channel_multiplier, "channel_multiplier"), *steps)
    counts = (dst.shape[0], *counts)
    for pick in (min, max):
        extreme = offset + sum(pick(0, step * (count - 1)) for step, count in zip(steps, counts))
        _check_range(dst, check_int(extreme, "a value"))
    issue(core, "gpsimd", GPSIMD_START_CYCLES + size, dst)
    if core.computes:
        values = offset + pattern_values(steps, counts)
        write(dst, values if dst.dtype in INTEGERS else values.astype(np.float32))


def _check_range(dst: Tensor, value: float) -> None:
    limits = np.iinfo(dst.dtype) if dst.dtype in INTEGERS else ml_dtypes.finfo(dst.dtype)
    if not float(limits.min) <= value <= float(limits.max):
        raise KernelError(f"the value {value} is outside the range of dst {dst}")
