"""Plain DMA between a tensor and a tile whose partitions each hold a run of positions.

Planes of many channels make that many short runs in each partition. Such a tile may instead move
with its channels on the partitions, and go through the Tensor engine's transpose.
"""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.records import IndexLayout
from nki_vision.families.sample.kernels.tiles import (
    BoxTile,
    Span,
    channel_offset,
    image_offset,
    image_stride,
    is_planar,
    spans,
    value_pairs,
)
from nki_vision.kernels.transfers import descriptors
from nki_vision.kernels.views import merged, size_of, view


@dataclass(frozen=True)
class Stored(nl.NKIObject):
    """A tensor in HBM."""

    hbm: nl.NkiTensor
    layout: IndexLayout


@dataclass(frozen=True)
class _TransposeSide(nl.NKIObject):
    """One side of a transpose. Each position has `count` elements, `across` apart, and they become
    the partitions of the other side. Positions lie `along` apart from `offset` on."""

    tile_sb: nl.NkiTensor
    offset: int
    along: int
    across: int
    count: int


def load(tile: BoxTile, stored: Stored, pairs: list, offset: int, dtype: object) -> nl.NkiTensor:
    """Each partition's `pairs`, from `offset` elements after its first position."""
    tile_sb = nl.ndarray((tile.partitions, size_of(pairs)), dtype)
    _transfer(tile, stored, pairs, offset, tile_sb, True)
    return tile_sb


def store(tile: BoxTile, stored: Stored, pairs: list, offset: int, tile_sb: nl.NkiTensor) -> None:
    _transfer(tile, stored, pairs, offset, tile_sb, False)


def load_values(tile: BoxTile, stored: Stored, channels: Span, dtype: object) -> nl.NkiTensor:
    """Some channels of the tile's items, in the order of `item_pairs`."""
    if tile.transposes == None or not is_planar(stored.layout):
        pairs = value_pairs(tile, stored.layout, tile.run, channels.size)
        return load(tile, stored, pairs, channel_offset(stored.layout, channels.start), dtype)
    tile_sb = nl.ndarray((tile.partitions, tile.run * channels.size), dtype)
    for block in spans(0, channels.size, nl.tile_size.pmax):
        planes_sb = nl.ndarray((block.size, tile.partitions * tile.run), dtype)
        planes = _planes(tile, stored, channels.start + block.start, block.size)
        nisa.dma_copy(planes_sb, planes, dge_mode=descriptors(tile.static))
        by_item = _TransposeSide(tile_sb, block.start, channels.size, 1, block.size)
        _transpose(
            by_item,
            _TransposeSide(planes_sb, 0, 1, tile.run, tile.partitions),
            tile.run,
            tile.transposes,
        )
    return tile_sb


def store_values(tile: BoxTile, stored: Stored, channels: Span, tile_sb: nl.NkiTensor) -> None:
    if tile.transposes == None or not is_planar(stored.layout):
        pairs = value_pairs(tile, stored.layout, tile.run, channels.size)
        store(tile, stored, pairs, channel_offset(stored.layout, channels.start), tile_sb)
        return
    for block in spans(0, channels.size, nl.tile_size.pmax):
        planes_sb = nl.ndarray((block.size, tile.partitions * tile.run), tile_sb.dtype)
        by_item = _TransposeSide(tile_sb, block.start, channels.size, 1, block.size)
        _transpose(
            _TransposeSide(planes_sb, 0, 1, tile.run, tile.partitions),
            by_item,
            tile.run,
            tile.transposes,
        )
        planes = _planes(tile, stored, channels.start + block.start, block.size)
        nisa.dma_copy(planes, planes_sb, dge_mode=descriptors(tile.static))


def transposed(tile_sb: nl.NkiTensor, items: Span, channels: int, transposes: str) -> nl.NkiTensor:
    """`[channel, item, partition]`, for some items of a tile of `[item, channel]`."""
    partitions = tile_sb.shape[0]
    turned_sb = nl.ndarray((channels, items.size * partitions), tile_sb.dtype)
    by_item = _TransposeSide(tile_sb, items.start * channels, channels, 1, channels)
    _transpose(
        _TransposeSide(turned_sb, 0, partitions, 1, partitions), by_item, items.size, transposes
    )
    return turned_sb


