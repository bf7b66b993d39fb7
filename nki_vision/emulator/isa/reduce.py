"""`tensor_reduce`."""

from math import prod

import numpy as np

from nki_vision.cost import reduce_rate
from nki_vision.emulator.isa.compute import check_op, check_tile, issue
from nki_vision.emulator.isa.maximum import fold
from nki_vision.emulator.isa.numerics import apply, read, write
from nki_vision.emulator.machine.core import Core, in_kernel
from nki_vision.emulator.machine.errors import KernelError, check_ints
from nki_vision.emulator.machine.names import Op
from nki_vision.emulator.machine.tensor import Tensor

_REDUCERS = ("add", "maximum", "minimum")
# NumPy reduces a short last axis slowly; up to this length a pass for each position is faster.
_SHORT_WINDOW = 32


@in_kernel
def tensor_reduce(
    core: Core, dst: Tensor, op: Op, data: Tensor, axis: int | tuple[int, ...]
) -> None:
    check_tile("dst", dst)
    check_tile("data", data)
    check_op("op", op, (dst, data))
    if op.name not in _REDUCERS:
        raise KernelError(f"{op} cannot reduce; use one of {', '.join(_REDUCERS)}")
    kept = _kept_shape(data, axis)
    if dst.shape[0] != data.shape[0] or dst.size != prod(kept):
        raise KernelError(f"dst {dst} must have one element for each result, {kept}")
    rate = reduce_rate(op.name, dst.dtype, data.dtype)
    issue(core, "vector", data.layout.free_size * rate, dst, data)
    if core.computes:
        write(dst, _reduce(op, read(data, data.shape), kept))


def _kept_shape(data: Tensor, axis: int | tuple[int, ...]) -> tuple[int, ...]:
    axes = check_ints((axis,) if type(axis) is int else axis, "axis")
    first = data.ndim - len(axes)
    if not axes or first < 1 or sorted(axes) != list(range(first, data.ndim)):
        raise KernelError(f"axis {axis} must name a trailing run of the free dimensions of {data}")
    return data.shape[:first]


def _reduce(op: Op, values: np.ndarray, kept: tuple[int, ...]) -> np.ndarray:
    window = values.shape[len(kept) :]
    if prod(window) > _SHORT_WINDOW:
        return fold(op.ufunc, values.reshape(*kept, -1))
    result, *rest = (values[(..., *position)] for position in np.ndindex(window))
    for part in rest:
        result = apply(op, result, part)
    return result
