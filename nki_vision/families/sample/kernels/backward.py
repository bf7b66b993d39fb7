"""The backward pass of one job."""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.dense.backward import DenseBackward, start_dense
from nki_vision.families.sample.kernels.gather import Gatherer, start_gathering
from nki_vision.families.sample.kernels.records import IndexLayout, Level, SampleJob, SampleProgram
from nki_vision.families.sample.kernels.samples import (
    ColumnGroup,
    Samples,
    SampleTensors,
    attention_of,
    group_of,
    next_samples,
    prepare,
    scaled_weights,
    usable_attention,
)
from nki_vision.families.sample.kernels.scatter import (
    Terms,
    guarded_terms,
    plain_terms,
    scatter_add,
    start_sums,
)
from nki_vision.families.sample.kernels.sums import clear_misses, sum_channels, sum_windows
from nki_vision.families.sample.kernels.tables import fold_tables
from nki_vision.families.sample.kernels.tiles import (
    BoxTile,
    Span,
    channel_blocks,
    item_pairs,
    part_of,
    spans,
    tiles_of,
)
from nki_vision.families.sample.kernels.transfers import Stored, load_values, store_values
from nki_vision.families.sample.kernels.windows import (
    Windows,
    axis_view,
    level_view,
    over_window,
    spoiling_shares,
)
from nki_vision.kernels.arithmetic import (
    cast,
    constant,
    filled,
    like,
    nans,
    pairwise,
    reduced,
    repeated,
    scalar,
)
from nki_vision.kernels.views import reduce_last, view


@dataclass
class _BackwardPass(nl.NKIObject):
    """What lasts as long as the job. `sums` is empty unless it makes the image's gradient.

    `first_dy` is the present tile's first part of `dy`, if that was loaded a turn early.
    """

    program: SampleProgram
    job: SampleJob
    dy: Stored
    gatherer: Gatherer
    sums: list
    dense: DenseBackward
    first_dy: nl.NkiTensor


def backward(
    gradients: SampleTensors,
    dy_hbm: nl.NkiTensor,
    operands: SampleTensors,
    program: SampleProgram,
    job: SampleJob,
) -> None:
    """Gathers and scatter-adds alternate, so that each fills the other's waits."""
    tiles = tiles_of(job.tiling, program.static)
    prepared = [prepare(tiles, [], operands, program, job)]
    gatherer = start_gathering(operands.image, program, job)
    sums = start_sums(job.accumulators, program.static) if len(job.accumulators) > 0 else []
    dy = Stored(dy_hbm, program.result)
    dense = (
        None if job.dense == None else start_dense(operands.image, gradients.image, program, job)
    )
    this_pass = _BackwardPass(program, job, dy, gatherer, sums, dense, None)
    for at in range(len(tiles) * program.sweeps):
        samples = next_samples(prepared, tiles, at, operands, program, job)
        if dense != None:
            dense.start_tile(samples)
        lone_sb, next_dy = None, None
        if program.rois != None and at + 1 < len(prepared):  # as its boxes are
            tile = prepared[at + 1].tile
            part = part_of(tile, Span(0, min(job.part, tile.run)))
            next_dy = load_values(part, dy, channel_blocks(job.tiling)[0], dy_hbm.dtype)
        if job.of_points and program.attends_apart and len(channel_blocks(job.tiling)) == 1:
            lone_sb = nl.ndarray((samples.tile.partitions, samples.tile.items), nl.float32)
        dots = _visit_tile(this_pass, samples, lone_sb) if len(samples.windows) > 0 else []
        this_pass.first_dy = next_dy
        if dense != None:
            dense.end_tile(samples.tile)
        if job.of_points:
            _store_point_gradients(gradients, samples, dots, lone_sb, program)
    for level in range(len(sums)):
        if sums[level] != None:
            gradient = Stored(gradients.image, program.levels[level].layout)
            fold_tables(gradient, sums[level].tables, job.accumulators[level], program.static)


