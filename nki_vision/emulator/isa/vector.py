"""The instructions of the Vector and Scalar engines, some of which GpSimd can run too."""

from functools import partial, reduce
from math import prod
from typing import Any

import numpy as np

from nki_vision import cost
from nki_vision.emulator.isa.compute import check_alike, check_tile, choose_engine, issue
from nki_vision.emulator.isa.numerics import apply, copy, read, write
from nki_vision.emulator.machine import names
from nki_vision.emulator.machine.core import Core, in_kernel
from nki_vision.emulator.machine.errors import KernelError, check_int, check_ints
from nki_vision.emulator.machine.names import INTEGERS, PSUM, SBUF, Engine, Name, check_op
from nki_vision.emulator.machine.tensor import Tensor
from nki_vision.hardware import FLOAT32, INT32

Scalar = Tensor | float

# NumPy reduces a short last axis slowly; up to this length a pass for each position is faster.
_SHORT_WINDOW = 32


@in_kernel
def memset(core: Core, dst: Tensor, value: Any, engine: Engine = Engine.unknown) -> None:
    size = check_alike(dst)
    if dst.dtype in INTEGERS:
        names.check_range(dst.dtype, check_int(value, "value"))
    elif type(value) is not float:
        check_int(value, "value")
    issue(core, choose_engine(engine, "vector", "gpsimd"), size, dst)
    if core.computes:
        dst.array()[...] = value if dst.dtype in INTEGERS else np.float32(value).astype(dst.dtype)


@in_kernel
def tensor_copy(core: Core, dst: Tensor, src: Tensor, engine: Engine = Engine.unknown) -> None:
    size = check_alike(dst, src=src)
    unit = choose_engine(engine, "vector", "gpsimd")
    issue(core, unit, size * _copy_rate(core, dst, src) if unit == "vector" else size, dst, src)
    if core.computes:
        copy(dst, src.array())


@in_kernel
def tensor_copy_predicated(core: Core, dst: Tensor, src: Tensor, predicate: Tensor) -> None:
    """It has no `reverse_pred`, which does not compile with a tile as `src`."""
    size = check_alike(dst, free_dims=3, src=src, predicate=predicate)
    if src.dtype != dst.dtype:
        raise KernelError(f"src {src} must have the dtype of dst {dst}")
    if predicate.dtype.kind != "u":
        raise KernelError(f"predicate {predicate} must be uint8, uint16 or uint32")
    rate = cost.two_input_rate(core.chip, _from_psum(src, predicate))
    issue(core, "vector", size * rate, dst, src, predicate)
    if core.computes:
        bits = f"u{dst.dtype.itemsize}"
        chosen, kept = src.array().view(bits).reshape(dst.shape), dst.array().view(bits)
        # Blending bit patterns has no branches, which makes it several times faster than `where`.
        kept ^= (kept ^ chosen) * read(predicate, dst.shape, bool)


@in_kernel
def activation(
    core: Core, dst: Tensor, op: Name, data: Tensor, bias: Scalar | None = None, scale: Scalar = 1.0
) -> None:
    size = check_alike(dst, free_dims=3, data=data)
    check_op("op", op, names.ACTIVATIONS)
    tiles = _check_scalar("scale", scale, dst)
    if bias is not None:
        tiles += _check_scalar("bias", bias, dst, any_dtype=True)
        if core.chip.is_trn1 and op.name == "copy":
            raise KernelError(f"trn1 is reported to drop the bias of {op}; use tensor_scalar")
        if core.chip.is_trn1 and type(bias) is not Tensor:
            raise KernelError(f"bias is {bias!r}; on trn1 it must be a tile")
    issue(core, "scalar", size, dst, data, *tiles)
    if core.computes:
        values = read(data, dst.shape)
        if scale != 1:
            values = values * _read_scalar(scale, dst)
        if bias is not None:
            values = values + _read_scalar(bias, dst)
        if op.name == "relu":
            values = apply(names.MAXIMUM, values, np.zeros((), FLOAT32))
        elif op.name != "copy":
            values = getattr(np, op.name)(values)
        write(dst, values)


@in_kernel
def tensor_scalar(
    core: Core,
    dst: Tensor,
    data: Tensor,
    op0: Name,
    operand0: Scalar,
    *,
    op1: Any = None,
    operand1: Any = None,
    engine: Engine = Engine.unknown,
) -> None:
    size = check_alike(dst, free_dims=3, data=data)
    steps, tiles = [(op0, operand0)], []
    if op1 is not None or operand1 is not None:
        steps.append((op1, operand1))
    for at, (op, operand) in enumerate(steps):
        _check_arithmetic(f"op{at}", op, data)
        tiles += _check_scalar(f"operand{at}", operand, dst)
    cycles = size * _copy_rate(core, dst, data)
    issue(core, choose_engine(engine, "vector"), cycles, dst, data, *tiles)
    if core.computes:
        values = read(data, dst.shape)
        for op, operand in steps:
            values = apply(op, values, _read_scalar(operand, dst))
        write(dst, values)


