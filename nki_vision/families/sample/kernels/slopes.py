"""The points' own gradients: those of their coordinates and of their attention."""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.preparation import Points
from nki_vision.families.sample.kernels.records import Level, SampleProgram
from nki_vision.families.sample.kernels.samples import ColumnGroup, Samples, axis_view, level_view
from nki_vision.families.sample.kernels.sums import Gathered
from nki_vision.families.sample.kernels.tiles import BoxTile, Span
from nki_vision.families.sample.kernels.transfers import Stored
from nki_vision.kernels.arithmetic import (
    fill_where,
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
class Slopes(nl.NKIObject):
    """For each level of a tile, the dot products of its windows' pixels with the result's gradient.

    `dots` are the present block's, as `[column, pixel]`, and `totals` those of all blocks so far.
    With `pixels_first` they are instead the coordinates' gradients, as `[column, axis]`. Nearest
    has none, and a gradient of zeros. Each item has its dot product with the padding in
    `padding_sb`. If the program attends apart, `dotted` sets a factor of each item aside: the
    present block's in `block_lone_sb`, and the product of all so far in `lone_sb`.
    """

    program: SampleProgram
    samples: Samples
    padding_sb: nl.NkiTensor
    block_lone_sb: nl.NkiTensor
    lone_sb: nl.NkiTensor
    dots: list
    totals: list

    def start_block(self) -> None:
        tile, self.dots = self.samples.tile, []
        for level in self.program.levels:
            size = tile.items * level.points * (2 if self.program.pixels_first else level.window)
            self.dots.append(nl.ndarray((tile.partitions, size), nl.float32))
        if self.program.attends_apart:
            self.block_lone_sb = filled(tile.partitions, tile.items, 1.0, nl.float32)

    def end_block(self) -> None:
        for at in range(len(self.totals)):
            if self.program.attends_apart:
                _drop_beside_lone(self.totals[at], self.block_lone_sb)
                _drop_beside_lone(self.dots[at], self.lone_sb)
            nisa.tensor_tensor(self.totals[at], self.totals[at], self.dots[at], nl.add)
        self.lone_sb = _with_lone(self.block_lone_sb, self.lone_sb)
        if len(self.totals) == 0:
            self.totals = self.dots

    def dotted(self, dy_sb: nl.NkiTensor, part: BoxTile, run: Span) -> nl.NkiTensor:
        """What the pixels are to meet of a part's gradient."""
        program, channels = self.program, dy_sb.shape[1] // part.items
        # PyTorch multiplies by the padding in an image, for NaN if the gradient is not finite,
        # and skips it in a volume.
        axes = program.levels[0].axes
        if not program.guarded or len(axes) == 3 or program.pixels_first:
            return dy_sb
        items = Span(run.start * part.heads, part.items)
        padding = items.of(self.padding_sb)
        sums_sb = like(padding, nl.float32)
        reduce_last(sums_sb, nl.add, dy_sb, part.item_pairs(program.result, part.items, channels))
        if program.attends_apart:
            dy_sb = _set_lone_aside(items.of(self.block_lone_sb), sums_sb, dy_sb)
        nisa.scalar_tensor_tensor(padding, sums_sb, nl.multiply, 0.0, nl.add, padding)
        return dy_sb

    def dot(self, gathered: Gathered, dy_psum: nl.NkiTensor) -> None:
        group, dots_sb = gathered.group, self.dots[gathered.group.level.number]
        if not self.program.pixels_first:
            gathered.sum_channels(group.columns.of(dots_sb, group.level.window), dy_psum)
            return
        gathered.clear_misses(filled(group.tile.partitions, 1, 0.0, nl.float32))
        channels, columns = group.channels.size, group.columns  # An item has one point.
        pairs = [[channels, columns.size], [1, channels]]
        for axis in range(2):
            slopes_sb = like(dy_psum, nl.float32)
            factors = _factors(group.windows.weights, group.windows.slopes, axis)
            gathered.sum_pixels(slopes_sb, pairs, 0, factors, None)
            sums = view(dots_sb, [[2, columns.size]], 2 * columns.start + axis)
            reduce_last(sums, nl.add, pairwise(slopes_sb, nl.multiply, dy_psum), pairs)

    def store(self, gradients: Points) -> None:
        program, samples, tile = self.program, self.samples, self.samples.tile
        levels, rank = program.levels[: len(self.totals)], len(program.levels[0].axes)
        partitions, size = samples.unusable.shape
        per_item = size // tile.items
        if not program.pixels_first:
            for level in levels:
                self._pad_misses(level)
        if gradients.coordinates_hbm != None:
            sums_sb = filled(partitions, size * rank, 0.0, nl.float32)
            for level in levels:
                for axis in range(rank):
                    self._sum(axis_view(sums_sb, level, level.axes[axis]), level, axis)
            if len(levels) > 0:
                attention_sb = samples.attention
                if program.attends_apart:  # An infinite one meets channels of both signs, for NaN.
                    zeros_sb = scalar(attention_sb, nl.multiply, 0.0)
                    attention_sb = pairwise(attention_sb, nl.add, zeros_sb)
                factors = repeated(_with_lone(attention_sb, self.lone_sb), rank)
                sums_sb = pairwise(sums_sb, nl.multiply, factors)
                unusable = repeated(samples.unusable, rank)
                nisa.tensor_copy_predicated(sums_sb, nans(partitions, size * rank), unusable)
            coordinates = Stored(gradients.coordinates_hbm, program.coordinates, program)
            coordinates.store_values(tile, Span(0, per_item * rank), sums_sb)
        if gradients.attention_hbm != None:
            sums_sb = nl.ndarray((partitions, size), nl.float32)
            for level in levels:
                self._sum(level_view(sums_sb, level), level, rank)
            sums_sb = _with_lone(sums_sb, self.lone_sb)
            nisa.tensor_copy_predicated(sums_sb, nans(partitions, size), samples.unusable)
            attention = Stored(gradients.attention_hbm, program.attention, program)
            attention.store_values(tile, Span(0, per_item), sums_sb)

    def _pad_misses(self, level: Level) -> None:
        group = self._whole(level)
        misses_sb = group.any_of(group.windows.misses, nl.uint8, nl.sbuf)
        padding = repeated(self.padding_sb, level.points * level.window)
        nisa.tensor_copy_predicated(self.totals[level.number], padding, misses_sb)

    def _sum(self, dst: nl.NkiTensor, level: Level, axis: int) -> None:
        """Each sample's derivative along an axis, or past the last axis by its attention."""
        group, dots_sb = self._whole(level), self.totals[level.number]
        windows, columns = group.windows, group.columns.size
        if self.program.pixels_first:
            nisa.tensor_copy(dst, view(dots_sb, [[2, columns]], axis))
            return
        weights_sb = group.products(_factors(windows.weights, windows.slopes, axis), nl.sbuf)
        terms_sb = pairwise(dots_sb, nl.multiply, weights_sb)
        if len(windows.mixed) > 0:
            shares_sb = group.spoiling_shares(_factors(windows.mixed, windows.mixed_slopes, axis))
            terms_sb = pairwise(terms_sb, nl.add, pairwise(terms_sb, nl.multiply, shares_sb))
        reduce_last(dst, nl.add, terms_sb, [[level.window, columns], [1, level.window]])

    def _whole(self, level: Level) -> ColumnGroup:
        tile = self.samples.tile
        return self.samples.group(level, Span(0, tile.run), Span(0, tile.items), Span(0, 0))


def _factors(weights: list, slopes: list, axis: int) -> list:
    if axis == len(weights):
        return weights
    return weights[:axis] + [slopes[axis]] + weights[axis + 1 :]


def _set_lone_aside(lone: nl.NkiTensor, sums_sb: nl.NkiTensor, dy_sb: nl.NkiTensor) -> nl.NkiTensor:
    """`dy`, but an item with just one channel that is not finite has 1 there and 0 elsewhere.

    That value moves from the item's sum over channels to `lone`. An infinity then meets the sum
    over a sample's taps, as in PyTorch, and not each tap, whose signs may differ.
    """
    channels = dy_sb.shape[1] // lone.shape[1]
    dotted_sb = scalar(dy_sb, nl.multiply, 0.0, nl.not_equal, 0.0, dy_sb.dtype)
    counts_sb = reduced(nl.add, dotted_sb, channels, nl.float32)
    has_one_sb = scalar(counts_sb, nl.equal, 1.0, dtype=nl.uint8)
    others_sb = scalar(counts_sb, nl.not_equal, 1.0, dtype=nl.uint8)
    nisa.tensor_copy_predicated(dotted_sb, dy_sb, repeated(others_sb, channels))
    nisa.tensor_copy_predicated(lone, sums_sb, has_one_sb)
    fill_where(sums_sb, 0.0, has_one_sb)
    return dotted_sb


def _drop_beside_lone(dots_sb: nl.NkiTensor, lone_sb: nl.NkiTensor) -> None:
    """Multiply by 0 the items that have set a factor aside in another block of channels."""
    kept = repeated(scalar(lone_sb, nl.equal, 1.0), dots_sb.shape[1] // lone_sb.shape[1])
    nisa.tensor_tensor(dots_sb, dots_sb, kept, nl.multiply)


def _with_lone(tile_sb: nl.NkiTensor, lone_sb: nl.NkiTensor) -> nl.NkiTensor:
    if lone_sb == None:
        return tile_sb
    return pairwise(tile_sb, nl.multiply, repeated(lone_sb, tile_sb.shape[1] // lone_sb.shape[1]))
