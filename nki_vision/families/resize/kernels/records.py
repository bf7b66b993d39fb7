"""What the resize kernel walks: passes, of sections, of jobs, each of which runs a program.

A pattern is a tuple of (stride, count) pairs over what one partition holds, counted in elements. A
tile holds a few *slots* of equal length side by side. A program numbers the *matrices* that it
reads from a table, and each job says at which column they lie.
"""

from dataclasses import dataclass

import nki.language as nl


@dataclass(frozen=True)
class Resize(nl.NKIObject):
    """`passes` has a tuple of `ResizePass` for each core. `static` chooses the DMA descriptors."""

    out_size: int
    static: bool
    programs: tuple
    passes: tuple


@dataclass(frozen=True)
class ResizePass(nl.NKIObject):
    """Writes scratch of this size, which the next pass reads, or with a size of 0 the result."""

    scratch_size: int
    dtype: str
    sections: tuple


@dataclass(frozen=True)
class TableSection(nl.NKIObject):
    """Jobs that share one tile of each table, of so many columns.

    Another pass may need wider taps. DMA then narrows these to `taps_dtype`, which is exact. The
    guard reads so many tables of `signs`, which have the taps' columns. A job's input is loaded
    `lead` jobs ahead.
    """

    index_width: int
    taps_width: int
    taps_dtype: str
    signs: int
    lead: int
    jobs: tuple


@dataclass(frozen=True)
class ResizeJob(nl.NKIObject):
    """Loads what its section's tables still lack, then runs a program at two offsets in HBM."""

    program: int
    src_base: int
    dst_base: int
    index_loads: tuple
    taps_loads: tuple
    index_columns: tuple
    taps_columns: tuple


@dataclass(frozen=True)
class ResizeProgram(nl.NKIObject):
    """Fills a tile, passes it through `stages`, and stores the last one's result.

    The loads may leave some of the tile's elements from `filled` on, which must then be zeros.
    """

    partitions: int
    length: int
    filled: int
    dtype: str
    loads: tuple
    gathers: tuple
    stages: tuple
    stores: tuple
    scatters: tuple


@dataclass(frozen=True)
class IndirectTransfer(nl.NKIObject):
    """A gather or scatter. Each partition adds its entry of the matrix `offsets` in HBM."""

    partitions: int
    offsets: int
    hbm_offset: int
    hbm_pattern: tuple
    sbuf_offset: int
    sbuf_pattern: tuple


@dataclass(frozen=True)
class ResizeStage(nl.NKIObject):
    """Makes a tile of `length` elements by `method`, whose record is `work`."""

    method: str
    length: int
    dtype: str
    work: nl.NKIObject


@dataclass(frozen=True)
class StridedSteps(nl.NKIObject):
    """Steps on strided views. `weights` numbers the matrix of the tile "taps", or is None."""

    zeroed: bool
    needs_sums: bool
    weights: int
    steps: tuple


@dataclass(frozen=True)
class StepOperand(nl.NKIObject):
    """A view of the stage's "input" or "output", of its float32 running "sums", or of "taps"."""

    tile: str
    offset: int
    pattern: tuple


@dataclass(frozen=True)
class StridedStep(nl.NKIObject):
    """One instruction, with an `other` input or None. A "sum" reduces `src`'s extra dimensions."""

    op: str
    dst: StepOperand
    src: StepOperand
    other: StepOperand
    weight: float


@dataclass(frozen=True)
class GuardSplit(nl.NKIObject):
    """A tile is split `chunk` elements at a time. Vector makes `vector_share` of them finite."""

    chunk: int
    vector_share: float


@dataclass(frozen=True)
class RowPart(nl.NKIObject):
    """The first `height` partitions of an input slot, and the matrix that they meet."""

    slot: int
    height: int
    matrix: int


@dataclass(frozen=True)
class RowProducts(nl.NKIObject):
    """Slots of `slot_len` columns, `chunk` at a time. Vector empties `vector_share` of PSUM."""

    slot_len: int
    chunk: int
    banks: tuple
    vector_share: float
    split: GuardSplit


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
class TwoProducts(nl.NKIObject):
    """`src_slots` slots of `src_len` columns become `rows` rows of `dst_len`.

    The results are multiplied by `scale`.
    """

    src_slots: int
    src_len: int
    dst_len: int
    rows: int
    row_banks: tuple
    boxes: tuple
    slot_banks: tuple
    scale: float
    vector_share: float
    split: GuardSplit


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
class SegmentProducts(nl.NKIObject):
    """A segment of a long axis in `TransposedGroup`s, whose results are multiplied by `scale`.

    The elements of a block, and of a sum, lie `stride` apart. If `words` is not 0, an element is
    transposed as that many 16-bit integers.
    """

    groups: tuple
    stride: int
    scale: float
    words: int
    is_trn1: bool
    split: GuardSplit


@dataclass(frozen=True)
class TransposedGroup(nl.NKIObject):
    """Blocks of `size` inputs that share a PSUM bank, and `BlockSum`s that need no later one."""

    starts: tuple
    size: int
    on_vector: bool
    sums: tuple


@dataclass(frozen=True)
class BlockSum(nl.NKIObject):
    """`count` results from `start` on: a sum over `BlockTerm`s."""

    start: int
    count: int
    terms: tuple
    on_vector: bool


@dataclass(frozen=True)
class BlockTerm(nl.NKIObject):
    """A transposed block of the input, and the matrix that it meets."""

    block: int
    matrix: int
