"""A call's arguments, and the checks that operators share.

Each error names the value, the rule and a way out.
"""

import operator
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from nki_vision.hardware import BFLOAT16, FLOAT16, FLOAT32, INT32, UINT8, TensorSpec
from nki_vision.planning.plan import View

Ints = int | Sequence[int]
Dtypes = tuple[np.dtype[Any], ...]

FLOATS = (FLOAT32, BFLOAT16, FLOAT16)
FLOATS_AND_BYTES = (*FLOATS, UINT8)
INTEGERS = (INT32,)
DATA_FORMATS = ("channels_first", "channels_last")
_PLAIN = (int, bool, float, str, type(None))


class ArgumentValueError(ValueError):
    """A refused value. With the next class, it tells a refusal from a fault in a check."""


class ArgumentTypeError(TypeError):
    """A refused type or dtype."""


class Given(NamedTuple):
    """A call's tensors, without their contents. `op` is the function's name, for messages.

    `shape` and `dtype` are those of the forward operator's image, which has `rank` spatial axes and
    is listed as `channels_last` says. `adjoint` asks a linear operator for its transpose.
    `assume_finite` is the caller's word that no value is, or overflows to, an infinity or NaN.
    """

    op: str
    tensors: Mapping[str, TensorSpec]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    rank: int
    channels_last: bool = False
    adjoint: bool = False
    assume_finite: bool = False

    @property
    def batch(self) -> int:
        return self.shape[0] if len(self.shape) > self.rank + 1 else 1

    @property
    def channels(self) -> int:
        return self.shape[-1 if self.channels_last else -self.rank - 1]

    @property
    def spatial(self) -> tuple[int, ...]:
        return self.shape[-self.rank - 1 : -1] if self.channels_last else self.shape[-self.rank :]

    def resized(self, spatial: Sequence[int]) -> TensorSpec:
        """The image, with other lengths of its spatial axes."""
        axes = (*spatial, self.channels) if self.channels_last else (self.channels, *spatial)
        return TensorSpec((*self.shape[: -self.rank - 1], *axes), self.dtype)

    def axis_order(self, channels_last: bool) -> tuple[int, ...]:
        """The permutation that puts an image's axes in the given storage order."""
        axes = list(range(len(self.shape)))
        first = len(axes) - self.rank - 1
        channel = axes.pop(-1 if self.channels_last else first)
        axes.insert(len(axes) if channels_last else first, channel)
        return tuple(axes)

    def view(self, channels_last: bool) -> View:
        if channels_last:
            return View(self.batch, self.spatial, self.channels)
        return View(self.batch * self.channels, self.spatial, 1)


def plain(value: Any) -> Any:
    """An option in Python's own types, with tuples for sequences. The checks see only these."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, (tuple, list)):
        return tuple([plain(entry) for entry in value])
    if isinstance(value, np.ndarray):
        return plain(value.tolist())
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Enum):
        return plain(value.value)
    # `str(value)` and `float(value)` would ask the subclass, which may answer with its name.
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, float):
        return float.__float__(value)
    return operator.index(value) if hasattr(value, "__index__") else value


def check_dtype(op: str, name: str, dtype: np.dtype[Any], allowed: Dtypes) -> None:
    if dtype not in allowed:
        order = "" if dtype.isnative else " in foreign byte order"
        raise ArgumentTypeError(
            f"{op}: {name} has dtype {dtype.name}{order}, and the kernel takes "
            f"{', '.join(kind.name for kind in allowed)}; cast it to {allowed[0].name} first."
        )


def check_gradient(given: Given, name: str, expected: TensorSpec) -> None:
    """Refuse a gradient that is not shaped and typed like the forward result."""
    shape, dtype = given.tensors[name]
    if shape != expected.shape:
        raise ArgumentValueError(
            f"{given.op}: {name} has shape {shape}, and must have the forward result's shape "
            f"{expected.shape}; pass the same sizes and data_format as to the forward call."
        )
    if dtype != expected.dtype:
        raise ArgumentTypeError(
            f"{given.op}: {name} has dtype {dtype.name}, and must match the input's; "
            f"cast it to {expected.dtype.name}."
        )


def check_beside(given: Given, name: str, values: str) -> None:
    """Coordinates and weights have the dtype of the `values` that they sample, or float32."""
    dtype, own = given.tensors[name].dtype, given.tensors[values].dtype
    if dtype not in (own, FLOAT32):
        raise ArgumentTypeError(
            f"{given.op}: {name} has dtype {dtype.name} and {values} {own.name}, and it must have "
            "the same or float32; cast it to float32."
        )


def choice(op: str, name: str, value: Any, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ArgumentValueError(f"{op}: {name}={value!r} is unknown; use one of {choices}.")
    return value


def integer(op: str, name: str, value: Any) -> int:
    if type(value) is not int:
        raise ArgumentTypeError(
            f"{op}: {name} holds {value!r}, and takes integers only; pass an int."
        )
    return value


def flag(op: str, name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise ArgumentTypeError(f"{op}: {name}={value!r} is not a bool; pass True or False.")
    return value


def spread(value: Any, rank: int) -> tuple[Any, ...]:
    """A value for each axis, unchecked. A scalar, or a sequence of one, sets them all."""
    values = tuple(value) if isinstance(value, (tuple, list)) else (value,)
    return values * rank if len(values) == 1 else values


def per_axis(op: str, name: str, value: Any, rank: int) -> tuple[int, ...]:
    """A pooling argument as one int for each axis."""
    values = spread(value, rank)
    if len(values) != rank:
        raise ArgumentValueError(
            f"{op}: {name}={value!r} has {len(values)} entries for {rank} spatial axes; "
            "pass one int, or one for each axis."
        )
    return tuple(integer(op, name, entry) for entry in values)


def is_channels_last(op: str, data_format: Any) -> bool:
    return choice(op, "data_format", plain(data_format), DATA_FORMATS) == "channels_last"


def check_shape(op: str, shape: Any, rank: int | None, min_rank: int = 1) -> None:
    """With a spatial `rank` the batch axis is optional. Without one, N and C come first."""
    if not isinstance(shape, tuple):
        raise ArgumentTypeError(
            f"{op}: input_shape={shape!r} is not a shape; pass a tuple of ints."
        )
    for size in shape:
        integer(op, "input_shape", size)
    if rank is None and not min_rank <= len(shape) - 2 <= 3:
        raise ArgumentValueError(
            f"{op}: the input has shape {shape}, and needs a batch axis, a channel axis and "
            f"{min_rank} to 3 spatial axes; add axes of length 1 for those it lacks."
        )
    if rank is not None and len(shape) not in (rank + 1, rank + 2):
        raise ArgumentValueError(
            f"{op}: the input has shape {shape}, and needs {rank + 2} axes, or {rank + 1} without "
            "a batch; reshape it, or use the operator of its rank."
        )


def check_lengths(given: Given, min_channels: int) -> None:
    if given.batch < 0 or given.channels < min_channels or min(given.spatial) < 1:
        exempt = "the batch" if min_channels else "the batch or the channels"
        raise ArgumentValueError(
            f"{given.op}: the input has shape {given.shape}, and only {exempt} may be empty; "
            "give every other axis a length of at least 1."
        )
