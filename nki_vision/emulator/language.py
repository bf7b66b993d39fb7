"""The functions of `nki.language`."""

from typing import Any

from nki_vision.emulator.machine import sharing
from nki_vision.emulator.machine.core import Core, in_kernel
from nki_vision.emulator.machine.errors import KernelError, check_ints
from nki_vision.emulator.machine.names import SBUF, SHARED_HBM, Buffer
from nki_vision.emulator.machine.storage import Storage
from nki_vision.emulator.machine.tensor import Tensor
from nki_vision.hardware import PARTITIONS


@in_kernel
def ndarray(core: Core, shape: tuple[int, ...], dtype: Any, buffer: Buffer = SBUF) -> Tensor:
    if not isinstance(buffer, Buffer):
        raise KernelError(f"buffer is {buffer!r}; use one of nl's named buffers")
    storage = Storage(check_ints(shape, "shape"), dtype, buffer)
    if buffer.on_chip and (len(shape) < 2 or shape[0] > PARTITIONS):
        raise KernelError(
            f"a tile of shape {shape} needs at most {PARTITIONS} partitions and a free dimension"
        )
    if buffer.on_chip and storage.row_bytes > core.capacity(buffer):
        raise KernelError(
            f"a tile of shape {shape} takes {storage.row_bytes:,} bytes a partition, and "
            f"{buffer.name} on {core.chip.name} has {core.capacity(buffer):,}"
        )
    return Tensor.whole(sharing.share(core, storage) if buffer is SHARED_HBM else storage)


def ds(start: int, size: int) -> slice:
    """Indexing checks it."""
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
