"""The rules and the price that all compute instructions share.

A rule marked NCC_... is the compiler's verifier's, as reported by others; AWS's docs omit it.
"""

from collections.abc import Sequence
from typing import Any

from nki_vision import cost
from nki_vision.emulator.machine.core import Core, Instruction
from nki_vision.emulator.machine.errors import KernelError
from nki_vision.emulator.machine.names import INTEGERS, PSUM, SBUF, Engine, Op
from nki_vision.emulator.machine.sums import Place
from nki_vision.emulator.machine.tensor import Tensor
from nki_vision.hardware import MAX_FREE_COUNT, MAX_FREE_STRIDE

_ENGINE_NAMES = {engine: engine.name for engine in Engine}


def place(tile: Tensor) -> Place:
    return tile.layout, tile.offset * tile.dtype.itemsize, tile.dtype.itemsize


def issue(
    core: Core, engine: str, cycles: float, dst: Tensor, *inputs: Tensor, sums: bool = False
) -> None:
    """Record a compute instruction. `sums` marks a matmul, whose result may be added onto."""
    stride_bytes, touches_psum = 0, False
    for tile in (dst, *inputs):
        touches_psum |= tile.buffer is PSUM
        if touches_psum and engine == "gpsimd":
            raise KernelError(f"GpSimd cannot touch PSUM, where {tile} lies")
        stride_bytes = max(stride_bytes, tile.layout.inner_stride * tile.dtype.itemsize)
    if dst.buffer is PSUM and engine != "tensor" and dst.dtype.itemsize != 4:  # NCC_IBIR441
        raise KernelError(f"dst {dst} must have a 4-byte dtype, or lie in SBUF")
    if len(inputs) > 1 and len({_first_partition(t) for t in inputs if t.buffer is SBUF}) > 1:
        raise KernelError(f"inputs in SBUF must start at one partition: {inputs}")  # NCC_IBIR297
    engine_ns = cost.compute_ns(core.chip, engine, cycles, stride_bytes)
    core.record(Instruction(core.issuing, engine, engine_ns, touches_psum), dst, inputs)
    if dst.buffer is PSUM and not sums:
        dst.storage.sums.overwrite(place(dst))


def choose_engine(core: Core, engine: Engine, *allowed: str) -> str:
    """The engine that was named, or else the first of those allowed."""
    if engine is Engine.unknown:
        return allowed[0]
    if not isinstance(engine, Engine) or _ENGINE_NAMES[engine] not in allowed:
        names = " or ".join(f"nisa.engine.{name}" for name in allowed)
        raise KernelError(f"engine is {engine!r}; on {core.chip.name} it must be {names}")
    return _ENGINE_NAMES[engine]


def check_tile(role: str, tile: Any, free_dims: int = 4) -> None:
    """`free_dims` is the most that the instruction's encoding has room for."""
    if type(tile) is not Tensor or not tile.buffer.on_chip:
        raise KernelError(f"{role} is {tile!r}; it must be a tile in SBUF or PSUM")
    layout, partitions, first = tile.layout, tile.shape[0], _first_partition(tile)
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
        if tile.shape[0] != dst.shape[0] or tile.layout.size != dst.layout.size:
            raise KernelError(
                f"{role} {tile} and dst {dst} must agree in partitions and free size; nothing "
                "broadcasts by itself"
            )
    return dst.layout.free_size


def check_one_psum(**inputs: Tensor) -> bool:
    """Whether one of two inputs is in PSUM, which has a single port."""
    first, second = inputs.values()
    if first.buffer is PSUM and second.buffer is PSUM:
        raise KernelError(f"{' and '.join(inputs)} are both in PSUM; at most one may be")
    return first.buffer is PSUM or second.buffer is PSUM


def check_op(role: str, op: Any, tiles: Sequence[Tensor]) -> None:
    """Check an operator, and that a bitwise one suits its tiles."""
    if type(op) is not Op:
        raise KernelError(f"{role} is {op!r}; it must be an arithmetic or bitwise op of nl")
    if not op.bitwise:
        return
    dtype = tiles[0].dtype
    if dtype not in INTEGERS or any(tile.dtype != dtype for tile in tiles):
        raise KernelError(f"{op} needs one integer dtype throughout, not {list(tiles)}")


def _first_partition(tile: Tensor) -> int:
    return tile.offset * tile.dtype.itemsize // tile.storage.row_bytes
