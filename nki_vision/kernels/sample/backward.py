"""The backward pass of one job."""

import nki.isa as nisa
import nki.language as nl

from nki_vision.kernels.sample.arithmetic import (
    constant,
    filled,
    nans,
    pairwise,
    repeated,
)
from nki_vision.kernels.sample.gather import sum_channels
from nki_vision.kernels.sample.records import Job, Layout, Level, Program
from nki_vision.kernels.sample.samples import (
    Fetcher,
    Operands,
    Samples,
    attended_weights,
    groups_of,
    prepare,
)
from nki_vision.kernels.sample.scatter import earlier_partitions, scatter_add
from nki_vision.kernels.sample.tables import fold_tables, zeroed_tables
from nki_vision.kernels.sample.tiles import (
    Span,
    Tile,
    channel_blocks,
    item_pairs,
    part_of,
    reduce_last,
    spans,
    tiles_of,
    view,
)
from nki_vision.kernels.sample.transfers import Stored, load_values, store_values
from nki_vision.kernels.sample.windows import level_view, over_window


def backward(
    gradients: Operands, dy_hbm: nl.NkiTensor, operands: Operands, program: Program, job: Job
) -> None:
    """Gathers and scatter-adds alternate, so that each fills the other's waits."""
    tiles = tiles_of(job.tiling, program.static)
    queue, fetcher = [prepare(tiles[0], operands, program, job)], Fetcher(program, job)
    fetcher.build(operands.image)
    tables = []
    for accumulator in job.accumulators:
        tables.append(zeroed_tables(accumulator, program.static))
    earlier_sb = earlier_partitions() if len(tables) > 0 else None
    for at in range(len(tiles)):
        if at + 1 < len(tiles):
            queue.append(prepare(tiles[at + 1], operands, program, job))
        samples, dots = queue.pop(0), []
        if len(samples.windows) > 0:
            dots = _visit_windows(
                Stored(dy_hbm, program.result), samples, fetcher, tables, earlier_sb
            )
        if job.of_points:
            _store_point_gradients(gradients, samples, dots, program)
    for level in range(len(tables)):
        gradient = Stored(gradients.image, program.levels[level].layout)
        fold_tables(gradient, tables[level], job.accumulators[level], program.static)


def _visit_windows(
    dy: Stored, samples: Samples, fetcher: Fetcher, tables: list, earlier_sb: nl.NkiTensor
) -> list:
    """Add to the `tables`, if there are any. If the job gathers, return each level's dot products
    of the taps with the result's gradient, as `[column, pixel]`."""
    tile, job, program = samples.tile, fetcher.job, fetcher.program
    gathers, scatters = len(job.sources) > 0, len(tables) > 0
    weights: list = []
    totals: list = []
    if scatters:
        zeros = constant(tile.partitions, samples.unusable.shape[1], 0.0, nl.float32)
        weights = attended_weights(samples, program, zeros)
    losses_sb: nl.NkiTensor = (
        filled(tile.partitions, tile.items, 0.0, nl.float32) if gathers else None
    )
    for block in channel_blocks(job.tiling):
        dots = []
        for level in program.levels if gathers else ():
            size = tile.items * program.points * level.window
            dots.append(nl.ndarray((tile.partitions, size), nl.float32))
        for run in spans(0, tile.run, job.part):
            part = part_of(tile, run)
            dy_sb = load_values(part, dy, block, dy.hbm.dtype)
            if gathers:
                losses = losses_sb[:, nl.ds(run.start * tile.heads, part.items)]
                _note_non_finite(losses, dy_sb, item_pairs(part, dy.layout, part.items, block.size))
            for at in range(len(program.levels)):
                for group in groups_of(tile, run, block, at, fetcher):
                    dy_psum = _by_item(dy_sb, part, dy.layout, group.items, block.size)
                    if gathers:
                        windows_sb = fetcher.fetch(samples, at, group)
                        sum_channels(dots[at], windows_sb, dy_psum, fetcher.is_planar(at), group)
                    if scatters:
                        rows_sb, accumulator = samples.accumulator_rows[at], job.accumulators[at]
                        scatter_add(
                            tables[at],
                            accumulator,
                            rows_sb,
                            weights[at],
                            dy_psum,
                            earlier_sb,
                            group,
                        )
        for at in range(len(totals)):
            nisa.tensor_tensor(dots[at], dots[at], totals[at], nl.add)
        totals = dots
    for at in range(len(totals)):
        _clear_misses(totals[at], losses_sb, samples.windows[at].misses, program.levels[at])
    return totals


