"""The rules and the price that all compute instructions share.

A rule marked NCC_... is the compiler's verifier's, as reported by others; AWS's docs omit it.
"""

from typing import Any

from nki_vision import cost
from nki_vision.emulator.machine.core import Core, Instruction
from nki_vision.emulator.machine.errors import KernelError
from nki_vision.emulator.machine.layout import collide
from nki_vision.emulator.machine.names import PSUM, SBUF, Engine
from nki_vision.emulator.machine.tensor import Tensor
from nki_vision.hardware import MAX_FREE_COUNT, MAX_FREE_STRIDE


def issue(core: Core, engine: str, cycles: float, dst: Tensor, *inputs: Tensor) -> None:
    """Record a compute instruction."""
    stride_bytes, touches_psum = 0, False
    for tile in (dst, *inputs):
        touches_psum |= tile.buffer is PSUM
        if touches_psum and engine == "gpsimd":
            raise KernelError(f"GpSimd cannot touch PSUM, where {tile} lies")
        stride_bytes = max(stride_bytes, tile.layout.inner_stride * tile.dtype.itemsize)
    if len(inputs) > 1 and len({tile.extent[0] for tile in inputs if tile.buffer is SBUF}) > 1:
        raise KernelError(f"inputs in SBUF must start at one partition: {inputs}")  # NCC_IBIR297
    if dst.buffer is PSUM and engine != "tensor":
        if dst.dtype.itemsize != 4:  # NCC_IBIR441
            raise KernelError(f"dst {dst} must have a 4-byte dtype, or lie in SBUF")
        if dst.storage.running_sum and collide(dst.storage.running_sum, dst.place):
            dst.storage.running_sum = None
    engine_ns = cost.compute_ns(core.chip, engine, cycles, stride_bytes)
    core.record(Instruction(core.issuing, engine, engine_ns, touches_psum), dst, inputs)


def choose_engine(engine: Engine, *allowed: str) -> str:
    """The engine that was named, or else the first of those allowed."""
    if engine is Engine.unknown:
        return allowed[0]
    if not isinstance(engine, Engine) or engine.name not in allowed:
        names = " or ".join(f"nisa.engine.{name}" for name in allowed)
        raise KernelError(f"engine is {engine!r}; it must be {names}")
    return engine.name


def check_tile(role: str, tile: Any, free_dims: int = 4) -> None:
    """`free_dims` is the most that the instruction's encoding has room for."""
    if type(tile) is not Tensor or not tile.buffer.on_chip:
        raise KernelError(f"{role} is {tile!r}; it must be a tile in SBUF or PSUM")
    layout, partitions, first = tile.layout, tile.shape[0], tile.extent[0]
    if len(tile.shape) - 1 > free_dims:
        raise KernelError(f"{role} {tile} has too many free dimensions; at most {free_dims}")
    if partitions > 1 and layout.strides[0] * tile.dtype.itemsize != tile.storage.row_bytes:
        raise KernelError(f"{role} {tile} skips partitions; they must be consecutive")
    alignment = 32 if partitions <= 32 else 64 if partitions <= 64 else 128
    if first % alignment:
        raise KernelError(
            f"{role} {tile} starts at partition {first}; a view of {partitions} partitions must "
            f"start at a multiple of {alignment}"
        )
    if not layout.fits_engines:
        raise KernelError(
            f"{role} {tile} has strides {tile.strides}; free counts are at most "
            f"{MAX_FREE_COUNT:,} and free strides at most {MAX_FREE_STRIDE:,}"
        )


def check_alike(dst: Tensor, free_dims: int = 4, **inputs: Tensor) -> int:
    """Check tiles that pair up element by element, and return their free size."""
    check_tile("dst", dst, free_dims)
    for role, tile in inputs.items():
        check_tile(role, tile, free_dims)
        if tile.shape[0] != dst.shape[0] or tile.size != dst.size:
            raise KernelError(
                f"{role} {tile} and dst {dst} must agree in partitions and free size; nothing "
                "broadcasts by itself"
            )
    return dst.layout.free_size
