"""Tiles of a `[batch, position, head, channel]` box, and where their elements lie.

A position is a pixel of the image, or a query of the other tensors. Each partition of a tile holds
a run of consecutive positions, so both layouts are plain strides.
"""

from dataclasses import dataclass

import nki.language as nl


@dataclass(frozen=True)
class Span(nl.NKIObject):
    start: int
    size: int

    def of(self, tile_sb: nl.NkiTensor, width: int = 1) -> nl.NkiTensor:
        """These entries of a 2-D tile, in which an entry has `width` elements."""
        return tile_sb[:, nl.ds(self.start * width, self.size * width)]


def spans(start: int, size: int, step: int) -> list:
    parts = []
    for at in range(0, size, step):
        parts.append(Span(start + at, min(step, size - at)))
    return parts


@dataclass(frozen=True)
class Index(nl.NKIObject):
    """One number for each of the four axes."""

    batch: int
    position: int
    head: int
    channel: int


@dataclass(frozen=True)
class IndexLayout(nl.NKIObject):
    """`strides` are in elements, and `origin` is the index of a tensor's first element."""

    strides: Index
    origin: Index

    def is_planar(self) -> bool:
        """Whether each channel has a plane of its own."""
        return self.strides.channel > 1

    def row(self) -> int:
        """How many elements lie together at one pixel. An index in a gather counts such rows."""
        return min(self.strides.position, self.strides.head)

    def offset(self, batch: int, position: int, head: int) -> int:
        strides, origin = self.strides, self.origin
        offset = (batch - origin.batch) * strides.batch + (head - origin.head) * strides.head
        return offset + (position - origin.position) * strides.position

    def channel_offset(self, channel: int) -> int:
        return (channel - self.origin.channel) * self.strides.channel

    def with_channels(self, pairs: list, channels: int) -> list:
        """So many channels at each of `pairs`, in the order of storage."""
        return in_order(pairs, [self.strides.channel, channels], self.is_planar())


def in_order(pixels: list, channels: list, planar: bool) -> list:
    """The pairs of some pixels, and the pair of their channels before or after them."""
    return [channels] + pixels if planar else pixels + [channels]


@dataclass(frozen=True)
class Cut(nl.NKIObject):
    """`repeats` tiles along an image's positions, each of `chunks` partitions of `run` of them."""

    chunks: int
    run: int
    repeats: int


@dataclass(frozen=True)
class Stack(nl.NKIObject):
    """`repeats` times over, `images` images share the partitions and go through all the `cuts`.

    With a `depth` over 1, each stands for that many consecutive images, which one partition holds.
    """

    images: int
    depth: int
    repeats: int
    cuts: tuple


@dataclass(frozen=True)
class BoxTiling(nl.NKIObject):
    """How the box of `size` at `start` is covered by tiles, which take `channels` at a time.

    An image is an item of the batch with all its heads or, if `across_heads`, one head of it.
    If it `transposes`, planes move with their channels on the partitions.
    """

    start: Index
    size: Index
    stacks: tuple
    channels: int
    across_heads: bool
    transposes: bool

    def channel_blocks(self) -> list:
        return spans(self.start.channel, self.size.channel, self.channels)


@dataclass(frozen=True)
class BoxTile(nl.NKIObject):
    """The stack's images times the cut's chunks as `partitions`, with the smaller count outermost.

    A partition holds `items`: `run` positions, each with `heads` heads, from each image in depth.
    """

    tiling: BoxTiling
    stack: Stack
    cut: Cut
    start: Index
    run: int
    heads: int
    partitions: int
    items: int

    def starts_image(self) -> bool:
        return self.start.position == self.tiling.start.position

    def ends_image(self) -> bool:
        end = self.tiling.start.position + self.tiling.size.position
        return self.start.position + self.cut.chunks * self.run == end

    def image_stride(self, layout: IndexLayout) -> int:
        strides = layout.strides
        return strides.head if self.tiling.across_heads else self.stack.depth * strides.batch

    def partition_pairs(self, layout: IndexLayout) -> list:
        """Where the partitions start in HBM."""
        images = [self.image_stride(layout), self.stack.images]
        chunks = [self.cut.run * layout.strides.position, self.cut.chunks]
        return [images, chunks] if self.stack.images <= self.cut.chunks else [chunks, images]

    def position_pairs(self, layout: IndexLayout, halo: int) -> list:
        """Where a partition's items start in HBM, and those of `halo` more positions."""
        strides = layout.strides
        images, heads = [strides.batch, self.stack.depth], [strides.head, self.heads]
        return [images, [strides.position, self.run + halo], heads]

    def value_pairs(self, layout: IndexLayout, channels: int, halo: int = 0) -> list:
        return layout.with_channels(self.position_pairs(layout, halo), channels)

    def item_pairs(self, layout: IndexLayout, items: int, channels: int) -> list:
        """`[item, channel]` in a tile that was loaded from such a tensor, or goes to it."""
        if layout.is_planar() and not self.tiling.transposes:
            return [[1, items], [self.items, channels]]
        return [[channels, items], [1, channels]]


def tile_at(start: Index, run: int, tiling: BoxTiling, stack: Stack, cut: Cut) -> BoxTile:
    heads = 1 if tiling.across_heads else tiling.size.head
    partitions, items = stack.images * cut.chunks, stack.depth * run * heads
    return BoxTile(tiling, stack, cut, start, run, heads, partitions, items)


def part_of(tile: BoxTile, run: Span) -> BoxTile:
    """Some of each partition's positions."""
    start = tile.start
    start = Index(start.batch, start.position + run.start, start.head, start.channel)
    return tile_at(start, run.size, tile.tiling, tile.stack, tile.cut)


def tiles_of(tiling: BoxTiling) -> list:
    start, across, tiles = tiling.start, tiling.across_heads, []
    for item in range(tiling.size.batch if across else 1):
        image = 0
        for stack in tiling.stacks:
            for _ in range(stack.repeats):
                batch = start.batch + (item if across else image)
                head, position = start.head + (image if across else 0), start.position
                for cut in stack.cuts:
                    for _ in range(cut.repeats):
                        first = Index(batch, position, head, start.channel)
                        tiles.append(tile_at(first, cut.run, tiling, stack, cut))
                        position += cut.chunks * cut.run
                image += stack.images * stack.depth
    return tiles