def _visit_tile(this_pass: _BackwardPass, samples: Samples, lone_sb: nl.NkiTensor) -> list:
    """Add to the image's gradient, if the job makes it. If it gathers, return each level's dot
    products of the taps with the result's gradient, as `[column, pixel]`. With `pixels_first`,
    return instead the coordinates' gradients, as `[column, axis]`. Unless `lone_sb` is None,
    those are yet to be multiplied by what `_set_lone_aside` writes there."""
    tile, program, weights = samples.tile, this_pass.program, []
    accumulators = this_pass.job.accumulators
    if len(this_pass.sums) > 0 and program.attends_apart:
        weights = scaled_weights(
            samples, program, scalar(samples.unusable, nl.equal, 0.0), accumulators
        )
    elif len(this_pass.sums) > 0:
        zeros = constant(tile.partitions, samples.unusable.shape[1], 0.0, nl.float32)
        weights = scaled_weights(samples, program, usable_attention(samples, zeros), accumulators)
    padding_sb = filled(tile.partitions, tile.items, 0.0, nl.float32)
    blocks = channel_blocks(this_pass.job.tiling)
    dots = _visit_block(this_pass, samples, weights, blocks[0], padding_sb, lone_sb)
    for block in blocks[1:]:
        more = _visit_block(this_pass, samples, weights, block, padding_sb, None)
        for level in range(len(dots)):
            nisa.tensor_tensor(dots[level], dots[level], more[level], nl.add)
    for level in range(0 if program.pixels_first else len(dots)):
        _pad_misses(dots[level], padding_sb, samples.windows[level].misses, program.levels[level])
    return dots


def _visit_block(
    this_pass: _BackwardPass,
    samples: Samples,
    weights: list,
    block: Span,
    padding_sb: nl.NkiTensor,
    lone_sb: nl.NkiTensor,
) -> list:
    """`_visit_tile` for one block of channels."""
    tile, program, job, dy = samples.tile, this_pass.program, this_pass.job, this_pass.dy
    dots, is_flat = [], len(program.levels[0].axes) == 2
    for level in range(len(job.sources)):
        width = 2 if program.pixels_first else program.levels[level].window
        dots.append(nl.ndarray((tile.partitions, tile.items * program.points * width), nl.float32))
    for run in spans(0, tile.run, job.part):
        part = part_of(tile, run)
        dy_sb, this_pass.first_dy = this_pass.first_dy, None
        if dy_sb == None:
            dy_sb = load_values(part, dy, block, dy.hbm.dtype)
        in_tile, dotted_sb = nl.ds(run.start * tile.heads, part.items), dy_sb
        if lone_sb != None:
            dotted_sb = _set_lone_aside(lone_sb[:, in_tile], dy_sb, block.size)
        if len(dots) > 0 and program.guarded and is_flat and not program.pixels_first:
            _dot_with_zeros(
                padding_sb[:, in_tile],
                dotted_sb,
                item_pairs(part, dy.layout, part.items, block.size),
            )
        for items in spans(0, part.items, job.group):
            dy_psum, turned_sb = _by_item(dy_sb, part, dy.layout, items, block.size), None
            for level in job.order:
                group = group_of(tile, run, items, block, level, program)
                if len(dots) > 0 and job.sources[level] == None:
                    if turned_sb == None:
                        turned_sb = this_pass.dense.turned(dotted_sb, items)
                    this_pass.dense.dot(dots[level], samples, turned_sb, level, group)
                elif len(dots) > 0:
                    dotted_psum = dy_psum
                    if lone_sb != None:
                        dotted_psum = _by_item(dotted_sb, part, dy.layout, items, block.size)
                    _dot_windows(dots[level], this_pass, samples, dotted_psum, level, group)
                if len(weights) > 0 and weights[level] == None:
                    this_pass.dense.add(samples, dy_psum, level, group)
                elif len(weights) > 0:
                    terms = _terms(this_pass, samples, weights[level], dy_psum, level, group)
                    rows_sb = samples.accumulator_rows[level]
                    scatter_add(this_pass.sums[level], rows_sb, terms, group)
    return dots


