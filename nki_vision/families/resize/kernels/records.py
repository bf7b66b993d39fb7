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
    columns: tuple


@dataclass(frozen=True)
class ResizeProgram(nl.NKIObject):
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
    """A tile is split `chunk` elements at a time. Vector makes `vector_share` of them finite.

    With `flags_at` other than 0, the positive flags join the finite part from that partition on.
    """

    chunk: int
    vector_share: float
    flags_at: int


@dataclass(frozen=True)
class Products(nl.NKIObject):
    """A stage's matmuls, in `groups` of its method's kind. Its results are multiplied by `scale`.

    Vector empties `vector_share` of PSUM, and Scalar the rest.
    """

    groups: tuple
    scale: float
    vector_share: float
    split: GuardSplit


@dataclass(frozen=True)
class SumBank(nl.NKIObject):
    """`height` partitions of a PSUM bank, and where they go in a tile.

    It holds one sum of `terms` or, side by side, single products. Real chips lose terms of a sum
    that shares its tile.
    """

    height: int
    terms: tuple
    offset: int
    pattern: tuple


@dataclass(frozen=True)
class ProductTerm(nl.NKIObject):
    """A matrix meets `height` partitions of a tile, at every `step`-th element from `offset` on.

    Their product takes the next `width` columns of the bank, or adds to all of them.
    """

    matrix: int
    height: int
    offset: int
    step: int
    width: int
    tile: int = 0


@dataclass(frozen=True)
class ColumnWindow(nl.NKIObject):
    """Some input columns become a tile of `length` by `row_banks`, and results by `banks`.

    If they are not evenly spaced, `packing` from `offset` on first copies them side by side.
    """

    offset: int
    packing: tuple
    length: int
    row_banks: tuple
    banks: tuple


@dataclass(frozen=True)
class TransposedGroup(nl.NKIObject):
    """Blocks of `size` inputs, `stride` apart, that make one tile; and `banks` that need no later.

    They are transposed into `psum_dtype`. If `words` is not 0, each is that many 16-bit integers.
    """

    starts: tuple
    size: int
    stride: int
    words: int
    psum_dtype: str
    banks: tuple
