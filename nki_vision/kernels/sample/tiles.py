"""Tiles of a `[batch, position, head, channel]` box, and their transfers.

Each partition of a tile holds a run of consecutive positions of one image. Both layouts are then
strided transfers, and no data passes through a transpose, which on trn1 would spread NaN.
"""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.kernels.common.transfers import descriptors
from nki_vision.kernels.sample.records import Index, Layout, Tiling


@dataclass(frozen=True)
class Stored(nl.NKIObject):
    """A tensor in HBM."""

    hbm: nl.NkiTensor
    layout: Layout


@dataclass(frozen=True)
class Tile(nl.NKIObject):
    """`images` times `chunks` partitions, with the smaller count as the outer one.

    A partition holds `items`: `run` positions, each with `heads` heads. Chunks start `pitch`
    positions apart.
    """

    start: Index
    images: int
    chunks: int
    run: int
    pitch: int
    heads: int
    partitions: int
    items: int
    across_heads: bool
    static: bool


@dataclass(frozen=True)
class Span(nl.NKIObject):
    start: int
    size: int


def spans(start: int, size: int, step: int) -> list:
    parts = []
    for at in range(0, size, step):
        parts.append(Span(start + at, min(step, size - at)))
    return parts


def channel_blocks(tiling: Tiling) -> list:
    return spans(tiling.box.start.channel, tiling.box.size.channel, tiling.channels)


def tiles_of(tiling: Tiling, static: bool) -> list:
    start, size, across = tiling.box.start, tiling.box.size, tiling.across_heads
    heads = 1 if across else size.head
    tiles = []
    for item in range(size.batch if across else 1):
        image = 0
        for stack in tiling.stacks:
            for _ in range(stack.repeats):
                batch = start.batch + (item if across else image)
                head = start.head + (image if across else 0)
                position = start.position
                for cut in stack.cuts:
                    for _ in range(cut.repeats):
                        tile = Tile(
                            start=Index(batch, position, head, start.channel),
                            images=stack.images,
                            chunks=cut.chunks,
                            run=cut.run,
                            pitch=cut.run,
                            heads=heads,
                            partitions=stack.images * cut.chunks,
                            items=cut.run * heads,
                            across_heads=across,
                            static=static,
                        )
                        tiles.append(tile)
                        position += cut.chunks * cut.run
                image += stack.images
    return tiles


def part_of(tile: Tile, run: Span) -> Tile:
    """Some of each partition's positions."""
    start = tile.start
    return Tile(
        start=Index(start.batch, start.position + run.start, start.head, start.channel),
        images=tile.images,
        chunks=tile.chunks,
        run=run.size,
        pitch=tile.pitch,
        heads=tile.heads,
        partitions=tile.partitions,
        items=run.size * tile.heads,
        across_heads=tile.across_heads,
        static=tile.static,
    )


def merged(pairs: list) -> list:
    """The same elements in the same order, in the fewest `[stride, count]` pairs."""
    result = [[1, 1]]
    for pair in pairs:
        stride, count = pair
        last_stride, last_count = result[-1]
        if last_count == 1:
            result[-1] = [stride if count > 1 else 1, count]
        elif count > 1 and last_stride == stride * count:
            result[-1] = [stride, last_count * count]
        elif count > 1:
            result.append([stride, count])
    return result


def view(tile_sb: nl.NkiTensor, pairs: list, offset: int = 0) -> nl.NkiTensor:
    """All partitions of a whole 2-D tile, with `pairs` over the free axis."""
    return tile_sb.ap([[tile_sb.shape[1], tile_sb.shape[0]]] + merged(pairs), offset=offset)


def reduce_last(dst: nl.NkiTensor, op: object, tile_sb: nl.NkiTensor, pairs: list) -> None:
    """Reduce a whole 2-D tile over the last of `pairs`."""
    pattern = [[tile_sb.shape[1], tile_sb.shape[0]]] + merged(pairs[:-1]) + [pairs[-1]]
    nisa.tensor_reduce(dst, op, tile_sb.ap(pattern, offset=0), axis=len(pattern) - 1)


def is_planar(layout: Layout) -> bool:
    """Whether each channel has a plane of its own, which a tile then holds as `[channel, run]`."""
    return layout.strides.channel > 1


def value_pairs(tile: Tile, layout: Layout, run: int, channels: int) -> list:
    """One partition's elements in HBM, in the order of storage."""
    strides = layout.strides
    if is_planar(layout):
        return [[strides.channel, channels], [1, run]]
    return [[strides.position, run], [strides.head, tile.heads], [1, channels]]


def item_pairs(tile: Tile, layout: Layout, items: int, channels: int) -> list:
    """`[item, channel]` in a tile whose elements are in the order of `value_pairs`."""
    if is_planar(layout):
        return [[1, items], [tile.run, channels]]
    return [[channels, items], [1, channels]]


def image_offset(tile: Tile, layout: Layout) -> int:
    """The element at which the tile's first image has its position 0 and its first channel."""
    strides, origin = layout.strides, layout.origin
    offset = (tile.start.batch - origin.batch) * strides.batch - origin.position * strides.position
    return offset + (tile.start.head - origin.head) * strides.head


def image_stride(tile: Tile, layout: Layout) -> int:
    return layout.strides.head if tile.across_heads else layout.strides.batch


def channel_offset(layout: Layout, channel: int) -> int:
    return (channel - layout.origin.channel) * layout.strides.channel


def load(tile: Tile, stored: Stored, pairs: list, offset: int, dtype: object) -> nl.NkiTensor:
    """Each partition's `pairs`, from `offset` elements after its first position."""
    size = 1
    for pair in pairs:
        size *= pair[1]
    tile_sb = nl.ndarray((tile.partitions, size), dtype)
    _transfer(tile, stored, pairs, offset, tile_sb, True)
    return tile_sb


def store(tile: Tile, stored: Stored, pairs: list, offset: int, tile_sb: nl.NkiTensor) -> None:
    _transfer(tile, stored, pairs, offset, tile_sb, False)


def load_values(tile: Tile, stored: Stored, channels: Span, dtype: object) -> nl.NkiTensor:
    pairs = value_pairs(tile, stored.layout, tile.run, channels.size)
    return load(tile, stored, pairs, channel_offset(stored.layout, channels.start), dtype)


def store_values(tile: Tile, stored: Stored, channels: Span, tile_sb: nl.NkiTensor) -> None:
    pairs = value_pairs(tile, stored.layout, tile.run, channels.size)
    store(tile, stored, pairs, channel_offset(stored.layout, channels.start), tile_sb)


def _transfer(
    tile: Tile, stored: Stored, pairs: list, offset: int, tile_sb: nl.NkiTensor, loads: bool
) -> None:
    """A transfer takes its partitions from one dimension of HBM, so the outer one is a loop."""
    layout = stored.layout
    images = [image_stride(tile, layout), tile.images]
    chunks = [tile.pitch * layout.strides.position, tile.chunks]
    dims = merged([images, chunks] if tile.images <= tile.chunks else [chunks, images])
    step, count = dims[0] if len(dims) == 2 else [0, 1]
    partitions = dims[-1][1]
    first = image_offset(tile, layout) + tile.start.position * layout.strides.position + offset
    for at in range(count):
        hbm = stored.hbm.ap([dims[-1]] + merged(pairs), offset=first + at * step)
        sbuf = tile_sb[at * partitions : (at + 1) * partitions, :]
        if loads:
            nisa.dma_copy(sbuf, hbm, dge_mode=descriptors(tile.static))
        else:
            nisa.dma_copy(hbm, sbuf, dge_mode=descriptors(tile.static))
