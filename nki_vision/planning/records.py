"""The kernels' records, for planners to fill without the SDK.

A record is defined once, beside the kernel that reads it, where its base is the SDK's
`nl.NKIObject`. Planners fill the emulator's copy of each class, and the runtime hands the SDK the
same fields in the SDK's copy.
"""

import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nki_vision import emulator

if TYPE_CHECKING:
    from nki_vision.kernels import launch, transfers
else:
    launch = emulator.load("nki_vision.kernels.launch")
    transfers = emulator.load("nki_vision.kernels.transfers")

__all__ = ["digest", "held_bytes", "kernel_files", "launch", "rebuilt", "transfers"]

_SCALARS = frozenset((int, float, str, bool, type(None)))


def rebuilt(program: Any, class_for: Callable[[type], type] = lambda kind: kind) -> Any:
    """`program` as a kernel takes it, with Python's scalars and plain tuples.

    Each record is made again as `class_for` its class. Equal parts become one, as a plan's groups
    have most of their instructions in common.
    """
    done: dict[int, Any] = {}
    distinct: dict[tuple[Any, ...], Any] = {}

    def visit(value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        kind = type(value)
        if kind in _SCALARS:  # By type and repr, as 1 == 1.0 == True and 0.0 == -0.0.
            return distinct.setdefault((kind, repr(value) if kind is float else value), value)
        if id(value) not in done:
            made: Any
            if isinstance(value, (tuple, list)):
                kind = tuple
                made = parts = tuple([visit(item) for item in value])
            else:
                parts = tuple([visit(item) for item in vars(value).values()])
                made = class_for(kind)(**dict(zip(vars(value), parts)))
            done[id(value)] = distinct.setdefault((kind, *map(id, parts)), made)
        return done[id(value)]

    return visit(program)


def held_bytes(program: Any) -> int:
    """The host memory of a rebuilt program, counting a shared part once."""
    sizes: dict[int, int] = {}
    pending = [program]
    while pending:
        value = pending.pop()
        if id(value) not in sizes:
            sizes[id(value)] = sys.getsizeof(value)
            if type(value) is tuple:
                pending += value
            elif type(value) not in _SCALARS:
                sizes[id(value)] += sys.getsizeof(vars(value))
                pending += vars(value).values()
    return sum(sizes.values())


def digest(program: Any) -> str:
    """Tells programs apart, and one program under two versions of the kernels."""
    return hashlib.sha256(_source_digest() + repr(program).encode()).hexdigest()[:32]


def kernel_files() -> list[Path]:
    """Every file of NKI: those in a folder named `kernels`."""
    return sorted(Path(__file__).parents[1].glob("**/kernels/**/*.py"))


@cache
def _source_digest() -> bytes:
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in kernel_files())).digest()
