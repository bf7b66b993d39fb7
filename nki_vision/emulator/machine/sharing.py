"""Shared HBM: the cores allocate alike and keep apart, and results are written in full."""

from typing import Any

import numpy as np

from nki_vision.emulator.machine.core import Core
from nki_vision.emulator.machine.errors import KernelError
from nki_vision.emulator.machine.names import SHARED_HBM
from nki_vision.emulator.machine.storage import Storage
from nki_vision.emulator.machine.tensor import Tensor

# Core 0 runs to its end before core 1 starts, so only core 1 can meet a conflict.
WRITTEN, WRITTEN_BY_FIRST, READ_BY_FIRST = 1, 2, 4
# Marks take a byte for each of the tensor's, which a price must not cost on a large one.
PRICED_BYTES_MAX = 1 << 26


def share(core: Core, storage: Storage) -> Storage:
    """The first core makes each shared tensor, and the second is given the same one."""
    if core.index == 0:
        core.shared.append(storage)
    first = core.shared[core.shared_count] if core.shared_count < len(core.shared) else None
    if first is None or (first.layout.shape, first.dtype) != (storage.layout.shape, storage.dtype):
        raise KernelError(
            f"core 1 allocates {Tensor.whole(storage)} where core 0 allocated "
            f"{first and Tensor.whole(first)}; both must allocate the same shared tensors in order"
        )
    core.shared_count += 1
    first.footprint = storage.footprint  # Each core is priced alone.
    return first


def note(core: Core, tensor: Tensor, writes: bool, rows: Any = ...) -> None:
    """Mark the rows that a transfer reads or writes."""
    is_checked = core.computes or (core.cores > 1 and tensor.storage.nbytes <= PRICED_BYTES_MAX)
    if tensor.buffer is not SHARED_HBM or tensor.storage.is_argument or not is_checked:
        return
    marks, ones = _marks(tensor)
    if core.index == 0:
        marks[rows] |= ones * (WRITTEN | WRITTEN_BY_FIRST if writes else READ_BY_FIRST)
        return
    found = np.bitwise_or.reduce(marks[rows], axis=None)
    first_wrote = found & ones * WRITTEN_BY_FIRST
    if first_wrote or (writes and found & ones * READ_BY_FIRST):
        raise KernelError(
            f"core 1 {'writes' if writes else 'reads'} part of {tensor} at offset {tensor.offset}, "
            f"which core 0 {'writes' if first_wrote else 'reads'}; the cores have no barrier, so "
            "they must keep to disjoint parts"
        )
    if writes:
        marks[rows] |= ones * WRITTEN


def check_written(result: Tensor) -> None:
    marks, ones = _marks(result)
    missing = marks & ones * WRITTEN != ones * WRITTEN
    if missing.any():
        first = tuple(int(index) for index in np.unravel_index(missing.argmax(), missing.shape))
        raise KernelError(
            f"no instruction wrote {missing.sum():,} elements of the result {result}, the first "
            f"at {first}; fresh memory is undefined"
        )


def _marks(tensor: Tensor) -> tuple[np.ndarray, int]:
    """The marks of each element as one integer, and the one with a 1 in each of its bytes."""
    item = tensor.dtype.itemsize
    marks = tensor.over(tensor.storage.marks, np.dtype(f"u{item}"))
    return marks, int.from_bytes(b"\1" * item, "little")
