"""The matmuls of one job, and what they cost.

With taps on both sides the image is the stationary operand twice: each product applies a table and
transposes, so the second restores the layout. With taps on the rows alone, the taps are stationary.
"""

from collections.abc import Hashable, Sequence
from itertools import product
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from nki_vision.hardware import (
    FAST_STRIDE_BYTES,
    FLOAT32,
    MATMUL_MOVING_MAX,
    MIN_CYCLES,
    RESULT_CYCLES,
    Chip,
)
from nki_vision.plan.resize.bands import Band, Piece
from nki_vision.plan.resize.boxes import Boxes
from nki_vision.plan.resize.dims import SINGLE, Pattern, box, packed_strides, pattern
from nki_vision.plan.resize.jobs import Block, cycles
from nki_vision.plan.resize.spans import Span


class RowProduct(NamedTuple):
    """Input `slot` times the numbered `taps`, into `width` columns of a bank from `at` on."""

    slot: int
    taps: int
    at: int
    width: int
    accumulate: bool


class RowBank(NamedTuple):
    """One PSUM bank of the first product: `width` output rows from `start` on."""

    start: int
    width: int
    products: tuple[RowProduct, ...]


class TileBank(NamedTuple):
    """Output slots from `slot` on that share a PSUM bank, with what makes each of them."""

    slot: int
    height: int
    tiles: tuple[Any, ...]


class ColumnBox(NamedTuple):
    """A box of columns within a slot. Each part is (its first input, the number of its taps)."""

    src_offset: int
    src_pattern: Pattern
    parts: tuple[tuple[int, int], ...]
    width: int
    dst_offset: int
    dst_pattern: Pattern


class BothSides(NamedTuple):
    slots: int
    src_len: int
    dst_len: int
    part_len: int
    rows: int
    row_banks: tuple[RowBank, ...]
    boxes: tuple[ColumnBox, ...]
    tile_banks: tuple[TileBank, ...]
    share_psum: bool


class RowsOnly(NamedTuple):
    """Each tile is a tuple of (input slot, number of its taps, first column within them)."""

    length: int
    chunk: int
    tile_banks: tuple[TileBank, ...]


class Numbering:
    """Numbers the distinct blocks of taps that a program reads."""

    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self._numbers: dict[Hashable, int] = {}

    def __call__(self, block: Block) -> int:
        if block.key not in self._numbers:
            self._numbers[block.key] = len(self.blocks)
            self.blocks.append(block)
        return self._numbers[block.key]


def _row_banks(pieces: Sequence[Piece], number: Numbering) -> tuple[RowBank, ...]:
    banks: list[RowBank] = []
    for piece in pieces:
        if not banks or banks[-1].width + piece.length > MATMUL_MOVING_MAX:
            banks.append(RowBank(piece.start, 0, ()))
        start, width, products = banks[-1]
        for order, (slot, block) in enumerate(piece.parts):
            products += (RowProduct(slot, number(block), width, piece.length, order > 0),)
        banks[-1] = RowBank(start, width + piece.length, products)
    return tuple(banks)


def _tile_banks(band: Band, width: int, tiles: Sequence[Any]) -> tuple[TileBank, ...]:
    banks: list[TileBank] = []
    for slot, (tile, work) in enumerate(zip(band.tiles, tiles)):
        height = len(tile.offsets)
        if (
            not banks
            or banks[-1].height != height
            or len(banks[-1].tiles) == MATMUL_MOVING_MAX // width
        ):
            banks.append(TileBank(slot, height, ()))
        banks[-1] = banks[-1]._replace(tiles=(*banks[-1].tiles, work))
    return tuple(banks)


