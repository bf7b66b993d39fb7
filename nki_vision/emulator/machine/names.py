"""The constants that kernels name: dtypes, buffers, engines, operators and activations."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

import ml_dtypes
import numpy as np

from nki_vision.emulator.machine.errors import KernelError
from nki_vision.hardware import BFLOAT16, FLOAT16, FLOAT32, INT32, UINT8

UINT32 = np.dtype(np.uint32)
HALF_FLOATS = frozenset((FLOAT16, BFLOAT16))
FLOATS = HALF_FLOATS | {FLOAT32}
INTEGERS = frozenset((UINT8, np.dtype(np.int16), np.dtype(np.uint16), INT32, UINT32))
DTYPES: frozenset[Any] = FLOATS | INTEGERS

Engine = Enum("Engine", "unknown tensor vector gpsimd")
OobMode = Enum("OobMode", "error skip")
DgeMode = Enum("DgeMode", "unknown none")


@dataclass(frozen=True, eq=False, repr=False)
class Name:
    """A constant that is equal only to itself and prints as a kernel would spell it."""

    name: str

    def __repr__(self) -> str:
        return f"nl.{self.name}"


@dataclass(frozen=True, eq=False, repr=False)
class Buffer(Name):
    on_chip: bool


SBUF = Buffer("sbuf", on_chip=True)
PSUM = Buffer("psum", on_chip=True)
SHARED_HBM = Buffer("shared_hbm", on_chip=False)
PRIVATE_HBM = Buffer("private_hbm", on_chip=False)

# Each op is NumPy's function of the same name.
EQUAL = Name("equal")
COMPARISONS = (EQUAL, *map(Name, ("not_equal", "less", "less_equal", "greater", "greater_equal")))
ADD, MAXIMUM, MINIMUM, MULTIPLY = map(Name, ("add", "maximum", "minimum", "multiply"))
ARITHMETIC = (ADD, MULTIPLY, Name("subtract"), MAXIMUM, MINIMUM, *COMPARISONS)
BITWISE = (Name("bitwise_and"), Name("bitwise_xor"))
ACTIVATIONS = tuple(map(Name, ("copy", "relu", "abs", "sign")))

_NAMES = (SBUF, PSUM, SHARED_HBM, PRIVATE_HBM, *ARITHMETIC, *BITWISE, *ACTIVATIONS)
CONSTANTS = {dtype.name: dtype for dtype in DTYPES} | {name.name: name for name in _NAMES}


def check_dtype(dtype: Any) -> np.dtype[Any]:
    if not isinstance(dtype, np.dtype) or dtype not in DTYPES:
        raise KernelError(f"dtype {dtype!r} is not one of nl's dtypes")
    return dtype


def check_range(dtype: np.dtype[Any], value: int) -> None:
    limits = np.iinfo(dtype) if dtype in INTEGERS else ml_dtypes.finfo(dtype)
    if not float(limits.min) <= value <= float(limits.max):
        raise KernelError(f"the value {value} is outside the range of dst's {dtype}")


def check_op(role: str, op: Any, allowed: tuple[Name, ...]) -> None:
    if op not in allowed:
        raise KernelError(f"{role} is {op!r}; it must be one of {allowed}")
