"""The ways to cover a box with tiles, and what moving those costs."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from nki_vision.hardware import PARTITIONS, Chip
from nki_vision.plan.common import transfers
from nki_vision.plan.common.patterns import Pattern, balanced, ceil_div
from nki_vision.plan.common.records import sample as records
from nki_vision.plan.sample.problem import is_planar

# With these many chunks, an image's partitions fill whole DMA engines or leave few idle.
_CHUNKS = (128, 64, 32, 16, 8, 4, 3, 2, 1)


class Cost(NamedTuple):
    """`runs` are those of plain transfers, and `scratch` is in bytes."""

    ns: float = 0
    instructions: float = 0
    runs: float = 0
    scratch: float = 0

    def plus(self, other: "Cost", times: float = 1) -> "Cost":
        return Cost(*(mine + times * theirs for mine, theirs in zip(self, other)))


class Tiles(NamedTuple):
    """`number` tiles of one shape. `first` says that they start their images."""

    number: int
    images: int
    chunks: int
    run: int
    heads: int
    across_heads: bool

    @property
    def items(self) -> int:
        return self.run * self.heads


def tilings(box: records.Box, channels: int, items: int) -> Iterator[records.Tiling]:
    """Those worth pricing that have at most `items` positions and heads in a partition."""
    size = box.size
    for across_heads in (False, True) if size.head > 1 else (False,):
        count, run = (size.head, items) if across_heads else (size.batch, items // size.head)
        if run == 0:
            continue
        for images in sorted({min(count, PARTITIONS // chunks) for chunks in _CHUNKS}):
            stacks = tuple(
                records.Stack(each, repeats, _cuts(size.position, PARTITIONS // each, run))
                for each, repeats in _parts(count, images)
            )
            yield records.Tiling(box, stacks, channels, across_heads)


def _parts(length: int, step: int) -> list[tuple[int, int]]:
    """The sizes that steps cut `length` into, and how many there are of each."""
    return [part for part in ((step, length // step), (length % step, 1)) if min(part) > 0]


def _cuts(positions: int, chunks: int, most: int) -> tuple[records.Cut, ...]:
    columns = ceil_div(positions, chunks)
    if positions % columns == 0:  # Fewer chunks then need no tile for a remainder.
        chunks = positions // columns
    each, rest = divmod(positions, chunks)
    cuts = [
        records.Cut(chunks, run, repeats) for run, repeats in _parts(each, balanced(each, most))
    ]
    return (*cuts, records.Cut(rest, 1, 1)) if rest else tuple(cuts)


def tiles_of(tiling: records.Tiling) -> Iterator[Tiles]:
    size, across = tiling.box.size, tiling.across_heads
    for stack in tiling.stacks:
        for cut in stack.cuts:
            number = (size.batch if across else 1) * stack.repeats * cut.repeats
            yield Tiles(
                number, stack.images, cut.chunks, cut.run, 1 if across else size.head, across
            )


def value_pattern(tiles: Tiles, layout: records.Layout, run: int, channels: int) -> Pattern:
    """One partition's elements in HBM."""
    strides = layout.strides
    if is_planar(layout):
        return (strides.channel, channels), (1, run)
    return (strides.position, run), (strides.head, tiles.heads), (1, channels)


def moving(
    chip: Chip, tiles: Tiles, layout: records.Layout, pattern: Pattern, itemsize: int
) -> Cost:
    """Loading or storing `pattern` in each partition of one tile."""
    strides = layout.strides
    images = (strides.head if tiles.across_heads else strides.batch, tiles.images)
    chunks = (tiles.run * strides.position, tiles.chunks)
    grid = (images, chunks) if tiles.images <= tiles.chunks else (chunks, images)
    elements = prod(count for _, count in pattern)
    run = transfers.run_length(pattern, ((1, elements),))
    traffic = transfers.price(chip, grid, elements, run, itemsize)
    return Cost(traffic.ns, traffic.transfers, traffic.runs)
