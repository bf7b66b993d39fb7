"""Instructions whose result pairs up with their inputs, element by element."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nki_vision import cost
from nki_vision.emulator.isa.compute import (
    check_alike,
    check_one_psum,
    check_op,
    check_tile,
    choose_engine,
    issue,
)
from nki_vision.emulator.isa.maximum import combine
from nki_vision.emulator.isa.numerics import apply, convert, read, write
from nki_vision.emulator.machine.core import Core, in_kernel
from nki_vision.emulator.machine.errors import KernelError, check_int
from nki_vision.emulator.machine.names import SBUF, UINT32, Activation, Engine, Op
from nki_vision.emulator.machine.tensor import Tensor
from nki_vision.hardware import FLOAT32, INT32

Scalar = Tensor | float

_SCALAR_ENGINE_OPS = (["multiply"], ["add"], ["multiply", "add"])
_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "copy": np.asarray,
    "relu": lambda values: combine(np.maximum, values, np.zeros((), FLOAT32)),
    "abs": np.abs,
    "sign": np.sign,
}


@in_kernel
def tensor_copy(core: Core, dst: Tensor, src: Tensor, engine: Engine = Engine.unknown) -> None:
    check_alike(dst, src=src)
    unit = choose_engine(core, engine, "vector", "gpsimd", *_scalar_from_trn2(core))
    issue(core, unit, _copy_cycles(core, unit, dst, src), dst, src)
    if core.computes:
        write(dst, read(src, dst.shape) if unit == "scalar" else convert(src.array(), dst.dtype))


@in_kernel
def tensor_copy_predicated(
    core: Core, dst: Tensor, src: Tensor, predicate: Tensor, reverse_pred: bool = False
) -> None:
    size = check_alike(dst, free_dims=3, src=src, predicate=predicate)
    if reverse_pred:
        raise KernelError("reverse_pred does not compile with a tile as src; invert the predicate")
    if src.dtype != dst.dtype:
        raise KernelError(f"src {src} must have the dtype of dst {dst}")
    if predicate.dtype.kind != "u":
        raise KernelError(f"predicate {predicate} must be uint8, uint16 or uint32")
    from_psum = check_one_psum(src=src, predicate=predicate)
    issue(core, "vector", size * cost.two_input_rate(core.chip, from_psum), dst, src, predicate)
    if core.computes:
        bits = f"u{dst.dtype.itemsize}"
        chosen, kept = src.array().view(bits).reshape(dst.shape), dst.array().view(bits)
        # Blending bit patterns has no branches, which makes it several times faster than `where`.
        kept ^= (kept ^ chosen) * read(predicate, dst.shape, bool)


@in_kernel
def activation(
    core: Core,
    dst: Tensor,
    op: Activation,
    data: Tensor,
    bias: Scalar | None = None,
    scale: Scalar = 1.0,
) -> None:
    size = check_alike(dst, free_dims=3, data=data)
    if type(op) is not Activation:
        raise KernelError(f"op is {op!r}; it must be one of nl's activations")
    tiles = _check_scalar("scale", scale, dst, FLOAT32)
    if bias is not None:
        tiles += _check_scalar("bias", bias, dst, None)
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
        write(dst, _ACTIVATIONS[op.name](values))


@in_kernel
def tensor_scalar(
    core: Core,
    dst: Tensor,
    data: Tensor,
    op0: Op,
    operand0: Scalar,
    *,
    op1: Op | None = None,
    operand1: Scalar | None = None,
    engine: Engine = Engine.unknown,
) -> None:
    check_alike(dst, free_dims=3, data=data)
    unit = choose_engine(core, engine, "vector", *_scalar_from_trn2(core))
    if (op1 is None) != (operand1 is None):
        raise KernelError(f"op1 is {op1!r} and operand1 {operand1!r}; give both or neither")
    steps = [(op0, operand0)]
    if op1 is not None and operand1 is not None:
        steps.append((op1, operand1))
    tiles = []
    for at, (op, operand) in enumerate(steps):
        check_op(f"op{at}", op, (dst, data))
        _check_arithmetic(op, data)
        if op.bitwise != op0.bitwise:
            raise KernelError(f"{op0} and {op} must be both arithmetic or both bitwise")
        if op.bitwise and type(operand) is float:
            raise KernelError(f"operand{at} is {operand!r}; {op} needs an integer")
        tiles += _check_scalar(f"operand{at}", operand, dst, dst.dtype if op.bitwise else FLOAT32)
    if unit == "scalar" and [op.name for op, _ in steps] not in _SCALAR_ENGINE_OPS:
        raise KernelError("the Scalar engine runs multiply, add, or multiply and then add")
    issue(core, unit, _copy_cycles(core, unit, dst, data), dst, data, *tiles)
    if core.computes:
        dtype = dst.dtype if op0.bitwise else FLOAT32
        values = read(data, dst.shape, dtype)
        for op, operand in steps:
            values = apply(op, values, _read_scalar(operand, dst, dtype))
        write(dst, values)


@in_kernel
def scalar_tensor_tensor(
    core: Core, dst: Tensor, data: Tensor, op0: Op, operand0: Scalar, op1: Op, operand1: Tensor
) -> None:
    size = check_alike(dst, free_dims=2, data=data, operand1=operand1)
    for role, op in (("op0", op0), ("op1", op1)):
        check_op(role, op, (dst, data))
        if op.bitwise:
            raise KernelError(f"{op} is bitwise; only arithmetic ops are allowed")
        _check_arithmetic(op, data)
    rate = cost.two_input_rate(core.chip, check_one_psum(data=data, operand1=operand1))
    tiles = _check_scalar("operand0", operand0, dst, FLOAT32)
    issue(core, "vector", size * rate, dst, data, operand1, *tiles)
    if core.computes:
        values = apply(op0, read(data, dst.shape), _read_scalar(operand0, dst))
        write(dst, apply(op1, values, read(operand1, dst.shape)))


@in_kernel
def tensor_tensor(
    core: Core, dst: Tensor, data1: Tensor, data2: Tensor, op: Op, engine: Engine = Engine.unknown
) -> None:
    size = check_alike(dst, free_dims=3, data1=data1, data2=data2)
    tiles = (dst, data1, data2)
    check_op("op", op, tiles)
    unit = choose_engine(core, engine, "vector")
    dtype = dst.dtype if op.bitwise else FLOAT32
    rate = cost.tensor_tensor_rate(
        core.chip,
        op.name,
        *(tile.dtype for tile in tiles),
        from_psum=check_one_psum(data1=data1, data2=data2),
        packed=all(tile.buffer is SBUF and tile.layout.inner_stride == 1 for tile in tiles),
    )
    if engine is Engine.unknown and not op.bitwise and _are_words_in_sbuf(tiles):
        # float64 is exact on every result that does not saturate.
        unit, dtype, rate = "gpsimd", np.dtype(np.float64), cost.GPSIMD_PAIR_CYCLES
    issue(core, unit, size * rate, *tiles)
    if core.computes:
        write(dst, apply(op, read(data1, dst.shape, dtype), read(data2, dst.shape, dtype)))


def _scalar_from_trn2(core: Core) -> tuple[str, ...]:
    return () if core.chip.is_trn1 else ("scalar",)


def _copy_cycles(core: Core, unit: str, dst: Tensor, src: Tensor) -> float:
    size = dst.layout.free_size
    if unit != "vector":
        return size
    in_sbuf = dst.buffer is src.buffer is SBUF
    packed = dst.layout.inner_stride == src.layout.inner_stride == 1
    return size * cost.copy_rate(core.chip, dst.dtype, src.dtype, in_sbuf=in_sbuf, packed=packed)


def _are_words_in_sbuf(tiles: tuple[Tensor, ...]) -> bool:
    dtype = tiles[0].dtype
    return dtype in (INT32, UINT32) and all(t.dtype == dtype and t.buffer is SBUF for t in tiles)


def _check_arithmetic(op: Op, data: Tensor) -> None:
    if op.name == "multiply" and data.dtype == INT32:
        raise KernelError(f"multiply does not compile on int32 data, {data}")


def _check_scalar(role: str, operand: Any, dst: Tensor, dtype: Any) -> list[Tensor]:
    """Check a constant or a `(P, 1)` tile of `dtype`, and return the tiles that it reads."""
    if type(operand) is Tensor:
        check_tile(role, operand)
        if operand.shape != (dst.shape[0], 1):
            raise KernelError(f"{role} {operand} must have shape ({dst.shape[0]}, 1)")
        if dtype is not None and operand.dtype != dtype:
            raise KernelError(f"{role} {operand} must be {dtype}")
        return [operand]
    if type(operand) not in (int, float):
        raise KernelError(f"{role} is {operand!r}; it must be a Python number or a (P, 1) tile")
    if type(operand) is int:
        check_int(operand, role)
    return []


def _read_scalar(operand: Scalar, dst: Tensor, dtype: Any = FLOAT32) -> np.ndarray:
    if isinstance(operand, Tensor):
        return read(operand, (-1,) + (1,) * (dst.ndim - 1), dtype)
    return np.array(operand).astype(dtype)
