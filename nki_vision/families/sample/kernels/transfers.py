"""Plain DMA between a tensor and a tile whose partitions each hold a run of positions.

Planes of many channels make that many short runs in each partition. Such a tile may instead move
with its channels on the partitions, and go through the Tensor engine's transpose.
"""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.records import SampleProgram
from nki_vision.families.sample.kernels.tiles import BoxTile, Index, IndexLayout, Span, spans
from nki_vision.kernels.transfers import descriptors
from nki_vision.kernels.views import merged, size_of, view


@dataclass(frozen=True)
class Stored(nl.NKIObject):
    """A tensor in HBM, and the program that says how its transfers are made."""

    hbm: nl.NkiTensor
    layout: IndexLayout
    program: SampleProgram

    def copy(self, pattern: list, offset: int, sbuf: nl.NkiTensor, loads: bool) -> None:
        """One transfer, whose partitions are the first of the `pattern`."""
        hbm = self.hbm.ap(pattern[:1] + merged(pattern[1:]), offset=offset)
        dst, src = (sbuf, hbm) if loads else (hbm, sbuf)
        nisa.dma_copy(dst, src, dge_mode=descriptors(self.program.static))

    def move(
        self, tile: BoxTile, pairs: list, offset: int, sbuf: nl.NkiTensor, loads: bool
    ) -> None:
        """Each partition's `pairs`, from `offset` elements after its first position.

        A transfer takes its partitions from one dimension of HBM, so the outer one is a loop.
        """
        dims = merged(tile.partition_pairs(self.layout))
        step, count = dims[0] if len(dims) == 2 else [0, 1]
        partitions, first = dims[-1][1], self._first(tile) + offset
        for at in range(count):
            some = sbuf[nl.ds(at * partitions, partitions), :]
            self.copy([dims[-1]] + pairs, first + at * step, some, loads)

    def load(self, tile: BoxTile, pairs: list, offset: int, dtype: object) -> nl.NkiTensor:
        tile_sb = nl.ndarray((tile.partitions, size_of(pairs)), dtype)
        self.move(tile, pairs, offset, tile_sb, True)
        return tile_sb

    def load_values(self, tile: BoxTile, channels: Span, dtype: object) -> nl.NkiTensor:
        """Some channels of the tile's items, in the order of its `item_pairs`."""
        tile_sb = nl.ndarray((tile.partitions, tile.items * channels.size), dtype)
        self._move_values(tile, channels, tile_sb, True)
        return tile_sb

    def store_values(self, tile: BoxTile, channels: Span, tile_sb: nl.NkiTensor) -> None:
        self._move_values(tile, channels, tile_sb, False)

    def _move_values(self, tile: BoxTile, channels: Span, sbuf: nl.NkiTensor, loads: bool) -> None:
        layout, as_bits = self.layout, self.program.transposes_bits
        offset = layout.channel_offset(channels.start)
        if not (tile.tiling.transposes and layout.is_planar()):
            self.move(tile, tile.value_pairs(layout, channels.size), offset, sbuf, loads)
            return
        pairs, plane = tile.partition_pairs(layout) + [[1, tile.run]], layout.strides.channel
        for block in spans(0, channels.size, nl.tile_size.pmax):
            planes_sb = nl.ndarray((block.size, tile.partitions * tile.run), sbuf.dtype)
            by_item = _TransposeSide(sbuf, block.start, channels.size, 1, block.size)
            by_plane = _TransposeSide(planes_sb, 0, 1, tile.run, tile.partitions)
            if not loads:
                _transpose(by_plane, by_item, tile.run, as_bits)
            first = self._first(tile) + offset + block.start * plane
            self.copy([[plane, block.size]] + pairs, first, planes_sb, loads)
            if loads:
                _transpose(by_item, by_plane, tile.run, as_bits)

    def _first(self, tile: BoxTile) -> int:
        return self.layout.offset(tile.start.batch, tile.start.position, tile.start.head)


def in_every_chunk(tensor_hbm: nl.NkiTensor, stride: int, program: SampleProgram) -> Stored:
    """A tensor of which each partition loads its own items of the batch, whatever its positions."""
    return Stored(tensor_hbm, IndexLayout(Index(stride, 0, 0, 0), Index(0, 0, 0, 0)), program)


@dataclass(frozen=True)
class _TransposeSide(nl.NKIObject):
    """One side of a transpose. Each position has `count` elements, `across` apart, and they become
    the partitions of the other side. Positions lie `along` apart from `offset` on."""

    tile_sb: nl.NkiTensor
    offset: int
    along: int
    across: int
    count: int

    def in_pieces(self, positions: Span, pieces: int, dtype: object) -> nl.NkiTensor:
        """`[position, piece, element]`, with each element seen as `pieces` of `dtype`."""
        partitions, size = self.tile_sb.shape
        along, across = self.along * pieces, self.across * pieces
        pairs = merged([[along, positions.size], [1, pieces], [across, self.count]])
        offset = self.offset * pieces + positions.start * along
        return self.tile_sb.ap([[size * pieces, partitions]] + pairs, offset=offset, dtype=dtype)


def transposed(tile_sb: nl.NkiTensor, items: Span, channels: int, as_bits: bool) -> nl.NkiTensor:
    """`[channel, item, partition]`, for some items of a tile of `[item, channel]`."""
    partitions = tile_sb.shape[0]
    turned_sb = nl.ndarray((channels, items.size * partitions), tile_sb.dtype)
    by_item = _TransposeSide(tile_sb, items.start * channels, channels, 1, channels)
    by_channel = _TransposeSide(turned_sb, 0, partitions, 1, partitions)
    _transpose(by_channel, by_item, items.size, as_bits)
    return turned_sb


def _transpose(dst: _TransposeSide, src: _TransposeSide, positions: int, as_bits: bool) -> None:
    """If `as_bits`, the data passes 16 bits at a time, as whole numbers in float32."""
    pmax = nl.tile_size.pmax
    dtype = nl.uint16 if as_bits else src.tile_sb.dtype
    pieces = 2 if as_bits and src.tile_sb.dtype == nl.float32 else 1
    for bank in spans(0, positions, nl.tile_size.psum_bank_fmax // pmax // pieces):
        squares, side = bank.size * pieces, src
        if as_bits:
            numbers_sb = nl.ndarray((dst.count, squares * src.count), nl.float32)
            nisa.activation(numbers_sb, nl.copy, src.in_pieces(bank, pieces, dtype))
            side = _TransposeSide(numbers_sb, 0, src.count, 1, src.count)
        turned_psum = nl.ndarray((src.count, squares * pmax), side.tile_sb.dtype, buffer=nl.psum)
        for at in range(squares):
            first = side.offset + (at if as_bits else bank.start + at) * side.along
            square = view(side.tile_sb, [[side.across, side.count]], first)
            nisa.nc_transpose(turned_psum[:, nl.ds(at * pmax, dst.count)], square)
        turned = view(turned_psum, [[pmax, squares], [1, dst.count]])
        if as_bits:
            nisa.tensor_copy(dst.in_pieces(bank, pieces, dtype), turned)
        else:
            nisa.activation(dst.in_pieces(bank, pieces, dtype), nl.copy, turned)
