"""Packing a grid of equal blocks into tiles of 128 partitions.

A tile is a box of the grid, so its blocks are evenly spaced and load by plain DMA.
"""

from collections.abc import Iterator
from functools import lru_cache
from math import prod
from typing import NamedTuple

from nki_vision.hardware import PARTITIONS
from nki_vision.plan.common.patterns import ceil_div

Counts = tuple[int, ...]


class Tiles(NamedTuple):
    """From the block at `origin`, `repeats` tiles along each dimension, each of `box` blocks."""

    origin: Counts
    box: Counts
    repeats: Counts

    @property
    def total(self) -> int:
        return prod(self.repeats)


def _boxes(grid: Counts, partitions: int, dims_left: int) -> Iterator[Counts]:
    if dims_left == 0 or not grid:
        yield (1,) * len(grid)
        return
    widest = min(grid[0], partitions)
    if prod(grid[1:]) == 1:
        yield (widest, *grid[1:])
        return
    for side in range(widest, 0, -1):
        # A narrower side that needs as many tiles leaves more partitions to the other dimensions.
        if side == 1 or ceil_div(grid[0], side - 1) > ceil_div(grid[0], side) or side == widest:
            for rest in _boxes(grid[1:], partitions // side, dims_left - (side > 1)):
                yield (side, *rest)


@lru_cache(maxsize=4096)
def pack(grid: Counts, most_dims: int) -> tuple[Tiles, ...]:
    """Cover `grid` with few boxes, each longer than 1 in at most `most_dims` dimensions."""
    box = min(
        _boxes(grid, PARTITIONS, most_dims),
        key=lambda box: (prod(map(ceil_div, grid, box)), -prod(box)),
    )
    repeats = tuple(count // side for count, side in zip(grid, box))
    covered = tuple(side * times for side, times in zip(box, repeats))
    packed = [Tiles((0,) * len(grid), box, repeats)]
    for axis, count in enumerate(grid):
        if covered[axis] < count:
            slab = (*covered[:axis], count - covered[axis], *grid[axis + 1 :])
            for tiles in pack(slab, most_dims):
                origin = list(tiles.origin)
                origin[axis] += covered[axis]
                packed.append(tiles._replace(origin=tuple(origin)))
    return tuple(packed)
