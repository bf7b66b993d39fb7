"""Which tables a job adds the image's gradient to.

A row that holds a whole window needs one scatter-add for a column, and the largest table.
"""

from collections.abc import Iterator
from math import ceil, prod
from typing import NamedTuple

from nki_vision import cost
from nki_vision.families.sample import records, tiles
from nki_vision.families.sample.plan.planned import MAX_SCRATCH_BYTES
from nki_vision.families.sample.plan.problem import SampleWork
from nki_vision.families.sample.plan.sources import Gathering, indirect_engine_ns
from nki_vision.families.sample.plan.tables import over_tiles, table_of, tiled
from nki_vision.families.sample.plan.tilings import moving, moving_values
from nki_vision.hardware import PARTITIONS
from nki_vision.planning.estimate import Usage
from nki_vision.planning.patterns import ceil_div

# Runs of 16 KiB reach 98% of the bandwidth.
_ZEROS_SHARE = 1 / 11


class Scattering(NamedTuple):
    """One level's accumulator, and the cost of its `tables` and of one `column`'s scatter-adds."""

    accumulator: records.Accumulator
    tables: Usage
    scratch_bytes: int
    column: Usage = Usage()


def accumulators(work: SampleWork, level: records.Level) -> Iterator[Scattering]:
    """All that one level could have. Planning them once serves every gathering."""
    for held in range(work.problem.rank + 1):
        yield from _holding(work, level, held)


def _holding(work: SampleWork, level: records.Level, held: int) -> Iterator[Scattering]:
    """With one table and with two."""
    chip, itemsize = work.chip, work.problem.itemsize
    table = table_of(work, level, held, is_summed=True)
    elements, row, halo = prod(table.shape), table.shape[1], table.width - 1
    unwanted_ns = 4 * (row - table.width * table.channels) / chip.dma_engine_bytes_per_ns
    whole_rows = 0 < unwanted_ns < cost.DMA_RUN_NS

    def reading(tile: tiles.BoxTile) -> Usage:
        pairs = table.row_pairs(tile, halo, 1, tile.tiling.channels)
        if whole_rows:
            pairs = tile.value_pairs(table.layout, row, halo)
        line = moving(chip, tile.partition_pairs(table.layout), pairs, 4)
        return line.plus(Usage(instructions=table.width)).times(len(table.lines))

    def folding(tile: tiles.BoxTile) -> Usage:
        storing = moving_values(chip, tile, level.layout, tile.tiling.channels, itemsize)
        return storing.plus(reading(tile))

    def item_bytes(channels: int) -> int:
        return 4 * (row if whole_rows else table.width * channels)

    table, fold = tiled(work, table, item_bytes, folding, may_transpose=True)
    zeros = min(int(_ZEROS_SHARE * chip.sbuf_bytes) // 4, ceil_div(elements, PARTITIONS))
    stores = ceil_div(elements, PARTITIONS * zeros)
    store_ns = cost.dma_engine_ns(chip, PARTITIONS, 4 * zeros, PARTITIONS)
    clear = Usage(stores * store_ns, instructions=stores + 2, runs=stores * PARTITIONS)
    apart = level.axes[: len(level.axes) - held]
    pieces = tuple((axis.stride * work.size.head, axis.window) for axis in apart)
    second = clear.plus(over_tiles(table.tiling, reading))
    for copies in 1, 2:
        accumulator = records.Accumulator(table, copies, pieces, whole_rows, zeros)
        usage = fold.plus(clear).plus(second, copies - 1)
        yield Scattering(accumulator, usage, 4 * copies * elements)


def best_scatterings(
    work: SampleWork, options: list[list[Scattering]], channels: int, gathering: Gathering
) -> list[Scattering]:
    """Each level's best, for blocks of `channels`. If none fits the scratch left, its smallest."""
    columns = ceil(work.columns * work.problem.sweeps) * ceil_div(work.size.channel, channels)
    alternates = bool(gathering.sources) and not gathering.on_chip
    least = [min(option.scratch_bytes for option in level) for level in options]
    room = MAX_SCRATCH_BYTES - gathering.scratch_bytes
    chosen: list[Scattering] = []
    for at, level in enumerate(options):
        taken = sum(other.scratch_bytes for other in chosen) + sum(least[at + 1 :])
        priced = [
            option._replace(column=_column(work, option.accumulator, channels, alternates))
            for option in level
            if option.scratch_bytes <= max(least[at], room - taken)
        ]
        best = min(priced, key=lambda option: option.tables.dma_ns + columns * option.column.dma_ns)
        chosen.append(best)
    return chosen


def _column(
    work: SampleWork, accumulator: records.Accumulator, channels: int, alternates: bool
) -> Usage:
    table, pieces = accumulator.table, prod(count for _, count in accumulator.pieces)
    pattern = (table.channels, len(table.lines) * table.width), (1, channels)
    # Each byte is read and written.
    ns = pieces * max(cost.DMA_COMPUTE_ISSUE_NS, indirect_engine_ns(pattern, 2 * 4, work.chip))
    if accumulator.copies == 1:  # Each waits for the one before, unless a gather is between.
        ns += (pieces - 1 if alternates else pieces) * cost.DMA_LATENCY_NS
    return Usage(ns, instructions=pieces)
