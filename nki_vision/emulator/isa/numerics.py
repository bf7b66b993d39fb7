"""Arithmetic as the engines do it: widen to float32, and cast once on the write."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from nki_vision.emulator.machine.names import INTEGERS, MAXIMUM, MINIMUM, Name
from nki_vision.emulator.machine.tensor import Tensor
from nki_vision.hardware import FLOAT32

# Nobody has measured what `maximum`, `minimum` and `relu` make of NaN on one side. The result may
# be NaN; or the other operand; or the second, whichever it is.
MAXIMUM_MEANINGS = ("nan", "other", "second")
# By default the one that the compiler's simulator is reported to have, and the least forgiving.
_meaning = ContextVar("maximum", default="second")


@contextmanager
def maximum_gives(meaning: str) -> Iterator[None]:
    """Run this thread's kernels under one of `MAXIMUM_MEANINGS`."""
    if meaning not in MAXIMUM_MEANINGS:
        raise ValueError(f"maximum_gives: meaning={meaning!r}; use one of {MAXIMUM_MEANINGS}.")
    token = _meaning.set(meaning)
    try:
        yield
    finally:
        _meaning.reset(token)


def apply(op: Name, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left op right` in the dtype of `left`; comparisons give 1 or 0."""
    result = getattr(np, op.name)(left, right).astype(left.dtype, copy=False)
    if op in (MAXIMUM, MINIMUM) and _meaning.get() != "nan":
        np.copyto(result, right, where=np.isnan(left))
        if _meaning.get() == "other":
            np.copyto(result, left, where=np.isnan(right))
    return result


def read(tensor: Tensor, shape: tuple[int, ...], dtype: Any = FLOAT32) -> np.ndarray:
    """A tensor's elements in row-major order. The result may share its memory."""
    return tensor.array().astype(dtype, copy=False).reshape(shape)


def write(dst: Tensor, values: np.ndarray, rows: Any = ...) -> None:
    """Round to nearest, ties to even; integers saturate, and NaN becomes 0."""
    if dst.dtype in INTEGERS and values.dtype != dst.dtype:
        limits = np.iinfo(dst.dtype)
        # float32 cannot hold the largest 32-bit integers.
        values = values.astype(np.float64 if dst.dtype.itemsize == 4 else np.float32)
        np.clip(np.rint(values, out=values), limits.min, limits.max, out=values)
        values[np.isnan(values)] = 0
    dst.array()[rows] = values.astype(dst.dtype, copy=False).reshape(-1, *dst.shape[1:])


def copy(dst: Tensor, values: np.ndarray, rows: Any = ...) -> None:
    """Equal dtypes keep their bits, and others convert through float32."""
    write(dst, values if values.dtype == dst.dtype else values.astype(FLOAT32, copy=False), rows)