def _dot_windows(
    dots_sb: nl.NkiTensor,
    this_pass: _BackwardPass,
    samples: Samples,
    dy_psum: nl.NkiTensor,
    level: int,
    group: ColumnGroup,
) -> None:
    windows_sb = this_pass.gatherer.gather(samples, level, group)
    windows, planar = samples.windows[level], this_pass.gatherer.is_planar(level)
    if not this_pass.program.pixels_first:
        sum_channels(dots_sb, windows_sb, dy_psum, planar, group)
        return
    zero_sb = filled(group.partitions, 1, 0.0, nl.float32)
    clear_misses(windows_sb, windows.misses, zero_sb, planar, group)
    factors = _factors(windows.weights, windows.slopes, this_pass.program)
    channels, columns = group.channels.size, group.columns  # An item has one point.
    alone = ColumnGroup(
        group.partitions, Span(0, columns.size), columns, group.channels, group.level
    )
    pairs, by_pixel = [[channels, columns.size], [1, channels]], this_pass.job.by_pixel
    for axis in range(2):
        slopes_sb = like(dy_psum, nl.float32)
        sum_windows(slopes_sb, pairs, windows_sb, factors[axis], None, planar, by_pixel, alone)
        sums = view(dots_sb, [[2, columns.size]], 2 * columns.start + axis)
        reduce_last(sums, nl.add, pairwise(slopes_sb, nl.multiply, dy_psum), pairs)


def _factors(weights: list, slopes: list, program: SampleProgram) -> list:
    """For the gradient of each coordinate, and then of the attention, a tile for each axis."""
    factors = []
    for axis in range(len(slopes)):
        factors.append(weights[:axis] + [slopes[axis]] + weights[axis + 1 :])
    return factors + [weights] if program.needs.attention else factors


def _terms(
    this_pass: _BackwardPass,
    samples: Samples,
    weights: list,
    dy_psum: nl.NkiTensor,
    level: int,
    group: ColumnGroup,
) -> Terms:
    program, channels, items = this_pass.program, group.channels.size, group.items.size
    if not program.guarded:
        return plain_terms(weights, dy_psum, group)
    if program.attends_apart:
        attention = attention_of(samples.attention, program, level, group)
        dy = view(dy_psum, [[channels, items], [0, program.points], [1, channels]])
        gradient_sb = pairwise(attention, nl.multiply, dy)
    else:
        gradient_sb = cast(dy_psum, nl.float32)
    windows, signed = samples.windows[level], len(program.filter.weights) > 2
    return guarded_terms(weights, windows.mixed, signed, gradient_sb, group)


def _by_item(
    dy_sb: nl.NkiTensor, tile: BoxTile, layout: IndexLayout, items: Span, channels: int
) -> nl.NkiTensor:
    dy_psum = nl.ndarray((tile.partitions, items.size * channels), nl.float32, buffer=nl.psum)
    pairs = item_pairs(tile, layout, items.size, channels)
    nisa.tensor_copy(dy_psum, view(dy_sb, pairs, items.start * pairs[0][0]))
    return dy_psum


def _set_lone_aside(lone: nl.NkiTensor, dy_sb: nl.NkiTensor, channels: int) -> nl.NkiTensor:
    """`dy`, but an item with just one channel that is not finite has 1 there and 0 elsewhere.

    `lone` gets that channel's value, and 1 for other items. An infinity then meets the sum over a
    sample's taps, as in PyTorch, and not each tap, whose signs may differ.
    """
    dotted_sb = scalar(dy_sb, nl.multiply, 0.0, nl.not_equal, 0.0, dy_sb.dtype)
    counts_sb = reduced(nl.add, dotted_sb, channels, nl.float32)
    others_sb = scalar(counts_sb, nl.not_equal, 1.0, dtype=nl.uint8)
    nisa.tensor_copy_predicated(dotted_sb, dy_sb, repeated(others_sb, channels))
    partitions, items = counts_sb.shape
    reduce_last(lone, nl.add, dy_sb, [[channels, items], [1, channels]])
    nisa.tensor_copy_predicated(lone, constant(partitions, items, 1.0, nl.float32), others_sb)
    return dotted_sb


