"""The gradients of small levels, for tiles of one head.

A level's gradient is the weights of all its pixels times each sample's gradient. For the points',
a matmul gives a query's dot product with every pixel, and GpSimd picks the taps. No weight takes
part in that, so it needs no guard.
"""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.dense.arena import Arena, make_arena
from nki_vision.families.sample.kernels.dense.planes import (
    PLANES,
    in_each_plane,
    joined_planes,
    move_lines,
    split_planes,
)
from nki_vision.families.sample.kernels.dense.weights import (
    chunks_of,
    features_of,
    make_selector,
    positions_of,
    spread_taps,
    weights_of,
)
from nki_vision.families.sample.kernels.records import SampleJob, SampleProgram
from nki_vision.families.sample.kernels.samples import ColumnGroup, Samples, attention_of
from nki_vision.families.sample.kernels.tiles import BoxTile, Span, spans
from nki_vision.families.sample.kernels.transfers import transposed
from nki_vision.kernels.arithmetic import cast, counting, filled, pairwise
from nki_vision.kernels.views import view


@dataclass(frozen=True)
class DenseBackward(nl.NKIObject):
    """The lists have an entry for each level, which is None unless it is in use.

    `pixels` are the head's `[channel, pixel]`, and `sums` its gradient's `[chunk, plane, channel]`
    in float32. `spreads` are the taps of the present tile.
    """

    image_hbm: nl.NkiTensor
    gradient_hbm: nl.NkiTensor
    program: SampleProgram
    job: SampleJob
    arena: Arena
    selectors: list
    pixels: list
    sums: list
    spreads: list

    def start_tile(self, samples: Samples) -> None:
        job, pmax, channels = self.job, nl.tile_size.pmax, self.job.tiling.channels
        is_first = samples.tile.start.position == job.tiling.box.start.position
        for at in range(len(self.selectors)):
            level, selector = self.program.levels[at], self.selectors[at]
            lines, chunks = level.axes[0].size, chunks_of(level.axes[0].size * level.axes[1].size)
            if is_first and job.of_points and job.sources[at] == None:
                level_sb = filled(pmax, chunks * channels, 0.0, self.image_hbm.dtype)
                move_lines(
                    self.image_hbm, level_sb, level, Span(0, lines), samples.tile, channels, True
                )
                self.pixels[at] = self.turned(level_sb, Span(0, chunks))
            if is_first and selector != None:
                self.sums[at] = filled(pmax, chunks * PLANES * channels, 0.0, nl.float32)
            if selector != None:
                self.spreads[at] = spread_taps(positions_of(samples, self.program, at), selector)

    def end_tile(self, tile: BoxTile) -> None:
        """Store the sums after a head's last tile."""
        box = self.job.tiling.box
        is_last = (
            tile.start.position + tile.chunks * tile.run == box.start.position + box.size.position
        )
        for at in range(len(self.sums)):
            if is_last and self.sums[at] != None:
                level, sums = (
                    self.program.levels[at],
                    joined_planes(self.sums[at], 1, box.size.channel, 1.0),
                )
                rounded_sb = cast(sums, self.gradient_hbm.dtype)
                move_lines(
                    self.gradient_hbm,
                    rounded_sb,
                    level,
                    Span(0, level.axes[0].size),
                    tile,
                    box.size.channel,
                    False,
                )

    def turned(self, tile_sb: nl.NkiTensor, items: Span) -> nl.NkiTensor:
        return transposed(tile_sb, items, self.job.tiling.channels, self.job.dense.transposes)

    def dot(
        self,
        dots_sb: nl.NkiTensor,
        samples: Samples,
        dy_sb: nl.NkiTensor,
        level: int,
        group: ColumnGroup,
    ) -> None:
        """Write `[column, pixel of the window]`. `dy_sb` is the group's, `turned`."""
        partitions, columns, window = group.partitions, group.columns, group.level.window
        along_y, along_x = group.level.axes
        bank, pixels = nl.tile_size.psum_bank_fmax, along_y.size * along_x.size
        pairs = [[along_y.stride, along_y.window], [1, along_x.window]]
        steps = view(counting(partitions, pairs, 0, nl.float32), [[0, columns.size], [1, window]])
        starts = view(samples.source_rows[level], [[1, columns.size], [0, window]], columns.start)
        index_sb, taps = pairwise(starts, nl.add, steps, nl.uint32), self.program.points * window
        for item in range(group.items.size):
            all_sb = self.arena.take(partitions, pixels, nl.float32)
            dy = dy_sb[:, nl.ds(item * partitions, partitions)]
            for part in spans(0, pixels, 2 * bank):
                dots_psum = nl.ndarray((partitions, part.size), nl.float32, buffer=nl.psum)
                for piece in spans(0, part.size, bank):
                    values = self.pixels[level][:, nl.ds(part.start + piece.start, piece.size)]
                    dst = dots_psum[:, nl.ds(piece.start, piece.size)]
                    nisa.nc_matmul(dst, dy, values, accumulate=False)
                nisa.activation(all_sb[:, nl.ds(part.start, part.size)], nl.copy, dots_psum)
            dots = dots_sb[:, nl.ds(columns.start * window + item * taps, taps)]
            nisa.nc_n_gather(dots, all_sb, index_sb[:, nl.ds(item * taps, taps)])

    def add(self, samples: Samples, dy: nl.NkiTensor, level: int, group: ColumnGroup) -> None:
        """Add to the level's sums. `dy` is the group's `[item, channel]`."""
        selector, pmax, size = (
            self.selectors[level],
            nl.tile_size.pmax,
            PLANES * group.channels.size,
        )
        terms_sb, features = self._terms(samples, dy, level, group), []
        for features_sb in features_of(selector, self.spreads[level], group.columns):
            for column in spans(0, features_sb.shape[1], group.partitions):
                features.append(features_sb[:, nl.ds(column.start, column.size)])
        dtype = nl.float16 if terms_sb.dtype == nl.bfloat16 else nl.float32
        for block in spans(0, selector.matrix_sb.shape[1], nl.tile_size.psum_bank_fmax):
            pixels = selector.matrix_sb[:, nl.ds(block.start, block.size)]
            weights = weights_of(features, pixels, dtype, self.arena)
            for chunk in spans(0, block.size, pmax):
                sum_psum = nl.ndarray((pmax, size), nl.float32, buffer=nl.psum)
                for at in range(len(weights)):
                    terms = in_each_plane(terms_sb, 1, at, group.channels.size)
                    in_chunk = weights[at][:, nl.ds(chunk.start, pmax)]
                    nisa.nc_matmul(sum_psum, in_chunk, terms, accumulate=at > 0)
                sums = self.sums[level][:, nl.ds((block.start + chunk.start) // pmax * size, size)]
                nisa.tensor_tensor(sums, sums, sum_psum, nl.add)

    def _terms(
        self, samples: Samples, dy: nl.NkiTensor, level: int, group: ColumnGroup
    ) -> nl.NkiTensor:
        """`[plane, column, channel]`: the attention times `dy`, which float16 might not hold."""
        channels, size = group.channels.size, group.columns.size * group.channels.size
        dtype = nl.bfloat16 if self.gradient_hbm.dtype == nl.bfloat16 else nl.float32
        terms_sb = nl.ndarray((group.partitions, PLANES * size), dtype)
        attention = attention_of(samples.attention, self.program, level, group)
        pairs = [[channels, group.items.size], [0, self.program.points], [1, channels]]
        nisa.tensor_tensor(terms_sb[:, 0:size], attention, view(dy, pairs), nl.multiply)
        split_planes(terms_sb, 1.0)
        return terms_sb


def start_dense(
    image_hbm: nl.NkiTensor, gradient_hbm: nl.NkiTensor, program: SampleProgram, job: SampleJob
) -> DenseBackward:
    unused: list = [None] * len(program.levels)
    selectors = list(unused)
    for at in range(len(job.accumulators)):
        if job.accumulators[at] == None:
            along_y, along_x = program.levels[at].axes
            selectors[at] = make_selector(along_y.size, along_x.size, gradient_hbm.dtype)
    arena, pixels, sums = make_arena(job.dense.arena_words), list(unused), list(unused)
    return DenseBackward(
        image_hbm, gradient_hbm, program, job, arena, selectors, pixels, sums, unused
    )
