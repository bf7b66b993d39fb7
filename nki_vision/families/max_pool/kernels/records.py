"""What the planner hands to the kernels. docs/max-pool.md explains the terms."""

from dataclasses import dataclass

import nki.language as nl


@dataclass(frozen=True)
class FlatBuffer(nl.NKIObject):
    """A flat tensor in HBM, or `size` elements in each partition of SBUF."""

    name: str
    size: int
    dtype: str


@dataclass(frozen=True)
class BoxView(nl.NKIObject):
    """An element for each point of a sweep's box, read or written as `dtype`.

    In the `memory` "block" it lies in the buffer `name`, with a stride for each dimension of the
    box. In "sbuf" or "psum" it is a temporary, which holds a chunk. If two points lie
    `in_element`, `offset` and `strides` count halves of an element.
    """

    name: str
    dtype: str
    memory: str
    offset: int = 0
    strides: tuple = ()
    in_element: int = 1


@dataclass(frozen=True)
class SweepOp(nl.NKIObject):
    """`dst = name(first, second)` on `engine`; `sweeps.py` has the names.

    Scalar takes `first * value` plus any `second`. "fill" writes `value`, "reduce" reads a
    `window` from each point, and "iota" writes the positions that `first` names.
    """

    name: str
    engine: str
    dst: BoxView
    first: BoxView = None  # type: ignore[assignment]
    second: BoxView = None  # type: ignore[assignment]
    value: float = 0
    window: tuple = ()


@dataclass(frozen=True)
class Sweep(nl.NKIObject):
    """Instructions that run over a `box`, all of them on one `chunk` of it and then on the next.

    Each chunk has a tile of its own for each view `in_psum`.
    """

    box: tuple
    chunk: tuple
    in_psum: tuple
    ops: tuple


@dataclass(frozen=True)
class Move(nl.NKIObject):
    """The transfers between a tensor and a buffer, from the start of each row of blocks."""

    tensor: str
    buffer: str
    starts: tuple
    transfers: tuple


@dataclass(frozen=True)
class BlockGroup(nl.NKIObject):
    """Rows of `width` equal blocks, one to a partition. A tile has its rows `pitch` apart.

    All tiles share the `fixed` buffers, which `setup` fills, and each has `buffers` of its own.
    `padding` fills what the loads may leave out.
    """

    partitions: int
    rows_in_tile: int
    width: int
    pitch: int
    first_row: int
    end_row: int
    fixed: tuple
    setup: tuple
    buffers: tuple
    padding: tuple
    loads: tuple
    sweeps: tuple
    stores: tuple


@dataclass(frozen=True)
class MaxPoolProgram(nl.NKIObject):
    """A share of groups for each core. No two write the same element of `results`.

    Each core has `scratch` of its own, in which its data waits between passes.
    """

    results: tuple
    scratch: tuple
    shares: tuple
    static: bool
