"""Tables in scratch: those that windows are gathered from, and those that gradients are added to.

A row belongs to one pixel, and holds the window that starts there along the last `held` axes.
"""

from collections.abc import Callable, Iterator
from itertools import product
from math import prod
from typing import NamedTuple

from nki_vision import cost
from nki_vision.families.sample import records
from nki_vision.families.sample.plan.problem import SampleProblem, is_planar, pixels_of
from nki_vision.families.sample.plan.tilings import (
    TRANSPOSED_CHANNELS_MIN,
    Tiles,
    moving,
    moving_values,
    tiles_of,
    tilings,
    transposed_as,
)
from nki_vision.hardware import MAX_FREE_STRIDE, PARTITIONS, SCATTER_ADD_ROW_BYTES_MIN, Chip
from nki_vision.planning.estimate import Usage
from nki_vision.planning.limits import MAX_INSTRUCTIONS
from nki_vision.planning.patterns import Pattern, balanced, ceil_div

# A copy's largest tile takes this share of SBUF. Two are live at once, and the next two load.
_TILE_SHARE = 1 / 5
# Fewer channels at a time make longer runs in their planes, and shorter ones in the table.
_CHANNEL_BLOCKS = (256, 128, 64, 32)
# A transposing copy has long runs in any case, and short tiles overlap its three stages.
_TRANSPOSED_RUN = 24
# It takes 1.5 instructions for 32 KiB, so it is for small images, whose planes make short runs,
# and for roi_align, whose time the copy would otherwise double.
_TRANSPOSES_MAX = 1200
# Runs of 16 KiB reach 98% of the bandwidth.
_ZEROS_SHARE = 1 / 11


class RowShape(NamedTuple):
    """The shape of a table's rows. See `records.ScratchTable`."""

    lines: tuple[int, ...]
    width: int
    channels: int

    @property
    def pixels(self) -> int:
        return len(self.lines) * self.width

    @property
    def span(self) -> int:
        """From a row's own pixel to the last that it holds."""
        return self.lines[-1] + self.width - 1


def window_table(
    problem: SampleProblem, level: records.Level, box: records.IndexBox, held: int, chip: Chip
) -> tuple[records.ScratchTable, Usage]:
    """A table to gather from. With no axis held, it is the image with its channels last."""
    rows, itemsize = _rows(level, box, held), problem.itemsize
    shape, layout = _storage(level, box, rows.pixels * rows.channels, margin=0)

    def copying(tiles: Tiles, channels: int) -> Usage:
        in_rows = _row_pattern(tiles, layout, rows, tiles.run, rows.pixels, channels)
        with_halo = tiles._replace(run=tiles.run + rows.width - 1)
        line = moving_values(chip, with_halo, level.layout, channels, itemsize).plus(
            Usage(instructions=1)
        )
        return moving(chip, tiles, layout, in_rows, itemsize).plus(line, len(rows.lines))

    def item_bytes(channels: int) -> int:
        return channels * rows.pixels * itemsize

    starts = _with_positions(box, pixels_of(level) - rows.span)
    transposable = is_planar(level.layout) and rows.pixels == 1
    tiling, total = _best_copy(
        problem, starts, level, rows, item_bytes, copying, transposable, chip
    )
    table = records.ScratchTable(shape, layout, rows.lines, rows.width, tiling)
    return table, total