@in_kernel
def scalar_tensor_tensor(
    core: Core, dst: Tensor, data: Tensor, op0: Name, operand0: Scalar, op1: Name, operand1: Tensor
) -> None:
    size = check_alike(dst, free_dims=2, data=data, operand1=operand1)
    _check_arithmetic("op0", op0, data)
    _check_arithmetic("op1", op1, data)
    tiles = _check_scalar("operand0", operand0, dst)
    rate = cost.two_input_rate(core.chip, _from_psum(data, operand1))
    issue(core, "vector", size * rate, dst, data, operand1, *tiles)
    if core.computes:
        values = apply(op0, read(data, dst.shape), _read_scalar(operand0, dst))
        write(dst, apply(op1, values, read(operand1, dst.shape)))


@in_kernel
def tensor_tensor(
    core: Core, dst: Tensor, data1: Tensor, data2: Tensor, op: Name, engine: Engine = Engine.unknown
) -> None:
    size = check_alike(dst, free_dims=3, data1=data1, data2=data2)
    check_op("op", op, names.ARITHMETIC + names.BITWISE)
    unit, dtype = choose_engine(engine, "vector"), "float32"
    tiles, dtypes = (dst, data1, data2), (dst.dtype, data1.dtype, data2.dtype)
    in_sbuf = dst.buffer is data1.buffer is data2.buffer is SBUF
    packed = in_sbuf and all(tile.layout.inner_stride == 1 for tile in tiles)
    from_psum = _from_psum(data1, data2)
    rate = cost.tensor_tensor_rate(core.chip, op.name, *dtypes, from_psum=from_psum, packed=packed)
    one_integer = dst.dtype == data1.dtype == data2.dtype and dst.dtype in INTEGERS
    if op in names.BITWISE:
        if not one_integer:
            raise KernelError(f"{op} needs one integer dtype throughout, not {list(tiles)}")
        dtype = dst.dtype.str
    elif engine is Engine.unknown and in_sbuf and one_integer and dst.dtype.itemsize == 4:
        # float64 is exact on every result that does not saturate.
        unit, dtype, rate = "gpsimd", "float64", cost.GPSIMD_PAIR_CYCLES
    issue(core, unit, size * rate, *tiles)
    if core.computes:
        write(dst, apply(op, read(data1, dst.shape, dtype), read(data2, dst.shape, dtype)))


@in_kernel
def tensor_reduce(core: Core, dst: Tensor, op: Name, data: Tensor, axis: Any) -> None:
    check_tile("dst", dst)
    check_tile("data", data)
    check_op("op", op, (names.ADD, names.MAXIMUM, names.MINIMUM))
    axes = check_ints((axis,) if type(axis) is int else axis, "axis")
    first = data.ndim - len(axes)
    if not axes or first < 1 or sorted(axes) != list(range(first, data.ndim)):
        raise KernelError(f"axis {axis} must name a trailing run of the free dimensions of {data}")
    kept, window = data.shape[:first], data.shape[first:]
    if dst.shape[0] != data.shape[0] or dst.size != prod(kept):
        raise KernelError(f"dst {dst} must have one element for each result, {kept}")
    rate = cost.reduce_rate(op.name, dst.dtype, data.dtype)
    issue(core, "vector", data.layout.free_size * rate, dst, data)
    if core.computes:
        values = read(data, data.shape)
        if prod(window) > _SHORT_WINDOW and (op is names.ADD or not np.isnan(values).any()):
            write(dst, getattr(np, op.name).reduce(values.reshape(*kept, -1), axis=-1))
        else:  # From first to last, which decides what becomes of a NaN.
            positions = (values[(..., *position)] for position in np.ndindex(window))
            write(dst, reduce(partial(apply, op), positions))


def _copy_rate(core: Core, dst: Tensor, src: Tensor) -> float:
    in_sbuf = dst.buffer is src.buffer is SBUF
    packed = dst.layout.inner_stride == src.layout.inner_stride == 1
    return cost.copy_rate(core.chip, dst.dtype, src.dtype, in_sbuf=in_sbuf, packed=packed)


def _from_psum(first: Tensor, second: Tensor) -> bool:
    """Whether one of two inputs is in PSUM, which has a single port."""
    if first.buffer is second.buffer is PSUM:
        raise KernelError(f"the inputs {first} and {second} are both in PSUM; at most one may be")
    return PSUM in (first.buffer, second.buffer)


def _check_arithmetic(role: str, op: Name, data: Tensor) -> None:
    check_op(role, op, names.ARITHMETIC)
    if op is names.MULTIPLY and data.dtype == INT32:
        raise KernelError(f"multiply does not compile on int32 data, {data}")


def _check_scalar(role: str, operand: Any, dst: Tensor, any_dtype: bool = False) -> list[Tensor]:
    """Check a constant or a `(P, 1)` tile, and return the tiles that it reads."""
    if type(operand) is Tensor:
        check_tile(role, operand)
        if operand.shape != (dst.shape[0], 1):
            raise KernelError(f"{role} {operand} must have shape ({dst.shape[0]}, 1)")
        if operand.dtype != FLOAT32 and not any_dtype:
            raise KernelError(f"{role} {operand} must be float32")
        return [operand]
    if type(operand) is int:
        check_int(operand, role)
    elif type(operand) is not float:
        raise KernelError(f"{role} is {operand!r}; it must be a Python number or a (P, 1) tile")
    return []


def _read_scalar(operand: Scalar, dst: Tensor) -> np.ndarray:
    if isinstance(operand, Tensor):
        return read(operand, (-1,) + (1,) * (dst.ndim - 1))
    return np.array(operand).astype(FLOAT32)
