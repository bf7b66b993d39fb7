"""What every planner hands to the runtime."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nki_vision.hardware import Target, TensorSpec
from nki_vision.planning import records


class View(NamedTuple):
    """A stored tensor seen as `[outer, *spatial, inner]`.

    Channels-first has `outer = N * C` and `inner = 1`; channels-last has `outer = N`, `inner = C`.
    """

    outer: int
    spatial: tuple[int, ...]
    inner: int


@dataclass(frozen=True, eq=False)
class Plan:
    """One launch: `kernel(*inputs, *tables, launch)` returns `outputs`.

    `kernel` is "family.module.function", or "module.function" outside a family; `program` is what
    it walks. The caller's tensors are reshaped, never reordered, to `inputs`. A kernel may not be
    given a tensor that it never reads, so a table that is not in use is None, and so are the inputs
    whose positions are in `unread`. Plans hash by identity, so that others can hold them weakly.
    """

    kernel: str
    target: Target
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    tables: tuple[np.ndarray | None, ...] = field(repr=False)
    program: Any = field(repr=False)
    strategy: str
    estimate_us: float
    unread: tuple[int, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "program", records.rebuilt(self.program))
        for table in self.tables:
            if table is not None:
                table.setflags(write=False)

    @cached_property
    def launch(self) -> records.launch.Launch:
        """The kernel's last argument, as the emulator takes it."""
        return records.launch.Launch(records.digest(self.program), self.program)

    @property
    def entry(self) -> tuple[str, str]:
        """The module that holds the kernel, and its name there."""
        first, *modules, function = self.kernel.split(".")
        path = ["families", first, "kernels", *modules] if modules else ["kernels", first]
        return ".".join(["nki_vision", *path]), function

    @property
    def table_bytes(self) -> int:
        return sum(table.nbytes for table in self.tables if table is not None)

    def read(self, inputs: Sequence[Any]) -> list[Any]:
        """`inputs` as the kernel's first arguments."""
        return [None if at in self.unread else tensor for at, tensor in enumerate(inputs)]
