"""The constants that kernels name: dtypes, buffers, engines, operators and activations."""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from nki_vision.hardware import BFLOAT16, FLOAT16, FLOAT32

UINT32 = np.dtype(np.uint32)
HALF_FLOATS = frozenset((FLOAT16, BFLOAT16))
FLOATS = HALF_FLOATS | {FLOAT32}
INTEGERS = frozenset(np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32))
DTYPES = FLOATS | INTEGERS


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

Engine = Enum("Engine", "unknown tensor vector scalar gpsimd dma")
OobMode = Enum("OobMode", "error skip")
DgeMode = Enum("DgeMode", "unknown none")


@dataclass(frozen=True, eq=False, repr=False)
class Op(Name):
    ufunc: np.ufunc
    bitwise: bool = False


class Activation(Name):
    """A function of the Scalar engine."""


_ARITHMETIC = (
    "add subtract multiply maximum minimum equal not_equal less less_equal greater greater_equal"
)
_BITWISE = "bitwise_and bitwise_or bitwise_xor"

OPS = {
    **{name: Op(name, getattr(np, name)) for name in _ARITHMETIC.split()},
    **{name: Op(name, getattr(np, name), bitwise=True) for name in _BITWISE.split()},
}
ACTIVATIONS = tuple(Activation(name) for name in ("copy", "relu", "abs", "sign"))
