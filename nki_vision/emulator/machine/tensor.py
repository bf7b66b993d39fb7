"""Tensors as kernels see them: an offset and a layout over shared storage."""

from typing import Any

import numpy as np

from nki_vision.emulator.machine.errors import KernelError, check_int, split_pattern
from nki_vision.emulator.machine.layout import Layout, Place, strided
from nki_vision.emulator.machine.names import SBUF, UINT32, check_dtype
from nki_vision.emulator.machine.storage import Extent, Storage
from nki_vision.hardware import INDIRECT_ROW_DIMS_MAX, INT32


class Tensor:
    """`nl.NkiTensor`. tests/test_kernel_syntax.py keeps kernels from what the SDK's lacks."""

    is_indirect = False
    rows: "Tensor"  # of an indirect view, the tile of indices that picks its rows

    def __init__(self, storage: Storage, layout: Layout, offset: int, dtype: np.dtype[Any]) -> None:
        self.storage, self.buffer = storage, storage.buffer
        self.layout, self.offset, self.dtype = layout, offset, dtype
        self.shape, self.strides, self.size = layout.shape, layout.strides, layout.size
        self.ndim, item = len(layout.shape), dtype.itemsize
        self.extent: Extent
        if self.buffer.on_chip:
            first, start = divmod(offset * item, storage.row_bytes)
            more = (self.shape[0] - 1) * self.strides[0] * item // storage.row_bytes
            self.extent = first, first + more + 1, start, start + layout.free_span * item
        else:
            self.extent = 0, 1, offset * item, (offset + layout.span) * item

    @classmethod
    def whole(cls, storage: Storage) -> "Tensor":
        return cls(storage, storage.layout, 0, storage.dtype)

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)} in {self.buffer.name}"

    def __bool__(self) -> bool:
        raise KernelError(f"a branch on {self}: no branch can see a tensor's contents")

    def __getitem__(self, key: Any) -> "Tensor":
        self._check_direct("indexing")
        key = key if type(key) is tuple else (key,)
        if len(key) > len(self.shape):
            raise KernelError(f"indexing: {key} has more indices than {self} has dimensions")
        shape: list[int] = []
        offset, strides, on_chip = self.offset, [], self.buffer.on_chip
        for index, size, stride in zip(key, self.shape, self.strides):
            start, count, step = _span_of(index, size)
            offset += start * stride
            if type(index) is slice or (on_chip and not shape):  # A tile keeps its partitions.
                shape.append(count)
                strides.append(stride * step)
        shape += self.shape[len(key) :]
        strides += self.strides[len(key) :]
        if len(shape) < (2 if on_chip else 1):
            shape.append(1)
            strides.append(1)
        return Tensor(self.storage, strided(tuple(shape), tuple(strides)), offset, self.dtype)

    def ap(
        self,
        pattern: Any,
        offset: int = 0,
        vector_offset: "Tensor | None" = None,
        indirect_dim: int = 0,
        dtype: Any = None,
    ) -> "Tensor":
        """A raw pattern over the flat storage, in elements of `dtype`."""
        self._check_direct("ap")
        storage = self.storage
        if self.offset or self.shape != storage.layout.shape or self.dtype != storage.dtype:
            raise KernelError(f"ap: {self} is a view; call ap on the whole tensor")
        if indirect_dim != 0:
            raise KernelError(f"ap: indirect_dim is {indirect_dim!r}; it must be 0")
        strides, counts = split_pattern(pattern)
        if vector_offset is not None:
            strides = (storage.layout.free_size, *strides[1:])
        dtype = self.dtype if dtype is None else check_dtype(dtype)
        view = Tensor(storage, strided(counts, strides), check_int(offset, "ap: offset"), dtype)
        if vector_offset is not None:
            view._pick_rows(vector_offset)
        view._check_bounds()
        return view

    def view(self, dtype: Any) -> "Tensor":
        """The same bits as another dtype."""
        self._check_direct("view")
        old, new = self.dtype.itemsize, check_dtype(dtype).itemsize
        if old == new:
            return Tensor(self.storage, self.layout, self.offset, dtype)
        lengths = (self.offset, self.shape[-1], *self.strides[:-1])
        if self.strides[-1] != 1 or any(length * old % new for length in lengths):
            raise KernelError(
                f"view: {self} with strides {self.strides} cannot become {dtype}; the last "
                "dimension must be contiguous and divide evenly"
            )
        offset, last, *strides = (length * old // new for length in lengths)
        return Tensor(self.storage, strided((*self.shape[:-1], last), (*strides, 1)), offset, dtype)

    @property
    def place(self) -> Place:
        return Place(self.layout.merged, self.dtype.itemsize, self.offset * self.dtype.itemsize)

    def array(self) -> np.ndarray:
        """The elements, in place. An indirect view gives every row that an index could pick."""
        return self.over(self.storage.data, self.dtype)

    def over(self, memory: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
        """This view's pattern laid over `memory`, which has as many bytes as the storage."""
        item, shape = dtype.itemsize, self.shape
        if self.is_indirect:
            slack = self.storage.layout.size - self.offset - self.layout.free_span
            shape = (slack // self.strides[0] + 1, *shape[1:])
        strides = [stride * item for stride in self.strides]
        return np.ndarray(shape, dtype, memory, self.offset * item, strides)

    def _check_direct(self, method: str) -> None:
        if self.is_indirect:
            raise KernelError(f"{method}: {self} is indirect; take no view of an indirect view")

    def _pick_rows(self, rows: "Tensor") -> None:
        if self.buffer.on_chip or self.dtype.itemsize != self.storage.dtype.itemsize:
            raise KernelError(f"ap: {self} cannot be indirect; only HBM can, at its own width")
        is_tile = isinstance(rows, Tensor) and rows.buffer is SBUF
        if not is_tile or rows.shape != (self.shape[0], 1) or rows.dtype not in (INT32, UINT32):
            raise KernelError(
                f"ap: vector_offset is {rows}; it must be a ({self.shape[0]}, 1) int32 or uint32 "
                "tile in SBUF"
            )
        if len(self.layout.free_merged) > INDIRECT_ROW_DIMS_MAX:
            raise KernelError(
                f"ap: a row of the indirect {self} with strides {self.strides} has over "
                f"{INDIRECT_ROW_DIMS_MAX} dimensions, which no known kernel has; issue a transfer "
                "for each value of the outermost"
            )
        self.is_indirect, self.rows, self.extent = True, rows, (0, 1, 0, self.storage.nbytes)

    def _check_bounds(self) -> None:
        storage, item = self.storage, self.dtype.itemsize
        span = self.layout.free_span if self.is_indirect else self.layout.span
        row_len = storage.row_bytes / item
        if self.buffer.on_chip and (len(self.shape) < 2 or self.strides[0] != row_len):
            problem = f"must step by the allocation's free size, {row_len:g}, and have a free pair"
        elif self.buffer.on_chip and self.extent[3] > storage.row_bytes:
            problem = f"leaves its partition of {row_len:g} elements"
        elif self.offset < 0 or (self.offset + span) * item > storage.nbytes:
            problem = f"is out of bounds of {storage.nbytes // item} elements"
        else:
            return
        raise KernelError(f"ap: {self} with strides {self.strides} at {self.offset} {problem}")


def _span_of(index: Any, size: int) -> tuple[int, int, int]:
    """The start, count and step of an index, which is never clipped, nor counted from the end."""
    if type(index) is not slice:
        if type(index) is not int or not 0 <= index < size:
            raise KernelError(f"indexing: {index!r} must be an int inside a dimension of {size}")
        return index, 1, 1
    start = 0 if index.start is None else index.start
    stop = size if index.stop is None else index.stop
    step = 1 if index.step is None else index.step
    if not (type(start) is type(stop) is type(step) is int and step >= 1):
        raise KernelError(f"indexing: {index} must hold Python ints, with a step of at least 1")
    if not 0 <= start < stop <= size:
        raise KernelError(f"indexing: {index} must be non-empty and inside a dimension of {size}")
    return start, (stop - start - 1) // step + 1, step
