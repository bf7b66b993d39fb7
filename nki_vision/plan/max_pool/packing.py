"""Packing a grid of equal blocks into tiles of 128 partitions.

A tile is a box of the grid. One transfer takes a row of that box, which lies along one dimension.
Each row starts at a DMA engine of its own, as two transfers that share one would take turns.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from nki_vision.cost import DMA_ENGINE_PARTITIONS
from nki_vision.hardware import DMA_ENGINES
from nki_vision.plan.common.patterns import ceil_div

Counts = tuple[int, ...]
# The numbers of rows that leave a row more engines than any greater number would.
_ROWS = (1, 2, 3, 4, 5, 8, DMA_ENGINES)


class Tiles(NamedTuple):
    """From the block at `origin`, `repeats` tiles along each dimension, each of `box` blocks."""

    origin: Counts
    box: Counts
    repeats: Counts
    along: int

    @property
    def total(self) -> int:
        return prod(self.repeats)

    @property
    def rows(self) -> int:
        return prod(self.box) // self.box[self.along]

    @property
    def pitch(self) -> int:
        """The partitions from one row to the next. Those between two rows hold nothing."""
        return ceil_div(self.box[self.along], DMA_ENGINE_PARTITIONS) * DMA_ENGINE_PARTITIONS

    @property
    def partitions(self) -> int:
        return (self.rows - 1) * self.pitch + self.box[self.along]


def _longest_row(rows: int) -> int:
    return DMA_ENGINES // rows * DMA_ENGINE_PARTITIONS


def _boxes(grid: Counts, rows: int) -> Iterator[Counts]:
    """The boxes of at most `rows` blocks."""
    if not grid:
        yield ()
        return
    for side in range(min(grid[0], rows), 0, -1):
        for rest in _boxes(grid[1:], rows // side):
            yield (side, *rest)


def _choices(grid: Counts) -> Iterator[tuple[Counts, int]]:
    for along, count in enumerate(grid):
        if count > 1 or max(grid) == 1:
            for rest in _boxes(grid[:along] + grid[along + 1 :], DMA_ENGINES):
                yield (*rest[:along], min(count, _longest_row(prod(rest))), *rest[along:]), along


@lru_cache(maxsize=4096)
def pack(grid: Counts) -> tuple[Tiles, ...]:
    """Cover `grid` with few tiles, and of as few, with the fewest transfers."""
    box, along = min(
        _choices(grid),
        key=lambda each: (prod(map(ceil_div, grid, each[0])), prod(each[0]) // each[0][each[1]]),
    )
    repeats = tuple(count // side for count, side in zip(grid, box))
    covered = tuple(side * times for side, times in zip(box, repeats))
    packed = [Tiles((0,) * len(grid), box, repeats, along)]
    for axis, count in enumerate(grid):
        if covered[axis] < count:
            for tiles in pack((*covered[:axis], count - covered[axis], *grid[axis + 1 :])):
                origin = list(tiles.origin)
                origin[axis] += covered[axis]
                packed.append(tiles._replace(origin=tuple(origin)))
    return tuple(packed)


def about(grids: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """For many grids, given by dimension: about how many tiles `pack` makes, and their rows."""
    blocks, rows = np.prod(grids, axis=0), np.array(_ROWS)[:, None, None]
    longest = np.sort(grids, axis=0)[-2:]
    lengths = np.array([_longest_row(each) for each in _ROWS])[:, None, None]
    tiles = ceil_div(longest, lengths) * ceil_div(blocks // longest, rows)
    best = (tiles * (DMA_ENGINES + 1) + np.minimum(rows, blocks // longest)).min(axis=(0, 1))
    return np.divmod(best, DMA_ENGINES + 1)