def _dot_with_zeros(padding: nl.NkiTensor, dy_sb: nl.NkiTensor, pairs: list) -> None:
    """Add each item's dot product with the padding, which is NaN if its gradient is not finite.

    PyTorch multiplies by the padding in an image, and skips it in a volume.
    """
    sums_sb = nl.ndarray(padding.shape, nl.float32)
    reduce_last(sums_sb, nl.add, dy_sb, pairs)
    nisa.scalar_tensor_tensor(padding, sums_sb, nl.multiply, 0.0, nl.add, padding)


def _pad_misses(
    dots_sb: nl.NkiTensor, padding_sb: nl.NkiTensor, misses: list, level: Level
) -> None:
    columns = Span(0, dots_sb.shape[1] // level.window)
    misses_sb = over_window(misses, level, columns, nl.maximum, nl.uint8, nl.sbuf)
    padding = repeated(padding_sb, dots_sb.shape[1] // padding_sb.shape[1])
    nisa.tensor_copy_predicated(dots_sb, padding, misses_sb)


def _store_point_gradients(
    gradients: SampleTensors,
    samples: Samples,
    dots: list,
    lone_sb: nl.NkiTensor,
    program: SampleProgram,
) -> None:
    """Nearest has no `dots`, and a gradient of zeros."""
    tile, rank = samples.tile, len(program.levels[0].axes)
    partitions, size = samples.unusable.shape
    lone = None if lone_sb == None else repeated(lone_sb, size // tile.items)
    if gradients.coordinates != None:
        sums_sb = filled(partitions, size * rank, 0.0, nl.float32)
        for level in range(len(dots)):
            for axis in range(rank):
                sums = axis_view(sums_sb, program, level, axis)
                _point_sums(sums, dots[level], samples.windows[level], axis, level, program)
        if len(dots) > 0:
            attention_sb = samples.attention
            if program.attends_apart:  # An infinite one meets channels of both signs, for NaN.
                zeros_sb = scalar(attention_sb, nl.multiply, 0.0)
                attention_sb = pairwise(attention_sb, nl.add, zeros_sb)
            if lone != None:
                attention_sb = pairwise(attention_sb, nl.multiply, lone)
            sums_sb = pairwise(sums_sb, nl.multiply, repeated(attention_sb, rank))
            unusable = repeated(samples.unusable, rank)
            nisa.tensor_copy_predicated(sums_sb, nans(partitions, size * rank), unusable)
        coordinates = Stored(gradients.coordinates, program.coordinates)
        store_values(tile, coordinates, Span(0, size * rank // tile.items), sums_sb)
    if gradients.attention != None:
        sums_sb = nl.ndarray((partitions, size), nl.float32)
        for level in range(len(dots)):
            sums = level_view(sums_sb, program, level, 1, 0)
            windows = samples.windows[level]
            _point_sums(sums, dots[level], windows, len(windows.slopes), level, program)
        if lone != None:
            sums_sb = pairwise(sums_sb, nl.multiply, lone)
        nisa.tensor_copy_predicated(sums_sb, nans(partitions, size), samples.unusable)
        attention = Stored(gradients.attention, program.attention)
        store_values(tile, attention, Span(0, size // tile.items), sums_sb)


def _point_sums(
    dst: nl.NkiTensor,
    dots_sb: nl.NkiTensor,
    windows: Windows,
    at: int,
    level: int,
    program: SampleProgram,
) -> None:
    """Each sample's sum for number `at` of the `_factors`."""
    factors, own = _factors(windows.weights, windows.slopes, program), program.levels[level]
    columns = Span(0, dst.size // dst.shape[0])
    if program.pixels_first:
        nisa.tensor_copy(dst, view(dots_sb, [[len(factors), columns.size]], at))
        return
    weights_sb = over_window(factors[at], own, columns, nl.multiply, nl.float32, nl.sbuf)
    terms_sb = pairwise(dots_sb, nl.multiply, weights_sb)
    if len(windows.mixed) > 0:
        mixed = _factors(windows.mixed, windows.mixed_slopes, program)[at]
        little_sb = pairwise(terms_sb, nl.multiply, spoiling_shares(mixed, own, columns))
        terms_sb = pairwise(terms_sb, nl.add, little_sb)
    reduce_last(dst, nl.add, terms_sb, [[own.window, columns.size], [1, own.window]])
