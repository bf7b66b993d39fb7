"""One core's pass through a kernel: what it allocates and the instructions that it issues."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import wraps
from typing import Any, NamedTuple

from nki_vision.emulator.machine.errors import KernelError
from nki_vision.emulator.machine.layout import collide
from nki_vision.emulator.machine.storage import Extent, Footprint, Storage
from nki_vision.emulator.machine.tensor import Tensor
from nki_vision.hardware import Target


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


class Core:
    """`computes` is false when pricing. `shared` lists the launch's shared HBM allocations."""

    def __init__(self, target: Target, index: int, computes: bool, shared: list[Storage]) -> None:
        self.chip = target.chip
        self.cores = target.cores
        self.index = index
        self.computes = computes
        self.shared = shared
        self.shared_count = 0
        self.static_runs = 0
        self.issuing = ""
        self.instructions: list[Instruction] = []
        self.footprints: list[Footprint] = []  # in order of first use

    def record(self, instruction: Instruction, dst: Tensor, inputs: Sequence[Tensor]) -> None:
        """Append the instruction being issued to the program."""
        if dst.storage.is_argument:
            raise KernelError(f"dst {dst} is a kernel argument; inputs are read-only")
        if dst.layout.repeats and dst.rows is None:
            raise KernelError(f"dst {dst} with strides {dst.strides} writes an element twice")
        written = self._access(dst, True)
        for source in inputs:
            if source.storage.is_argument:
                source.storage.is_read = True
                continue
            read = self._access(source, False)
            if source.storage is dst.storage:
                _check_overlap(dst, written, source, read)
        self.instructions.append(instruction)

    def _access(self, tensor: Tensor, writes: bool) -> Extent:
        footprint, extent = tensor.storage.footprint, tensor.extent()
        if not footprint.accesses:
            self.footprints.append(footprint)
        footprint.accesses.append((len(self.instructions), extent, writes))
        return extent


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


def _check_overlap(dst: Tensor, written: Extent, source: Tensor, read: Extent) -> None:
    if read[2] >= written[3] or written[2] >= read[3]:
        return
    dst_item, source_item = dst.dtype.itemsize, source.dtype.itemsize
    gap = source.offset * source_item - dst.offset * dst_item
    if gap == 0 and dst_item == source_item and dst.layout.merged == source.layout.merged:
        return
    if collide(dst.layout, dst_item, source.layout, source_item, gap):
        raise KernelError(
            f"dst {dst} at offset {dst.offset} partly overlaps the input {source} at offset "
            f"{source.offset}; it must be exactly an input or apart from it"
        )
