"""Who touches shared HBM: cores keep to their own elements, and results are written in full."""

from typing import Any

import numpy as np

from nki_vision.emulator.machine.core import Core
from nki_vision.emulator.machine.errors import KernelError
from nki_vision.emulator.machine.names import SHARED_HBM
from nki_vision.emulator.machine.tensor import Tensor

# Core 0 runs to its end before core 1 starts, so only core 1 can meet a conflict.
WRITTEN_BY = (1, 2)
READ_BY_FIRST = 4
# Marks take a byte for each of the tensor's, which a price must not cost on a large one.
PRICED_BYTES_MAX = 1 << 26


def note_copy(core: Core, dst: Tensor, dst_rows: Any, src: Tensor, src_rows: Any) -> None:
    """Mark the rows that a transfer reads and writes."""
    if core.cores > 1 and _is_tracked(core, src):
        if core.index == 0:
            _mark(src, src_rows, READ_BY_FIRST)
        elif _has_mark(src, src_rows, WRITTEN_BY[0]):
            raise KernelError(f"core 1 reads {_where(src)}, which core 0 writes; {_NO_BARRIER}")
    if _is_tracked(core, dst):
        if core.index == 1 and _has_mark(dst, dst_rows, WRITTEN_BY[0] | READ_BY_FIRST):
            verb = "writes" if _has_mark(dst, dst_rows, WRITTEN_BY[0]) else "reads"
            raise KernelError(f"core 1 writes {_where(dst)}, which core 0 {verb}; {_NO_BARRIER}")
        _mark(dst, dst_rows, WRITTEN_BY[core.index])


def check_written(result: Tensor) -> None:
    if result.storage.is_argument:
        return
    marks = result.storage.marks
    marks &= sum(WRITTEN_BY)
    marks = np.minimum(marks, 1, out=marks)
    missing = _marks(result) != _in_each_byte(result, 1)
    if missing.any():
        first = tuple(int(index) for index in np.unravel_index(missing.argmax(), missing.shape))
        raise KernelError(
            f"no instruction wrote {missing.sum():,} elements of the result {result}, the first "
            f"at {first}; fresh memory is undefined"
        )


_NO_BARRIER = "the cores have no barrier, so they must keep to disjoint parts"


def _is_tracked(core: Core, tensor: Tensor) -> bool:
    storage = tensor.storage
    if storage.buffer is not SHARED_HBM or storage.is_argument:
        return False
    return core.computes or (core.cores > 1 and storage.nbytes <= PRICED_BYTES_MAX)


def _marks(tensor: Tensor) -> np.ndarray:
    return tensor.over(tensor.storage.marks, np.dtype(f"u{tensor.dtype.itemsize}"))


def _in_each_byte(tensor: Tensor, bits: int) -> int:
    return int.from_bytes(bytes([bits]) * tensor.dtype.itemsize, "little")


def _mark(tensor: Tensor, rows: Any, bits: int) -> None:
    _marks(tensor)[rows] |= _in_each_byte(tensor, bits)


def _has_mark(tensor: Tensor, rows: Any, bits: int) -> bool:
    return bool((_marks(tensor)[rows] & _in_each_byte(tensor, bits)).any())


def _where(tensor: Tensor) -> str:
    return f"part of {tensor} at offset {tensor.offset}"
