"""What `nki_vision.plan.max_pool` hands to the kernels. docs/max-pool.md explains the terms."""

from dataclasses import dataclass

import nki.language as nl


@dataclass(frozen=True)
class Buffer(nl.NKIObject):
    """A flat tensor in HBM, or `size` elements in each partition of SBUF."""

    name: str
    size: int
    dtype: str


@dataclass(frozen=True)
class Operand(nl.NKIObject):
    """An element for each point of a sweep's box, read or written as `dtype`.

    In the `memory` "block" it lies in the buffer `name`, with a stride for each dimension of the
    box. In "sbuf" or "psum" it is a temporary, which holds one chunk.
    """

    name: str
    dtype: str
    memory: str
    offset: int = 0
    strides: tuple = ()


@dataclass(frozen=True)
class Instruction(nl.NKIObject):
    """`dst = op(first, second)` on `engine`; `sweeps.py` has the ops.

    "fill" writes `value`, and "reduce" takes `window_size` elements, `window_stride` apart.
    """

    op: str
    engine: str
    dst: Operand
    first: Operand = None  # type: ignore[assignment]
    second: Operand = None  # type: ignore[assignment]
    value: float = 0
    window_size: int = 1
    window_stride: int = 1


@dataclass(frozen=True)
class Sweep(nl.NKIObject):
    """Instructions that run over a `box`, all of them on one `chunk` of it and then on the next."""

    box: tuple
    chunk: tuple
    instructions: tuple


@dataclass(frozen=True)
class Move(nl.NKIObject):
    """The transfers between a tensor and a buffer, for any tile of a group.

    The first tile lies at `start`, and the others on `loops`: (step, count) pairs, innermost first.
    """

    tensor: str
    buffer: str
    start: int
    loops: tuple
    transfers: tuple


@dataclass(frozen=True)
class Work(nl.NKIObject):
    """What is computed in each partition between its loads and its stores.

    Temporaries in SBUF take turns in `slots` tiles of `slot_words` 32-bit words. `positions` is the
    `iota` pattern that numbers the inputs for indices, or empty.
    """

    buffers: tuple
    sweeps: tuple
    slots: int
    slot_words: int
    uses_ones: bool
    uses_identity: bool
    positions: tuple


@dataclass(frozen=True)
class Group(nl.NKIObject):
    """Tiles that hold a block of the same geometry in each partition."""

    partitions: int
    first_tile: int
    end_tile: int
    loads: tuple
    work: Work
    stores: tuple


@dataclass(frozen=True)
class Share(nl.NKIObject):
    """One core's groups, and the tensors in which its data waits between passes."""

    scratch: tuple
    groups: tuple


@dataclass(frozen=True)
class Program(nl.NKIObject):
    """A share for each core. No two write the same element of `results`."""

    results: tuple
    shares: tuple
    static: bool
