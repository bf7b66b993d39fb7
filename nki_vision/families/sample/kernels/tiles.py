"""Tiles of a `[batch, position, head, channel]` box, and views of them.

Each partition of a tile holds a run of consecutive positions, so both layouts are plain strides.
"""

from dataclasses import dataclass

import nki.language as nl

from nki_vision.families.sample.kernels.records import BoxTiling, Index, IndexLayout


@dataclass(frozen=True)
class BoxTile(nl.NKIObject):
    """`images` times `chunks` partitions, with the smaller count as the outer one.

    A partition holds `items`: `run` positions, each with `heads` heads, from each of `depth`
    consecutive images. Chunks start `pitch` positions apart.
    """

    start: Index
    images: int
    chunks: int
    depth: int
    run: int
    pitch: int
    heads: int
    partitions: int
    items: int
    across_heads: bool
    transposes: str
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


def channel_blocks(tiling: BoxTiling) -> list:
    return spans(tiling.box.start.channel, tiling.box.size.channel, tiling.channels)


def tiles_of(tiling: BoxTiling, static: bool) -> list:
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
                        tile = BoxTile(
                            start=Index(batch, position, head, start.channel),
                            images=stack.images,
                            chunks=cut.chunks,
                            depth=stack.depth,
                            run=cut.run,
                            pitch=cut.run,
                            heads=heads,
                            partitions=stack.images * cut.chunks,
                            items=stack.depth * cut.run * heads,
                            across_heads=across,
                            transposes=tiling.transposes,
                            static=static,
                        )
                        tiles.append(tile)
                        position += cut.chunks * cut.run
                image += stack.images * stack.depth
    return tiles


def part_of(tile: BoxTile, run: Span) -> BoxTile:
    """Some of each partition's positions."""
    start = tile.start
    return BoxTile(
        start=Index(start.batch, start.position + run.start, start.head, start.channel),
        images=tile.images,
        chunks=tile.chunks,
        depth=tile.depth,
        run=run.size,
        pitch=tile.pitch,
        heads=tile.heads,
        partitions=tile.partitions,
        items=tile.depth * run.size * tile.heads,
        across_heads=tile.across_heads,
        transposes=tile.transposes,
        static=tile.static,
    )


def is_planar(layout: IndexLayout) -> bool:
    """Whether each channel has a plane of its own."""
    return layout.strides.channel > 1


def holds_planes(tile: BoxTile, layout: IndexLayout) -> bool:
    """Whether a partition holds such a tensor as `[channel, item]`, and not `[item, channel]`."""
    return is_planar(layout) and tile.transposes == None


def value_pairs(tile: BoxTile, layout: IndexLayout, run: int, channels: int) -> list:
    """One partition's elements in HBM."""
    strides = layout.strides
    images = [strides.batch, tile.depth]
    if is_planar(layout):
        return [[strides.channel, channels], images, [1, run]]
    return [images, [strides.position, run], [strides.head, tile.heads], [1, channels]]


def item_pairs(tile: BoxTile, layout: IndexLayout, items: int, channels: int) -> list:
    """`[item, channel]` in a tile that was loaded from such a tensor, or will be stored to it."""
    if holds_planes(tile, layout):
        return [[1, items], [tile.items, channels]]
    return [[channels, items], [1, channels]]


def image_offset(tile: BoxTile, layout: IndexLayout) -> int:
    """The element at which the tile's first image has its position 0 and its first channel."""
    strides, origin = layout.strides, layout.origin
    offset = (tile.start.batch - origin.batch) * strides.batch - origin.position * strides.position
    return offset + (tile.start.head - origin.head) * strides.head


def image_stride(tile: BoxTile, layout: IndexLayout) -> int:
    return layout.strides.head if tile.across_heads else tile.depth * layout.strides.batch


def channel_offset(layout: IndexLayout, channel: int) -> int:
    return (channel - layout.origin.channel) * layout.strides.channel
