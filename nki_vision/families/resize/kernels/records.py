"""What the resize kernel walks: passes, of sections, of jobs, each of which runs a program.

A pattern is a tuple of (stride, count) pairs over what one partition holds, counted in elements. A
tile holds a few *slots* of equal length side by side. A program numbers the *matrices* that it
reads from a table, and each job says at which column they lie.
"""

from dataclasses import dataclass

import nki.language as nl


@dataclass(frozen=True)
class Resize(nl.NKIObject):
    """`passes` has a tuple of `Pass` for each core. `static` chooses the DMA descriptors."""

    out_size: int
    static: bool
    programs: tuple
    passes: tuple


@dataclass(frozen=True)
class Pass(nl.NKIObject):
    """Writes scratch of this size, which the next pass reads, or with a size of 0 the result."""

    scratch_size: int
    dtype: str
    sections: tuple


@dataclass(frozen=True)
class Section(nl.NKIObject):
    """Jobs that share one tile of each table, of so many columns.

    Another pass may need wider taps. DMA then narrows these to `taps_dtype`, which is exact.
    """

    index_width: int
    taps_width: int
    taps_dtype: str
    jobs: tuple


@dataclass(frozen=True)
class Job(nl.NKIObject):
    """Loads what its section's tables still lack, then runs a program at two offsets in HBM."""

    program: int
    src_base: int
    dst_base: int
    index_loads: tuple
    taps_loads: tuple
    index_columns: tuple
    taps_columns: tuple


@dataclass(frozen=True)
class Program(nl.NKIObject):
    """Fills a tile, passes it through `stages`, and stores the last one's result."""

    partitions: int
    length: int
    dtype: str
    loads: tuple
    gathers: tuple
    stages: tuple
    stores: tuple
    scatters: tuple


@dataclass(frozen=True)
class Indirect(nl.NKIObject):
    """A gather or scatter. Each partition adds its entry of the matrix `offsets` in HBM."""

    partitions: int
    offsets: int
    hbm_offset: int
    hbm_pattern: tuple
    sbuf_offset: int
    sbuf_pattern: tuple


@dataclass(frozen=True)
class Stage(nl.NKIObject):
    """Makes a tile of `length` elements by `method`, whose record is `work`."""

    method: str
    length: int
    dtype: str
    work: nl.NKIObject


@dataclass(frozen=True)
class Strided(nl.NKIObject):
    """Steps on strided views. `weights` numbers the matrix of the tile "taps", or is None."""

    zeroed: bool
    needs_sums: bool
    weights: int
    steps: tuple


@dataclass(frozen=True)
class Operand(nl.NKIObject):
    """A view of the stage's "input" or "output", of its float32 running "sums", or of "taps"."""

    tile: str
    offset: int
    pattern: tuple


@dataclass(frozen=True)
class Step(nl.NKIObject):
    """One instruction, with an `other` input or None. A "sum" reduces `src`'s extra dimensions."""

    op: str
    dst: Operand
    src: Operand
    other: Operand
    weight: float


@dataclass(frozen=True)
class RowPart(nl.NKIObject):
    """The first `height` partitions of an input slot, and the matrix that they meet."""

    slot: int
    height: int
    matrix: int


@dataclass(frozen=True)
class Rows(nl.NKIObject):
    """Slots of `slot_len` columns, `chunk` at a time. Vector empties `vector_share` of PSUM."""

    slot_len: int
    chunk: int
    banks: tuple
    vector_share: float


@dataclass(frozen=True)
class SlotBank(nl.NKIObject):
    """Output slots of one height that share a PSUM bank.

    Each is a tuple of `RowPart` in the method "rows", and a `RowRange` in the method "matmul".
    """

    first_slot: int
    height: int
    slots: tuple


@dataclass(frozen=True)
class RowRange(nl.NKIObject):
    """Every `step`-th of a job's output rows, from `start` on."""

    start: int
    step: int


@dataclass(frozen=True)
class BothSides(nl.NKIObject):
    """`src_slots` slots of `src_len` columns become `rows` rows of `dst_len`."""

    src_slots: int
    src_len: int
    dst_len: int
    rows: int
    row_banks: tuple
    boxes: tuple
    slot_banks: tuple
    vector_share: float


@dataclass(frozen=True)
class RowBank(nl.NKIObject):
    """`length` of a job's output rows, from `start` on, whose `RowSum`s share a PSUM bank."""

    start: int
    length: int
    sums: tuple


@dataclass(frozen=True)
class RowSum(nl.NKIObject):
    """The next `length` output rows: a sum over `RowPart`s."""

    length: int
    parts: tuple


@dataclass(frozen=True)
class ColumnBox(nl.NKIObject):
    """Some input columns of each slot, in `ColumnPart`s, and the `width` outputs that they make."""

    src_offset: int
    src_pattern: tuple
    parts: tuple
    width: int
    dst_offset: int
    dst_pattern: tuple


@dataclass(frozen=True)
class ColumnPart(nl.NKIObject):
    """`length` of a box's inputs, from `start` on, and the matrix that they meet."""

    start: int
    length: int
    matrix: int


@dataclass(frozen=True)
class Folded(nl.NKIObject):
    """Blocks of `window` inputs from each of an item's `planes`. `banks` are `BlockBank`s."""

    window: int
    planes: int
    identity: int
    out_len: int
    banks: tuple
    vector_share: float


@dataclass(frozen=True)
class BlockBank(nl.NKIObject):
    """Blocks from `first_block` on, with `length` outputs from `start` on, in one PSUM bank."""

    first_block: int
    start: int
    length: int
    matrices: tuple
    widths: tuple