def both_sides(chip: Chip, band: Band, columns: Boxes, span: Span, number: Numbering) -> BothSides:
    in_lens, out_lens, blocks = zip(*span)
    in_strides, out_strides = packed_strides(in_lens), packed_strides(out_lens)
    src_pattern = pattern(box([cut.window for cut in columns.cuts], in_strides) or [SINGLE])
    boxes = []
    for each in product(*blocks):
        src, dst, kinds = zip(*each)
        lengths = [cut.lengths[kind][1] for cut, kind in zip(columns.cuts, kinds)]
        parts = columns.parts_of(kinds)
        boxes.append(
            ColumnBox(
                sum(at * stride for at, stride in zip(src, in_strides)),
                src_pattern,
                tuple((part.start, number(part.block)) for part in parts),
                parts[0].block.width,
                sum(at * stride for at, stride in zip(dst, out_strides)),
                pattern(box(lengths, out_strides)),
            )
        )
    return BothSides(
        len(band.sources),
        in_lens[0] * in_strides[0],
        out_lens[0] * out_strides[0],
        columns.height,
        band.length,
        _row_banks(band.pieces, number),
        tuple(boxes),
        _tile_banks(band, columns.longest, [tile.start for tile in band.tiles]),
        _engines_share_psum(chip),
    )


def rows_only(band: Band, length: int, number: Numbering) -> RowsOnly:
    tiles = []
    for tile in band.tiles:
        piece = band.pieces[tile.piece]
        tiles.append(
            tuple((slot, number(block), tile.start - piece.start) for slot, block in piece.parts)
        )
    chunk = _chunk(length)
    return RowsOnly(length, chunk, _tile_banks(band, chunk, tiles))


def _chunk(length: int) -> int:
    return -(-length // -(-length // MATMUL_MOVING_MAX))


def _engines_share_psum(chip: Chip) -> bool:
    """On trn1, Vector and Scalar cannot both read PSUM at once."""
    return chip.generation > 2


class Work(NamedTuple):
    """The size of a job: its boxes of rows, their outputs and tiles, and the same for columns."""

    pieces: float
    rows: float
    tiles: float
    boxes: float
    columns: float


class Engines:
    """Prices the compute of jobs with these `rows` and `columns`, from their `Work`."""

    def __init__(
        self, chip: Chip, dtype: np.dtype[Any], rows: Boxes, columns: Boxes | None
    ) -> None:
        self.chip, self.rows, self.columns = chip, rows, columns
        self._passes = 4 if dtype == FLOAT32 else 1
        self._itemsize = dtype.itemsize

    def _matmul(self, stationary: float, moving: float) -> float:
        return cycles(self._passes * max(min(MIN_CYCLES, stationary), moving))

    def price(self, work: Work) -> tuple[float, float, float]:
        """The busiest engine's time, what the others add, and the instructions."""
        chip, parts, height = self.chip, self.rows.parts, work.rows / work.tiles
        if self.columns is None:
            width = _chunk(ceil(work.columns))
            sums = work.tiles * ceil(work.columns / width)
            tensor, first_copies, vector = sums * parts * self._matmul(height, width), 0.0, 0.0
            banks = ceil(work.tiles / (MATMUL_MOVING_MAX // width)) * sums / work.tiles
            copies, instructions = banks * cycles(sums * width / banks), sums * parts + banks
        else:
            columns, width = self.columns, work.columns / work.boxes
            turns = work.boxes * columns.parts
            repacks = work.boxes * (len(columns.in_box) > 1)
            slow_in, slow_out = (
                1 + bool(dims and dims[-1].stride * self._itemsize > FAST_STRIDE_BYTES)
                for dims in (columns.in_box, columns.out_box)
            )
            first = work.pieces * parts * self._matmul(columns.height, work.rows / work.pieces)
            tensor = turns * (
                first * (1 if repacks else slow_in) + work.tiles * self._matmul(height, width)
            )
            vector = repacks * cycles(work.pieces * parts * columns.reads * slow_in)
            row_banks = ceil(work.pieces / (MATMUL_MOVING_MAX // self.rows.longest))
            banks = work.boxes * ceil(work.tiles / (MATMUL_MOVING_MAX // columns.longest))
            first_copies = turns * row_banks * cycles(work.rows / row_banks)
            copies = banks * cycles(work.tiles * work.columns / banks * slow_out)
            instructions = turns * (work.pieces * parts + row_banks + work.tiles) + banks + repacks
        if _engines_share_psum(chip):
            vector, first_copies = vector + first_copies, 0
        times = (
            tensor / chip.tensor_ghz,
            (first_copies + copies) / chip.scalar_ghz,
            vector / chip.vector_ghz,
        )
        waits = (2 if self.columns is None else 4) * RESULT_CYCLES / 2
        return max(times), (sum(times) - max(times)) / min(banks, 4) + waits, instructions