def _by_item(
    dy_sb: nl.NkiTensor, tile: Tile, layout: Layout, items: Span, channels: int
) -> nl.NkiTensor:
    dy_psum = nl.ndarray((tile.partitions, items.size * channels), nl.float32, buffer=nl.psum)
    pairs = item_pairs(tile, layout, items.size, channels)
    nisa.tensor_copy(dy_psum, view(dy_sb, pairs, items.start * pairs[0][0]))
    return dy_psum


def _note_non_finite(losses: nl.NkiTensor, dy_sb: nl.NkiTensor, pairs: list) -> None:
    """Make an item's entry NaN if its gradient is not finite. That is then its dot product with
    the padding, so that an overflow is not lost even where a sample has no tap."""
    sums_sb = nl.ndarray(losses.shape, nl.float32)
    reduce_last(sums_sb, nl.add, dy_sb, pairs)
    nisa.scalar_tensor_tensor(losses, sums_sb, nl.multiply, 0.0, nl.add, losses)


def _clear_misses(
    dots_sb: nl.NkiTensor, losses_sb: nl.NkiTensor, misses: list, level: Level
) -> None:
    columns = Span(0, dots_sb.shape[1] // level.window)
    misses_sb = over_window(misses, level, columns, nl.maximum, nl.uint8, nl.sbuf)
    losses = repeated(losses_sb, dots_sb.shape[1] // losses_sb.shape[1])
    nisa.tensor_copy_predicated(dots_sb, losses, misses_sb)


def _store_point_gradients(
    gradients: Operands, samples: Samples, dots: list, program: Program
) -> None:
    """Nearest has no `dots`, and a gradient of zeros."""
    tile, rank = samples.tile, len(program.levels[0].axes)
    partitions, size = samples.unusable.shape
    if gradients.coordinates != None:
        sums_sb = filled(partitions, size * rank, 0.0, nl.float32)
        for level in range(len(dots)):
            windows = samples.windows[level]
            for axis in range(rank):
                factors = (
                    windows.weights[:axis] + [windows.slopes[axis]] + windows.weights[axis + 1 :]
                )
                sums = level_view(sums_sb, program, level, rank, rank - 1 - axis)
                _sum_weighted(sums, dots[level], factors, program.levels[level])
        if len(dots) > 0:
            sums_sb = pairwise(sums_sb, nl.multiply, repeated(samples.attention, rank))
            unusable = repeated(samples.unusable, rank)
            nisa.tensor_copy_predicated(sums_sb, nans(partitions, size * rank), unusable)
        coordinates = Stored(gradients.coordinates, program.coordinates)
        store_values(tile, coordinates, Span(0, size * rank // tile.items), sums_sb)
    if gradients.attention != None:
        sums_sb = nl.ndarray((partitions, size), nl.float32)
        for level in range(len(dots)):
            sums = level_view(sums_sb, program, level, 1, 0)
            _sum_weighted(sums, dots[level], samples.windows[level].weights, program.levels[level])
        nisa.tensor_copy_predicated(sums_sb, nans(partitions, size), samples.unusable)
        attention = Stored(gradients.attention, program.attention)
        store_values(tile, attention, Span(0, size // tile.items), sums_sb)


def _sum_weighted(dst: nl.NkiTensor, dots_sb: nl.NkiTensor, factors: list, level: Level) -> None:
    columns = Span(0, dots_sb.shape[1] // level.window)
    weights_sb = over_window(factors, level, columns, nl.multiply, nl.float32, nl.sbuf)
    pairs = [[level.window, columns.size], [1, level.window]]
    reduce_last(dst, nl.add, pairwise(dots_sb, nl.multiply, weights_sb), pairs)
