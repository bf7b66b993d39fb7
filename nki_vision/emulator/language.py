"""The functions of `nki.language`."""

from typing import Any

from nki_vision.emulator.machine.core import Core, in_kernel
from nki_vision.emulator.machine.errors import KernelError, check_ints
from nki_vision.emulator.machine.layout import dense
from nki_vision.emulator.machine.names import SBUF, SHARED_HBM, Buffer
from nki_vision.emulator.machine.storage import Storage
from nki_vision.emulator.machine.tensor import Tensor, check_dtype
from nki_vision.emulator.timing.placement import capacity
from nki_vision.hardware import PARTITIONS


@in_kernel
def ndarray(core: Core, shape: tuple[int, ...], dtype: Any, buffer: Buffer = SBUF) -> Tensor:
    if not isinstance(buffer, Buffer):
        raise KernelError(f"buffer is {buffer!r}; use one of nl's named buffers")
    storage = Storage(dense(check_ints(shape, "shape")), check_dtype(dtype, "a tensor"), buffer)
    if buffer is SHARED_HBM:
        return Tensor.whole(_share(core, storage))
    if buffer.on_chip:
        if len(shape) < 2 or shape[0] > PARTITIONS:
            raise KernelError(
                f"a tile of shape {shape} must have at most {PARTITIONS} partitions and a free "
                "dimension"
            )
        if storage.row_bytes > capacity(buffer, core.chip):
            raise KernelError(
                f"a tile of shape {shape} takes {storage.row_bytes:,} bytes a partition, and "
                f"{buffer.name} on {core.chip.name} has {capacity(buffer, core.chip):,}"
            )
    return Tensor.whole(storage)


def ds(start: int, size: int) -> slice:
    if start < 0 or size < 1:
        raise KernelError(f"ds: start {start} must not be negative, nor size {size} below 1")
    return slice(start, start + size)


@in_kernel
def program_id(core: Core, axis: int = 0) -> int:
    _check_axis(axis)
    return core.index


@in_kernel
def num_programs(core: Core, axes: int = 0) -> int:
    _check_axis(axes)
    return core.cores


def _check_axis(axis: int) -> None:
    if axis != 0:
        raise KernelError(f"axis is {axis!r}; the launch grid has only axis 0")


def _share(core: Core, storage: Storage) -> Storage:
    """The first core makes each shared tensor, and the second is given the same one."""
    position = core.shared_count
    core.shared_count += 1
    if core.index == 0:
        core.shared.append(storage)
        return storage
    first = core.shared[position] if position < len(core.shared) else None
    if first is None or (first.layout.shape, first.dtype) != (storage.layout.shape, storage.dtype):
        raise KernelError(
            f"core 1 allocates {Tensor.whole(storage)} where core 0 allocated "
            f"{first and Tensor.whole(first)}; both must allocate the same shared tensors in order"
        )
    first.footprint = first.new_footprint()  # each core is priced alone
    return first
