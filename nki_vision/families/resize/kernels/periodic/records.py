"""What the periodic planner tells its kernel. Offsets and lengths count elements.

Each partition of a tile holds one segment of a row, and all of them get the same instructions.
"""

from dataclasses import dataclass

import nki.language as nl


@dataclass(frozen=True)
class Term(nl.NKIObject):
    """A transposed block of the input, by number, times the matrix that starts at `column`."""

    block: int
    column: int


@dataclass(frozen=True)
class Sum(nl.NKIObject):
    """`count` results from `start` on. `planes` holds a tuple of `Term`s; three if they blend."""

    start: int
    count: int
    planes: tuple
    on_vector: bool


@dataclass(frozen=True)
class Group(nl.NKIObject):
    """Blocks of `size` inputs that share a PSUM bank, and the `Sum`s that need no later block."""

    starts: tuple
    size: int
    on_vector: bool
    sums: tuple


@dataclass(frozen=True)
class Products(nl.NKIObject):
    """A segment as matmuls, whose results are multiplied by `scale`.

    The elements of a block, and of a sum, lie `stride` apart. The matrices are a table of `rows` by
    `columns` at `weights_offset`. If `words` is not 0, an element is transposed as that many 16-bit
    integers.
    """

    groups: tuple
    stride: int
    scale: float
    words: int
    weights_offset: int
    rows: int
    columns: int


@dataclass(frozen=True)
class Run(nl.NKIObject):
    """Evenly spaced results, each the sum of `count` inputs. Patterns are (stride, count) pairs."""

    dst_offset: int
    dst_pattern: tuple
    src_offset: int
    src_pattern: tuple
    count: int


@dataclass(frozen=True)
class Runs(nl.NKIObject):
    """A segment as copies and plain sums. If `sparse`, some results are in no `Run` and are 0."""

    runs: tuple
    sparse: bool


@dataclass(frozen=True)
class Load(nl.NKIObject):
    """`Transfer`s that fill a tile of `length`, but for some of its elements from `filled` on."""

    length: int
    filled: int
    transfers: tuple


@dataclass(frozen=True)
class Layout(nl.NKIObject):
    """The transfers of a tile. `shifts` is None unless the section blends."""

    partitions: int
    inputs: Load
    shifts: Load
    stores: tuple


@dataclass(frozen=True)
class Tile(nl.NKIObject):
    layout: Layout
    src_base: int
    shifts_base: int
    dst_base: int


@dataclass(frozen=True)
class Section(nl.NKIObject):
    """`Tile`s that share their instructions: either `products` or `runs`, and the other None."""

    products: Products
    runs: Runs
    out_len: int
    tiles: tuple


@dataclass(frozen=True)
class Program(nl.NKIObject):
    """`cores` holds a tuple of `Section`s for each core. `inner` elements share a position."""

    out_size: int
    inner: int
    backward: bool
    is_trn1: bool
    static: bool
    cores: tuple