def _partition_pairs(tile: BoxTile, layout: IndexLayout) -> list:
    images = [image_stride(tile, layout), tile.images]
    chunks = [tile.pitch * layout.strides.position, tile.chunks]
    return [images, chunks] if tile.images <= tile.chunks else [chunks, images]


def _first_element(tile: BoxTile, layout: IndexLayout) -> int:
    return image_offset(tile, layout) + tile.start.position * layout.strides.position


def _transfer(
    tile: BoxTile, stored: Stored, pairs: list, offset: int, tile_sb: nl.NkiTensor, loads: bool
) -> None:
    """A transfer takes its partitions from one dimension of HBM, so the outer one is a loop."""
    dims = merged(_partition_pairs(tile, stored.layout))
    step, count = dims[0] if len(dims) == 2 else [0, 1]
    partitions, first = dims[-1][1], _first_element(tile, stored.layout) + offset
    for at in range(count):
        hbm = stored.hbm.ap([dims[-1]] + merged(pairs), offset=first + at * step)
        sbuf = tile_sb[nl.ds(at * partitions, partitions), :]
        if loads:
            nisa.dma_copy(sbuf, hbm, dge_mode=descriptors(tile.static))
        else:
            nisa.dma_copy(hbm, sbuf, dge_mode=descriptors(tile.static))


def _planes(tile: BoxTile, stored: Stored, first: int, channels: int) -> nl.NkiTensor:
    layout = stored.layout
    pairs = merged(_partition_pairs(tile, layout) + [[1, tile.run]])
    offset = _first_element(tile, layout) + channel_offset(layout, first)
    return stored.hbm.ap([[layout.strides.channel, channels]] + pairs, offset=offset)


def _transpose(dst: _TransposeSide, src: _TransposeSide, positions: int, transposes: str) -> None:
    """On trn1 a transpose is a matmul, which spreads NaN. So what goes through it there is the
    data's bits, 16 at a time, as whole numbers in float32."""
    as_bits, pmax = transposes == "bits", nl.tile_size.pmax
    dtype = nl.uint16 if as_bits else src.tile_sb.dtype
    pieces = 2 if as_bits and src.tile_sb.dtype == nl.float32 else 1
    for bank in spans(0, positions, nl.tile_size.psum_bank_fmax // pmax // pieces):
        squares, side = bank.size * pieces, src
        if as_bits:
            numbers_sb = nl.ndarray((dst.count, squares * src.count), nl.float32)
            nisa.activation(numbers_sb, nl.copy, _pieces(src, bank, pieces, dtype))
            side = _TransposeSide(numbers_sb, 0, src.count, 1, src.count)
        turned_psum = nl.ndarray((src.count, squares * pmax), side.tile_sb.dtype, buffer=nl.psum)
        for at in range(squares):
            first = side.offset + (at if as_bits else bank.start + at) * side.along
            square = view(side.tile_sb, [[side.across, side.count]], first)
            nisa.nc_transpose(turned_psum[:, nl.ds(at * pmax, dst.count)], square)
        turned = view(turned_psum, [[pmax, squares], [1, dst.count]])
        if as_bits:
            nisa.tensor_copy(_pieces(dst, bank, pieces, dtype), turned)
        else:
            nisa.activation(_pieces(dst, bank, pieces, dtype), nl.copy, turned)


def _pieces(side: _TransposeSide, positions: Span, pieces: int, dtype: object) -> nl.NkiTensor:
    """`[position, piece, element]`, with each element seen as `pieces` of `dtype`."""
    partitions, size = side.tile_sb.shape
    pairs = [[side.along * pieces, positions.size], [1, pieces], [side.across * pieces, side.count]]
    offset = (side.offset + positions.start * side.along) * pieces
    pattern = [[size * pieces, partitions]] + merged(pairs)
    return side.tile_sb.ap(pattern, offset=offset, dtype=dtype)
