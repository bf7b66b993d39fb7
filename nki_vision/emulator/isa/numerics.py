"""Arithmetic as the engines do it: widen to float32, and cast once on the write."""

from typing import Any

import numpy as np

from nki_vision.emulator.isa.maximum import combine
from nki_vision.emulator.machine.names import INTEGERS, Op
from nki_vision.emulator.machine.tensor import Tensor
from nki_vision.hardware import FLOAT32


def read(tensor: Tensor, shape: tuple[int, ...], dtype: Any = FLOAT32) -> np.ndarray:
    """A tensor's elements in row-major order. The result may share its memory."""
    return tensor.array().astype(dtype, copy=False).reshape(shape)


def apply(op: Op, left: Any, right: Any) -> np.ndarray:
    """`left op right` in the dtype of `left`; comparisons give 1 or 0."""
    return combine(op.ufunc, left, right).astype(left.dtype, copy=False)


def write(dst: Tensor, values: np.ndarray) -> None:
    dst.array()[...] = cast(values, dst.dtype).reshape(dst.shape)


def cast(values: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    """Round to nearest, ties to even; integers saturate, and NaN becomes 0."""
    if dtype in INTEGERS and values.dtype != dtype:
        limits = np.iinfo(dtype)
        # float32 cannot hold the largest 32-bit integers.
        exact = values.astype(np.float64 if dtype.itemsize == 4 else np.float32)
        np.clip(np.rint(exact, out=exact), limits.min, limits.max, out=exact)
        exact[np.isnan(exact)] = 0
        values = exact
    return values.astype(dtype, copy=False)


def convert(values: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    """A copy's conversion: none between equal dtypes, otherwise through float32."""
    return values if values.dtype == dtype else cast(values.astype(FLOAT32, copy=False), dtype)
