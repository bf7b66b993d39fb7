"""What every planner hands to the runtime, and the limits that they all keep."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nki_vision.hardware import Target, TensorSpec

MAX_INSTRUCTIONS = 1_000_000


class View(NamedTuple):
    """A stored tensor seen as `[outer, *spatial, inner]`.

    Channels-first has `outer = N * C` and `inner = 1`; channels-last has `outer = N`, `inner = C`.
    """

    outer: int
    spatial: tuple[int, ...]
    inner: int


@dataclass(frozen=True, eq=False)
class Plan:
    """One launch: `kernel(*inputs, *tables, *constants)` returns `outputs`.

    `kernel` is "module.function" under `nki_vision.kernels`. The caller's tensors are reshaped,
    never reordered, to `inputs`. `constants` holds scalars and plain nested tuples of them.
    Plans hash by identity, so a cache of uploaded tables can hold them weakly.
    """

    kernel: str
    target: Target
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    tables: tuple[np.ndarray, ...] = field(repr=False)
    constants: tuple[Any, ...] = field(repr=False)
    strategy: str
    estimate_us: float

    def __post_init__(self) -> None:
        for table in self.tables:
            table.setflags(write=False)


def plain(value: Any) -> Any:
    """Named tuples and lists as the plain tuples of Python scalars that a kernel accepts."""
    if isinstance(value, (tuple, list)):
        return tuple([item if type(item) is int else plain(item) for item in value])
    return value.item() if isinstance(value, np.generic) else value


def check_instructions(count: float) -> None:
    """Refuse a launch that would unroll into more instructions than a compiler should be given."""
    if count > MAX_INSTRUCTIONS:
        raise ValueError(
            f"this call needs about {count:,.0f} instructions, and one launch is limited to "
            f"{MAX_INSTRUCTIONS:,}; split the batch or the channels over several calls."
        )
