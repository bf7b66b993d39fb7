"""The ways to cover a box with tiles, and what moving those costs."""

from collections.abc import Iterator
from typing import Any

from nki_vision import cost
from nki_vision.families.sample import tiles
from nki_vision.hardware import PARTITIONS, Chip
from nki_vision.planning import transfers
from nki_vision.planning.estimate import Usage
from nki_vision.planning.patterns import balanced, ceil_div

# With these many chunks, an image's partitions fill whole DMA engines or leave few idle.
_CHUNKS = (128, 64, 32, 16, 8, 4, 3, 2, 1)
# A transposed tile takes the room of 128 channels, however few it has.
TRANSPOSED_CHANNELS_MIN = 48


def tilings(
    start: tiles.Index,
    size: tiles.Index,
    channels: int,
    items: int,
    depth: int = 1,
    transposes: bool = False,
) -> Iterator[tiles.BoxTiling]:
    """Those worth pricing that have at most `items` items, of `depth` images, in a partition."""
    for across_heads in (False, True) if size.head > 1 else (False,):
        count, run = (size.head, items) if across_heads else (size.batch, items // size.head)
        if run == 0:
            continue
        for images in sorted({min(count, PARTITIONS // chunks) for chunks in _CHUNKS}):
            stacks = _stacks(count, images, size.position, run)
            yield tiles.BoxTiling(start, size, stacks, channels, across_heads, transposes)
    layers, rest = divmod(size.batch, PARTITIONS)
    depth = min(depth, layers, items // (size.position * size.head))
    if depth > 1:
        whole = (tiles.Cut(1, size.position, 1),)
        parts = _parts(layers, balanced(layers, depth))
        stacks = tuple(tiles.Stack(PARTITIONS, deep, repeats, whole) for deep, repeats in parts)
        stacks += _stacks(rest, PARTITIONS, size.position, size.position)
        yield tiles.BoxTiling(start, size, stacks, channels, False, False)


def _stacks(count: int, images: int, positions: int, run: int) -> tuple[tiles.Stack, ...]:
    return tuple(
        tiles.Stack(stacked, 1, repeats, _cuts(positions, PARTITIONS // stacked, run))
        for stacked, repeats in _parts(count, images)
    )


def _parts(length: int, step: int) -> list[tuple[int, int]]:
    """The sizes that steps cut `length` into, and how many there are of each."""
    return [part for part in ((step, length // step), (length % step, 1)) if min(part) > 0]


def _cuts(positions: int, chunks: int, most: int) -> tuple[tiles.Cut, ...]:
    """The smallest tile comes first, as nothing overlaps with its preparation."""
    columns = ceil_div(positions, chunks)
    if positions % columns == 0:  # Fewer chunks then need no tile for a remainder.
        chunks = positions // columns
    run, rest = divmod(positions, chunks)
    cuts = [tiles.Cut(chunks, *part) for part in _parts(run, balanced(run, most))]
    return tuple(reversed([*cuts, tiles.Cut(rest, 1, 1)] if rest else cuts))


def counted_tiles(tiling: tiles.BoxTiling) -> Iterator[tuple[int, tiles.BoxTile]]:
    """How many tiles there are of each shape, and one of them."""
    for stack in tiling.stacks:
        for cut in stack.cuts:
            number = (tiling.size.batch if tiling.across_heads else 1) * stack.repeats * cut.repeats
            yield number, tiles.tile_at(tiling.start, cut.run, tiling, stack, cut)


def moving_values(
    chip: Chip,
    tile: tiles.BoxTile,
    layout: tiles.IndexLayout,
    channels: int,
    itemsize: int,
    halo: int = 0,
) -> Usage:
    """Loading or storing `channels` channels of one tile's items."""
    partitions = tile.partition_pairs(layout)
    if not (layout.is_planar() and tile.tiling.transposes):
        return moving(chip, partitions, tile.value_pairs(layout, channels, halo), itemsize)
    blocks, block = ceil_div(channels, PARTITIONS), min(channels, PARTITIONS)
    dma = moving(chip, [[layout.strides.channel, block]], [*partitions, [1, tile.run]], itemsize)
    # Each position makes a square, or one for each 16 bits, and a strided pass bounds its time.
    squares, copies = (tile.run * itemsize // 2, 2) if chip.is_trn1 else (tile.run, 1)
    ns = max(dma.dma_ns, squares * cost.compute_ns(chip, "scalar", copies * PARTITIONS))
    instructions = 1 + squares + copies * ceil_div(squares, 4)
    return Usage(ns, instructions=instructions, runs=dma.runs).times(blocks)


def moving(chip: Chip, partitions: list[Any], pairs: list[Any], itemsize: int) -> Usage:
    """Loading or storing `pairs` in each of the `partitions`, which are pairs in HBM too."""
    return transfers.price(chip, tuple(partitions), tuple(pairs), itemsize)
