"""One core's pass through a kernel: what it allocates and the instructions that it issues."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, NamedTuple

from nki_vision.emulator.machine.errors import KernelError
from nki_vision.emulator.machine.layout import collide
from nki_vision.emulator.machine.names import PSUM, Buffer
from nki_vision.emulator.machine.storage import Extent, Footprint, Storage, overlap
from nki_vision.emulator.machine.tensor import Tensor
from nki_vision.hardware import PSUM_BANK_BYTES, PSUM_BANKS, Chip


class Instruction(NamedTuple):
    """A transfer holds the issue port for `issue_ns`, and the engines in a mask for `engine_ns`."""

    name: str
    engine: str
    engine_ns: float
    touches_psum: bool = False
    issue_ns: float = 0.0
    dma_engines: int = 0

    @property
    def duration_ns(self) -> float:
        return max(self.engine_ns, self.issue_ns)


@dataclass(eq=False)
class Core:
    """`computes` is false when pricing. `shared` lists the launch's shared HBM allocations."""

    chip: Chip
    cores: int
    index: int
    computes: bool
    shared: list[Storage]
    shared_count: int = 0
    static_runs: int = 0
    issuing: str = ""
    instructions: list[Instruction] = field(default_factory=list)
    operands: list[list[tuple[Footprint, Extent]]] = field(default_factory=list)  # dst first
    footprints: list[Footprint] = field(default_factory=list)  # in order of first use

    def capacity(self, buffer: Buffer) -> int:
        """Usable bytes in each partition."""
        return PSUM_BANKS * PSUM_BANK_BYTES if buffer is PSUM else self.chip.sbuf_bytes

    def record(self, instruction: Instruction, dst: Tensor, inputs: Sequence[Tensor]) -> None:
        """Append the instruction being issued to the program."""
        if dst.storage.is_argument:
            raise KernelError(f"dst {dst} is a kernel argument; inputs are read-only")
        if dst.layout.repeats and not dst.is_indirect:
            raise KernelError(f"dst {dst} with strides {dst.strides} writes an element twice")
        for source in inputs:
            aliased = source.storage is dst.storage and overlap(source.extent, dst.extent)
            if aliased and source.place != dst.place and collide(dst.place, source.place):
                raise KernelError(
                    f"dst {dst} at offset {dst.offset} partly overlaps the input {source} at "
                    f"offset {source.offset}; it must be exactly an input or apart from it"
                )
        number = len(self.instructions)
        operands = [(tensor.storage.footprint, tensor.extent) for tensor in (dst, *inputs)]
        for footprint, extent in operands:
            if not footprint.accesses:
                self.footprints.append(footprint)
            footprint.accesses.add(number, extent)
        dst.storage.footprint.writes.add(number, dst.extent)
        self.operands.append(operands)
        self.instructions.append(instruction)


ACTIVE: ContextVar[Core] = ContextVar("core")


def in_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Hand `function` the running core as its first argument, and name it in its errors."""
    label = function.__name__

    @wraps(function)
    def call(*args: Any, name: str | None = None, **kwargs: Any) -> Any:
        core = ACTIVE.get(None)
        if core is None:
            raise KernelError(f"{label}: called outside a kernel; use emulator.run or price")
        core.issuing = label
        try:
            return function(core, *args, **kwargs)
        except KernelError as error:
            error.args = (f"{label}: {error}",)
            raise

    return call