def accumulators(
    problem: SampleProblem, level: records.Level, box: records.IndexBox, held: int, chip: Chip
) -> Iterator[tuple[records.Accumulator, Usage]]:
    """With one table and with two. The cost is that of clearing them and folding them."""
    rows = _rows(level, box, held)
    row = max(rows.pixels * rows.channels, SCATTER_ADD_ROW_BYTES_MIN // 4)
    shape, layout = _storage(level, box, row, margin=rows.span)
    unwanted_ns = 4 * (row - rows.width * rows.channels) / chip.dma_engine_bytes_per_ns
    whole_rows = 0 < unwanted_ns < cost.DMA_RUN_NS

    def reading(tiles: Tiles, channels: int) -> Usage:
        run = tiles.run + rows.width - 1
        line = _row_pattern(tiles, layout, rows, run, rows.width, channels)
        if whole_rows:
            line = (layout.strides.position, run), (row, tiles.heads), (1, row)
        one = moving(chip, tiles, layout, line, 4).plus(Usage(instructions=rows.width))
        return one.times(len(rows.lines))

    def folding(tiles: Tiles, channels: int) -> Usage:
        storing = moving_values(chip, tiles, level.layout, channels, problem.itemsize)
        return storing.plus(reading(tiles, channels))

    def item_bytes(channels: int) -> int:
        return 4 * (row if whole_rows else rows.width * channels)

    pixels = _with_positions(box, pixels_of(level))
    tiling, fold = _best_copy(
        problem, pixels, level, rows, item_bytes, folding, is_planar(level.layout), chip
    )
    table = records.ScratchTable(shape, layout, rows.lines, rows.width, tiling)
    zeros = min(int(_ZEROS_SHARE * chip.sbuf_bytes) // 4, ceil_div(prod(shape), PARTITIONS))
    stores = ceil_div(prod(shape), PARTITIONS * zeros)
    store_ns = cost.dma_engine_ns(chip, PARTITIONS, 4 * zeros, PARTITIONS)
    clear = Usage(stores * store_ns, instructions=stores + 2, runs=stores * PARTITIONS)
    pieces = tuple(
        (axis.stride * box.size.head, axis.window) for axis in level.axes[: len(level.axes) - held]
    )
    total = fold.plus(clear)
    yield records.Accumulator(table, 1, pieces, whole_rows, zeros), total
    total = total.plus(clear).plus(_over_tiles(tiling, reading))
    yield records.Accumulator(table, 2, pieces, whole_rows, zeros), total


def _rows(level: records.Level, box: records.IndexBox, held: int) -> RowShape:
    axes = level.axes[len(level.axes) - held :]
    steps = (range(0, axis.window * axis.stride, axis.stride) for axis in axes[:-1])
    return RowShape(
        tuple(map(sum, product(*steps))), axes[-1].window if held else 1, box.size.channel
    )


def _storage(
    level: records.Level, box: records.IndexBox, row: int, margin: int
) -> tuple[tuple[int, int], records.IndexLayout]:
    """The shape and layout of a table that starts with `margin` pixels before its first image."""
    start, size, pixels = box.start, box.size, pixels_of(level)
    strides = records.Index(pixels * size.head * row, size.head * row, row, 1)
    origin = records.Index(start.batch, -margin, start.head, start.channel)
    return ((margin + size.batch * pixels) * size.head, row), records.IndexLayout(strides, origin)


def _with_positions(box: records.IndexBox, positions: int) -> records.IndexBox:
    start, size = box.start, box.size
    return records.IndexBox(
        records.Index(start.batch, 0, start.head, start.channel),
        records.Index(size.batch, positions, size.head, size.channel),
    )


def _row_pattern(
    tiles: Tiles, layout: records.IndexLayout, rows: RowShape, run: int, pixels: int, channels: int
) -> Pattern:
    strides = layout.strides
    in_row = (rows.channels, pixels), (1, channels)
    return (strides.position, run), (strides.head, tiles.heads), *in_row


def _best_copy(
    problem: SampleProblem,
    box: records.IndexBox,
    level: records.Level,
    rows: RowShape,
    item_bytes: Callable[[int], int],
    tile_cost: Callable[[Tiles, int], Usage],
    transposable: bool,
    chip: Chip,
) -> tuple[records.BoxTiling, Usage]:
    """The tiling of a copy between a level and its table. DMA bounds it, as the engines keep up."""
    room, channels = int(_TILE_SHARE * chip.sbuf_bytes), box.size.channel
    most = channels
    while most > 1 and rows.width * item_bytes(most) > room:
        most = ceil_div(most, 2)
    blocks = {most, *(min(most, block) for block in _CHANNEL_BLOCKS if is_planar(level.layout))}
    options = []
    for block in sorted({balanced(channels, block) for block in blocks}, reverse=True):
        items = min(room // item_bytes(block), MAX_FREE_STRIDE // block)
        items = max(1, items - (rows.width - 1))  # the halo
        options += [
            (tiling, _over_tiles(tiling, tile_cost)) for tiling in tilings(box, block, items)
        ]
        if transposable and block >= TRANSPOSED_CHANNELS_MIN:
            items = min(items, room // (4 * PARTITIONS), _TRANSPOSED_RUN)
            priced = (
                (tiling, _over_tiles(tiling, tile_cost))
                for tiling in tilings(box, block, items, transposes=transposed_as(chip))
            )
            allowed = MAX_INSTRUCTIONS if problem.rois else _TRANSPOSES_MAX
            options += [option for option in priced if option[1].instructions <= allowed]
    if is_planar(level.layout) and box.size.head > 1:  # A partition holds planes of one head.
        options = [option for option in options if option[0].across_heads]
    return min(options, key=lambda option: option[1].dma_ns)


def _over_tiles(tiling: records.BoxTiling, tile_cost: Callable[[Tiles, int], Usage]) -> Usage:
    total, blocks = Usage(), ceil_div(tiling.box.size.channel, tiling.channels)
    for tiles in tiles_of(tiling):
        total = total.plus(tile_cost(tiles, tiling.channels), tiles.number * blocks)
    return total
