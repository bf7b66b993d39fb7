"""Packing a grid of equal blocks into tiles of 128 partitions.

One transfer takes a row of blocks along one dimension, and a tile holds as many rows as fit. Each
row starts at a DMA engine of its own, as two transfers that share one would take turns.
"""

from typing import NamedTuple

import numpy as np

from nki_vision.cost import DMA_ENGINE_PARTITIONS, DMA_STATIC_ISSUE_NS, Amount
from nki_vision.hardware import DMA_ENGINES, PARTITIONS
from nki_vision.planning.patterns import ceil_div

# The widest rows of which a tile holds 1, 2, 3, 4, 5, 8 and 16.
_WIDTHS = (128, 64, 40, 32, 24, 16, 8)
_ROW_NS = 1.5 * DMA_STATIC_ISSUE_NS  # Each row delays the load, and in part the store.


class Packing(NamedTuple):
    """For each of many grids: rows of `width` blocks `along` a dimension, and a narrower rest."""

    along: Amount
    width: Amount
    tiles: Amount
    rows_in_tile: Amount


def pitch(width: Amount) -> Amount:
    """The partitions from one row to the next. Those between two rows hold nothing."""
    return ceil_div(width, DMA_ENGINE_PARTITIONS) * DMA_ENGINE_PARTITIONS


def rows_that_fit(width: Amount) -> Amount:
    return DMA_ENGINES // ceil_div(width, DMA_ENGINE_PARTITIONS)


def pack(grids: np.ndarray, block_ns: Amount, whole: int | None) -> Packing:
    """The fewest tiles, and then the fastest to move, if one block takes an engine `block_ns`.

    `grids` has a row for each dimension. Blocks too few to fill their tiles may be spread over all
    the engines, in rows narrower than an engine's partitions. Bands need rows that are
    `whole` along their dimension.
    """
    blocks = grids.prod(axis=0)
    if whole is not None:
        width, others = grids[whole], blocks // grids[whole]
        rows = np.minimum(rows_that_fit(width), others)
        return Packing(np.full_like(width, whole), width, ceil_div(others, rows), rows)
    narrow = ceil_div(blocks, ceil_div(blocks, PARTITIONS) * DMA_ENGINES)
    widths = np.minimum(grids, np.array(np.broadcast_arrays(*_WIDTHS, narrow))[:, None])
    (full, rest), others = np.divmod(grids, widths), blocks // grids
    tiles = ceil_div(full * others, rows_that_fit(widths))
    tiles += np.where(rest > 0, ceil_div(others, rows_that_fit(np.maximum(rest, 1))), 0)
    rows = np.minimum(rows_that_fit(widths), full * others)
    ns = np.minimum(widths, DMA_ENGINE_PARTITIONS) * block_ns + rows * _ROW_NS
    best = (tiles + ns / (ns.max() + 1)).reshape(-1, len(blocks)).argmin(axis=0)
    picked = *np.divmod(best, len(grids)), np.arange(len(best))
    return Packing(best % len(grids), widths[picked], tiles[picked], rows[picked])
