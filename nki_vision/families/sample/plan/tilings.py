"""The ways to cover a box with tiles, and what moving those costs."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from nki_vision import cost
from nki_vision.families.sample import records
from nki_vision.families.sample.plan.problem import is_planar
from nki_vision.hardware import PARTITIONS, Chip
from nki_vision.planning import transfers
from nki_vision.planning.estimate import Usage
from nki_vision.planning.patterns import Pattern, balanced, ceil_div

# With these many chunks, an image's partitions fill whole DMA engines or leave few idle.
_CHUNKS = (128, 64, 32, 16, 8, 4, 3, 2, 1)
# A transposed tile takes the room of 128 channels, however few it has.
TRANSPOSED_CHANNELS_MIN = 48


class Tiles(NamedTuple):
    """`number` tiles of one shape. The kernel's `BoxTile` explains the rest."""

    number: int
    images: int
    chunks: int
    depth: int
    run: int
    pitch: int
    heads: int
    across_heads: bool
    transposes: str | None

    @property
    def items(self) -> int:
        return self.depth * self.run * self.heads


def tilings(
    box: records.IndexBox, channels: int, items: int, depth: int = 1, transposes: str | None = None
) -> Iterator[records.BoxTiling]:
    """Those worth pricing that have at most `items` items, of `depth` images, in a partition."""
    size = box.size
    for across_heads in (False, True) if size.head > 1 else (False,):
        count, run = (size.head, items) if across_heads else (size.batch, items // size.head)
        if run == 0:
            continue
        for images in sorted({min(count, PARTITIONS // chunks) for chunks in _CHUNKS}):
            stacks = _stacks(count, images, size.position, run)
            yield records.BoxTiling(box, stacks, channels, across_heads, transposes)
    layers, rest = divmod(size.batch, PARTITIONS)
    depth = min(depth, layers, items // (size.position * size.head))
    if depth > 1:
        whole = (records.Cut(1, size.position, 1),)
        parts = _parts(layers, balanced(layers, depth))
        stacks = tuple(records.Stack(PARTITIONS, deep, repeats, whole) for deep, repeats in parts)
        stacks += _stacks(rest, PARTITIONS, size.position, size.position)
        yield records.BoxTiling(box, stacks, channels, False, None)


def _stacks(count: int, images: int, positions: int, run: int) -> tuple[records.Stack, ...]:
    return tuple(
        records.Stack(stacked, 1, repeats, _cuts(positions, PARTITIONS // stacked, run))
        for stacked, repeats in _parts(count, images)
    )


def _parts(length: int, step: int) -> list[tuple[int, int]]:
    """The sizes that steps cut `length` into, and how many there are of each."""
    return [part for part in ((step, length // step), (length % step, 1)) if min(part) > 0]


def _cuts(positions: int, chunks: int, most: int) -> tuple[records.Cut, ...]:
    """The smallest tile comes first, as nothing overlaps with its preparation."""
    columns = ceil_div(positions, chunks)
    if positions % columns == 0:  # Fewer chunks then need no tile for a remainder.
        chunks = positions // columns
    run, rest = divmod(positions, chunks)
    cuts = [records.Cut(chunks, *part) for part in _parts(run, balanced(run, most))]
    return tuple(reversed([*cuts, records.Cut(rest, 1, 1)] if rest else cuts))


def tiles_of(tiling: records.BoxTiling) -> Iterator[Tiles]:
    size, across = tiling.box.size, tiling.across_heads
    for stack in tiling.stacks:
        for cut in stack.cuts:
            yield Tiles(
                number=(size.batch if across else 1) * stack.repeats * cut.repeats,
                images=stack.images,
                chunks=cut.chunks,
                depth=stack.depth,
                run=cut.run,
                pitch=cut.run,
                heads=1 if across else size.head,
                across_heads=across,
                transposes=tiling.transposes,
            )


def moving(
    chip: Chip, tiles: Tiles, layout: records.IndexLayout, pattern: Pattern, itemsize: int
) -> Usage:
    """Loading or storing `pattern` in each partition of one tile."""
    return _transfer(chip, _partitions(tiles, layout), pattern, itemsize)


def moving_values(
    chip: Chip, tiles: Tiles, layout: records.IndexLayout, channels: int, itemsize: int
) -> Usage:
    """Loading or storing `channels` channels of one tile's items."""
    strides = layout.strides
    images = (strides.batch, tiles.depth)
    if not is_planar(layout):
        pattern = images, (strides.position, tiles.run), (strides.head, tiles.heads), (1, channels)
        return moving(chip, tiles, layout, pattern, itemsize)
    if not tiles.transposes:
        return moving(
            chip, tiles, layout, ((strides.channel, channels), images, (1, tiles.run)), itemsize
        )
    blocks, block = ceil_div(channels, PARTITIONS), min(channels, PARTITIONS)
    planes = (*_partitions(tiles, layout), (1, tiles.run))
    dma = _transfer(chip, ((strides.channel, block),), planes, itemsize)
    # Each position makes a square, or one for each 16 bits, and a strided pass bounds its time.
    squares, copies = tiles.run, 1
    if tiles.transposes == "bits":
        squares, copies = tiles.run * itemsize // 2, 2
    ns = max(dma.dma_ns, squares * cost.compute_ns(chip, "scalar", copies * PARTITIONS))
    instructions = 1 + squares + copies * ceil_div(squares, 4)
    return Usage(ns, instructions=instructions, runs=dma.runs).times(blocks)


def transposed_as(chip: Chip) -> str:
    return "bits" if chip.is_trn1 else "values"


def _partitions(tiles: Tiles, layout: records.IndexLayout) -> Pattern:
    strides = layout.strides
    images = (strides.head if tiles.across_heads else tiles.depth * strides.batch, tiles.images)
    chunks = (tiles.pitch * strides.position, tiles.chunks)
    return (images, chunks) if tiles.images <= tiles.chunks else (chunks, images)


def _transfer(chip: Chip, partitions: Pattern, pattern: Pattern, itemsize: int) -> Usage:
    elements = prod(count for _, count in pattern)
    run = transfers.run_length(pattern, ((1, elements),))
    traffic = transfers.price(chip, partitions, elements, run, itemsize)
    return Usage(traffic.ns, instructions=traffic.transfers, runs=traffic.runs)
