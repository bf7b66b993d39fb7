"""Tensors as kernels see them: an offset and a layout over shared storage."""

from typing import Any

import numpy as np

from nki_vision.emulator.machine.errors import KernelError, check_int, split_pattern
from nki_vision.emulator.machine.layout import Layout, strided
from nki_vision.emulator.machine.names import DTYPES, SBUF, UINT32
from nki_vision.emulator.machine.storage import Extent, Storage
from nki_vision.hardware import INDIRECT_ROW_DIMS_MAX, INT32


class Tensor:
    """`nl.NkiTensor`. An indirect view has `rows`, the tile of indices that picks its rows."""

    __slots__ = ("buffer", "dtype", "layout", "offset", "rows", "shape", "storage")

    def __init__(
        self,
        storage: Storage,
        layout: Layout,
        offset: int,
        dtype: np.dtype[Any],
        rows: "Tensor | None" = None,
    ) -> None:
        self.storage = storage
        self.layout = layout
        self.offset = offset
        self.dtype = dtype
        self.rows = rows
        self.shape = layout.shape
        self.buffer = storage.buffer

    @classmethod
    def whole(cls, storage: Storage) -> "Tensor":
        return cls(storage, storage.layout, 0, storage.dtype)

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)} in {self.buffer.name}"

    def __bool__(self) -> bool:
        raise KernelError(f"a branch on {self}: no branch can see a tensor's contents")

    @property
    def strides(self) -> tuple[int, ...]:
        return self.layout.strides

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.layout.size

    def __getitem__(self, key: Any) -> "Tensor":
        self._check_direct("indexing")
        on_chip = self.buffer.on_chip
        offset, shape, strides = self.offset, [], []
        for index, size, stride in zip(self._full_key(key), self.shape, self.layout.strides):
            if type(index) is slice:
                start, count, step = _slice(index, size)
                shape.append(count)
                strides.append(stride * step)
            else:
                start = _position(index, size)
                if on_chip and not shape:
                    shape.append(1)
                    strides.append(stride)
            offset += start * stride
        if len(shape) < (2 if on_chip else 1):
            shape.append(1)
            strides.append(1)
        return Tensor(self.storage, strided(tuple(shape), tuple(strides)), offset, self.dtype)

    def ap(
        self,
        pattern: Any,
        offset: int | None = None,
        vector_offset: "Tensor | None" = None,
        indirect_dim: int = 0,
        dtype: Any = None,
    ) -> "Tensor":
        """A raw pattern over the flat storage, in elements of `dtype`."""
        self._check_direct("ap")
        storage = self.storage
        if self.offset or self.shape != storage.layout.shape or self.dtype != storage.dtype:
            raise KernelError(f"ap: {self} is a view; call ap on the whole tensor")
        strides, counts = split_pattern(pattern)
        if vector_offset is not None:
            strides = (storage.layout.free_size, *strides[1:])
        view = Tensor(
            storage,
            strided(counts, strides),
            0 if offset is None else check_int(offset, "ap: offset"),
            self.dtype if dtype is None else check_dtype(dtype, "ap"),
            vector_offset,
        )
        if indirect_dim != 0:
            raise KernelError(f"ap: indirect_dim is {indirect_dim!r}; it must be 0")
        if vector_offset is not None:
            view._check_rows()
        view._check_bounds()
        return view

    def view(self, dtype: Any) -> "Tensor":
        """The same bits as another dtype."""
        self._check_direct("view")
        dtype = check_dtype(dtype, "view")
        old, new = self.dtype.itemsize, dtype.itemsize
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

    # The rest is the emulator's own; tests/test_kernel_syntax.py keeps kernels from it.

    def is_same_view(self, other: Any) -> bool:
        if type(other) is not Tensor or other.storage is not self.storage:
            return False
        mine, theirs = ((t.offset, t.shape, t.strides, t.dtype) for t in (self, other))
        same_rows = (
            self.rows.is_same_view(other.rows) if self.rows is not None else other.rows is None
        )
        return mine == theirs and same_rows

    def extent(self) -> Extent:
        item, layout, row_bytes = self.dtype.itemsize, self.layout, self.storage.row_bytes
        if self.buffer.on_chip:
            partition, start = divmod(self.offset * item, row_bytes)
            more = (self.shape[0] - 1) * layout.strides[0] * item // row_bytes
            return partition, partition + more + 1, start, start + layout.free_span * item
        if self.rows is not None:
            return 0, 1, 0, row_bytes
        return 0, 1, self.offset * item, (self.offset + layout.span) * item

    def array(self) -> np.ndarray:
        """The elements, in place. An indirect view gives every row that an index could pick."""
        return self.over(self.storage.data, self.dtype)

    def over(self, memory: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
        """This view's pattern laid over `memory`, which has as many bytes as the storage."""
        item, shape = dtype.itemsize, self.shape
        if self.rows is not None:
            slack = self.storage.layout.size - self.offset - self.layout.free_span
            shape = (slack // self.strides[0] + 1, *shape[1:])
        strides = [stride * item for stride in self.layout.strides]
        return np.ndarray(shape, dtype, memory, self.offset * item, strides)

    def _full_key(self, key: Any) -> tuple[Any, ...]:
        """One index for each dimension."""
        key = key if type(key) is tuple else (key,)
        missing = len(self.shape) - len(key)
        if missing < 0:
            raise KernelError(f"indexing: {key} has more indices than {self} has dimensions")
        return key + (slice(None),) * missing

    def _check_direct(self, method: str) -> None:
        if self.rows is not None:
            raise KernelError(f"{method}: {self} is indirect; take no view of an indirect view")

    def _check_rows(self) -> None:
        rows = self.rows
        if self.buffer.on_chip or self.dtype.itemsize != self.storage.dtype.itemsize:
            raise KernelError(
                f"ap: {self} cannot be indirect; only HBM can, at its own element size"
            )
        if not (
            isinstance(rows, Tensor)
            and rows.buffer is SBUF
            and rows.shape == (self.shape[0], 1)
            and rows.dtype in (INT32, UINT32)
        ):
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

    def _check_bounds(self) -> None:
        storage, layout, item = self.storage, self.layout, self.dtype.itemsize
        if self.buffer.on_chip:
            if len(self.shape) < 2 or layout.strides[0] * item != storage.row_bytes:
                raise KernelError(
                    f"ap: strides {layout.strides} on a tile must be the allocation's free size, "
                    f"{storage.row_bytes / item:g}, and then at least one more"
                )
            if self.extent()[3] > storage.row_bytes:
                raise KernelError(
                    f"ap: {self} with strides {layout.strides} at offset {self.offset} leaves its "
                    f"partition of {storage.row_bytes // item} elements"
                )
        span = layout.span if self.rows is None else layout.free_span
        if self.offset < 0 or (self.offset + span) * item > storage.nbytes:
            raise KernelError(
                f"ap: {self} with strides {layout.strides} at offset {self.offset} is out of "
                f"bounds of {storage.nbytes // item} elements"
            )


def check_dtype(dtype: Any, caller: str) -> np.dtype[Any]:
    if not isinstance(dtype, np.dtype) or dtype not in DTYPES:
        raise KernelError(f"{caller}: dtype {dtype!r} is not one of nl's dtypes")
    return dtype


def _position(index: Any, size: int) -> int:
    if type(index) is not int or not -size <= index < size:
        raise KernelError(f"indexing: {index!r} must be an int inside a dimension of {size}")
    return index % size


def _slice(index: slice, size: int) -> tuple[int, int, int]:
    """The start, count and step of a slice, which is never clipped."""
    start = 0 if index.start is None else index.start
    stop = size if index.stop is None else index.stop
    step = 1 if index.step is None else index.step
    if not (type(start) is type(stop) is type(step) is int and step >= 1):
        raise KernelError(f"indexing: {index} must hold Python ints, with a step of at least 1")
    start, stop = start if start >= 0 else start + size, stop if stop >= 0 else stop + size
    if not 0 <= start < stop <= size:
        raise KernelError(f"indexing: {index} must be non-empty and inside a dimension of {size}")
    return start, (stop - start - 1) // step + 1, step
