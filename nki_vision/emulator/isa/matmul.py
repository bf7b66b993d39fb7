"""The Tensor engine's matmul and transpose."""

import numpy as np

from nki_vision.cost import matmul_cycles, transpose_cycles
from nki_vision.emulator.isa.compute import check_tile, choose_engine, issue
from nki_vision.emulator.isa.numerics import read, write
from nki_vision.emulator.machine.core import Core, in_kernel
from nki_vision.emulator.machine.errors import KernelError
from nki_vision.emulator.machine.names import FLOATS, HALF_FLOATS, PSUM, SBUF, Engine
from nki_vision.emulator.machine.tensor import Tensor
from nki_vision.hardware import FLOAT32, MATMUL_MOVING_MAX, PSUM_BANK_BYTES


@in_kernel
def nc_matmul(
    core: Core,
    dst: Tensor,
    stationary: Tensor,
    moving: Tensor,
    is_stationary_onezero: bool = False,
    *,
    accumulate: bool,
) -> None:
    for role, tile in (("dst", dst), ("stationary", stationary), ("moving", moving)):
        check_tile(role, tile, free_dims=3)
    columns = moving.layout.free_size
    if columns > MATMUL_MOVING_MAX:
        raise KernelError(f"moving {moving} has a free size over {MATMUL_MOVING_MAX}")
    if stationary.shape[0] != moving.shape[0]:
        raise KernelError(f"stationary {stationary} and moving {moving} must agree in partitions")
    shape = (stationary.layout.free_size, columns)
    if (dst.shape[0], dst.layout.free_size) != shape or dst.dtype != FLOAT32:
        raise KernelError(f"dst {dst} must be float32{list(shape)}, the inputs' free sizes")
    dtypes = {stationary.dtype, moving.dtype}
    if dtypes != {FLOAT32} and not dtypes <= HALF_FLOATS:
        raise KernelError(
            f"stationary {stationary} and moving {moving} must be both float32, or each float16 "
            "or bfloat16"
        )
    if type(accumulate) is not bool:
        raise KernelError(f"accumulate is {accumulate!r}; it must be True or False")
    cycles = matmul_cycles(moving.dtype, *shape)
    _issue_product(core, cycles, dst, stationary, moving, accumulate=accumulate)
    if core.computes:
        flat = (moving.shape[0], -1)
        left, right = (np.ascontiguousarray(read(tile, flat)) for tile in (stationary, moving))
        if is_stationary_onezero and not ((left == 0) | (left == 1)).all():
            raise KernelError(f"is_stationary_onezero is set, but {stationary} holds other values")
        product = (left.T @ right).reshape(dst.shape)
        write(dst, product + dst.array() if accumulate else product)


@in_kernel
def nc_transpose(core: Core, dst: Tensor, data: Tensor, engine: Engine = Engine.unknown) -> None:
    check_tile("dst", dst, free_dims=3)
    check_tile("data", data, free_dims=1)  # It is the stationary operand.
    partitions, free = data.shape
    if (dst.shape[0], dst.layout.free_size) != (free, partitions):
        raise KernelError(f"dst {dst} must be [{free}, {partitions}], the transpose of {data}")
    choose_engine(engine, "tensor")
    if data.dtype not in FLOATS:
        raise KernelError(f"data {data} must hold floats for the Tensor engine")
    dtype = FLOAT32 if core.chip.is_trn1 else data.dtype
    if dst.dtype != dtype:
        raise KernelError(f"dst {dst} must be {dtype} on {core.chip.name}")
    cycles = transpose_cycles(core.chip, data.dtype, partitions, free)
    _issue_product(core, cycles, dst, data, accumulate=False)
    if core.computes and core.chip.is_trn1:  # A matmul with the identity spreads NaN.
        write(dst, read(data, data.shape).T @ np.eye(partitions, dtype=FLOAT32))
    elif core.computes:
        write(dst, data.array().T)


def _issue_product(
    core: Core, cycles: float, dst: Tensor, *inputs: Tensor, accumulate: bool
) -> None:
    if dst.buffer is not PSUM or any(tile.buffer is not SBUF for tile in inputs):
        raise KernelError(f"dst {dst} must be in PSUM, and the inputs {inputs} must be in SBUF")
    _, _, start, end = dst.extent
    if start // PSUM_BANK_BYTES != (end - 1) // PSUM_BANK_BYTES:
        raise KernelError(
            f"dst {dst} spans bytes {start} to {end}; it must lie within one PSUM bank of "
            f"{PSUM_BANK_BYTES}"
        )
    tile, place = dst.storage, dst.place
    tile.products |= {place}
    tile.accumulates |= accumulate
    if tile.accumulates and len(tile.products) > 1:
        raise KernelError(
            "one matmul accumulates in a PSUM tile and another writes a different region of it, "
            "which gives wrong sums on real chips; give each sum a tile of its own"
        )
    if accumulate and tile.running_sum != place:
        raise KernelError(
            "accumulate=True adds onto elements that are not a running sum; add only onto what a "
            "matmul wrote, and start a sum with accumulate=False"
        )
    tile.running_sum = place
    issue(core, "tensor", cycles, dst, *inputs)
