"""The matmuls of one job.

With taps on both sides the image is the stationary operand twice: each product applies a table and
transposes, so the second restores the layout. With taps on the rows alone, the taps are stationary.
"""

from collections.abc import Hashable, Sequence
from itertools import product
from typing import Any, NamedTuple

from nki_vision.hardware import (
    MATMUL_MOVING_MAX,
    Chip,
)
from nki_vision.plan.common.patterns import Pattern, balanced, packed_strides
from nki_vision.plan.resize.dims import SINGLE, box, pattern
from nki_vision.plan.resize.jobs import Block
from nki_vision.plan.resize.matmul.bands import Band, Piece
from nki_vision.plan.resize.matmul.boxes import Boxes
from nki_vision.plan.resize.matmul.spans import Span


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
        if not banks or len(piece.parts) > 1 or banks[-1].width + piece.length > MATMUL_MOVING_MAX:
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
        _tile_banks(
            band,
            columns.longest if columns.parts == 1 else MATMUL_MOVING_MAX,
            [tile.start for tile in band.tiles],
        ),
        engines_share_psum(chip),
    )


def rows_only(band: Band, length: int, number: Numbering) -> RowsOnly:
    tiles = []
    for tile in band.tiles:
        piece = band.pieces[tile.piece]
        tiles.append(
            tuple((slot, number(block), tile.start - piece.start) for slot, block in piece.parts)
        )
    chunk = chunk_of(length)
    return RowsOnly(
        length, chunk, _tile_banks(band, chunk if len(tiles[0]) == 1 else MATMUL_MOVING_MAX, tiles)
    )


def chunk_of(length: int) -> int:
    return balanced(length, MATMUL_MOVING_MAX)


def engines_share_psum(chip: Chip) -> bool:
    """On trn1, Vector and Scalar cannot both read PSUM at once."""
    return chip.generation > 2
