"""Checks that the operators share. Each error names the value, the rule and a way out."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from nki_vision.hardware import BFLOAT16, FLOAT16, FLOAT32, UINT8, TensorSpec
from nki_vision.ops.call import Dims

Ints = int | Sequence[int]

FLOATS = (FLOAT32, BFLOAT16, FLOAT16)
FLOATS_AND_BYTES = (*FLOATS, UINT8)
DATA_FORMATS = ("channels_first", "channels_last")


def spec_of(op: str, name: str, array: Any) -> TensorSpec:
    """The shape and dtype of a NumPy argument."""
    if not isinstance(array, np.ndarray):
        raise TypeError(
            f"{op}: {name} is a {type(array).__name__}, and must be a NumPy array; convert it "
            "with numpy.asarray, or use nki_vision.torch for PyTorch tensors."
        )
    return TensorSpec(array.shape, array.dtype)


def check_dtype(op: str, name: str, dtype: np.dtype[Any], allowed: Sequence[np.dtype[Any]]) -> None:
    if dtype not in allowed:
        order = "" if dtype.isnative else " in foreign byte order"
        raise TypeError(
            f"{op}: {name} has dtype {dtype.name}{order}, and the kernel takes "
            f"{', '.join(each.name for each in allowed)}; cast it to float32 first."
        )


def check_gradient(op: str, name: str, given: TensorSpec, expected: TensorSpec) -> None:
    """Refuse a gradient that is not shaped and typed like the forward result."""
    if given.shape != expected.shape:
        raise ValueError(
            f"{op}: {name} has shape {given.shape}, and must have the forward result's shape "
            f"{expected.shape}; pass the same sizes and data_format as to the forward call."
        )
    if given.dtype != expected.dtype:
        raise TypeError(
            f"{op}: {name} has dtype {given.dtype.name}, and must match the input's; "
            f"cast it to {expected.dtype.name}."
        )


def is_sequence(value: Any) -> bool:
    return isinstance(value, (tuple, list)) or (isinstance(value, np.ndarray) and value.ndim > 0)


def integer(op: str, name: str, value: Any) -> int:
    if isinstance(value, (bool, np.bool_)) or not hasattr(value, "__index__") or is_sequence(value):
        raise TypeError(f"{op}: {name} holds {value!r}, and takes integers only; pass an int.")
    return operator.index(value)


def flag(op: str, name: str, value: Any) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{op}: {name}={value!r} is not a bool; pass True or False.")
    return bool(value)


def per_axis(op: str, name: str, value: Any, rank: int) -> tuple[int, ...]:
    """A pooling argument as one int for each axis. An int, or a list of one, sets them all."""
    values = list(value) if is_sequence(value) else [value]
    if len(values) not in (1, rank):
        raise ValueError(
            f"{op}: {name}={value!r} has {len(values)} entries for {rank} spatial axes; "
            "pass one int, or one for each axis."
        )
    return tuple(integer(op, name, each) for each in values) * (rank // len(values))


def dims_of(op: str, shape: Any, data_format: str, rank: int | None = None) -> Dims:
    """Name the axes of `shape`.

    With a spatial `rank` the batch axis is optional. Without one it is required, and 1 to 3
    spatial axes may follow.
    """
    if not isinstance(data_format, str) or data_format not in DATA_FORMATS:
        raise ValueError(
            f"{op}: data_format={data_format!r} is unknown; use one of {DATA_FORMATS}."
        )
    if not is_sequence(shape):
        raise TypeError(f"{op}: input_shape={shape!r} is not a shape; pass a tuple of ints.")
    sizes = tuple(integer(op, "input_shape", size) for size in shape)
    if rank is None and len(sizes) not in (3, 4, 5):
        raise ValueError(
            f"{op}: the input has shape {sizes}, and needs a batch axis, a channel axis and 1 to 3 "
            "spatial axes; add axes of length 1 for those it lacks."
        )
    if rank is not None and len(sizes) not in (rank + 1, rank + 2):
        raise ValueError(
            f"{op}: the input has shape {sizes}, and needs {rank + 2} axes, or {rank + 1} without "
            "a batch; reshape it, or use the operator of its rank."
        )
    batch = None if len(sizes) - 1 == rank else sizes[0]
    rest = sizes if batch is None else sizes[1:]
    if min(rest) < 1 or (batch or 0) < 0:
        raise ValueError(
            f"{op}: the input has shape {sizes}, and only the batch may be empty; "
            "give every other axis a length of at least 1."
        )
    if data_format == "channels_last":
        return Dims(batch, rest[-1], rest[:-1], channels_last=True)
    return Dims(batch, rest[0], rest[1:], channels_last=False)
