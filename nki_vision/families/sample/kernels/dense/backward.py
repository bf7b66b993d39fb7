"""The gradients of small levels, for tiles of one head."""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.dense.arena import Arena, make_arena
from nki_vision.families.sample.kernels.dense.planes import (
    PLANES,
    in_each_plane,
    joined_planes,
    move_pixels,
    split_planes,
)
from nki_vision.families.sample.kernels.dense.weights import Selector, make_selector
from nki_vision.families.sample.kernels.records import Level, SampleJob, SampleProgram
from nki_vision.families.sample.kernels.samples import ColumnGroup, Samples
from nki_vision.families.sample.kernels.tiles import BoxTile, Span, spans
from nki_vision.families.sample.kernels.transfers import Stored, transposed
from nki_vision.families.sample.kernels.windows import positions_of
from nki_vision.kernels.arithmetic import cast, filled


@dataclass
class DenseDotter(nl.NKIObject):
    """A matmul gives a query's dot product with all `pixels_sb`, the head's `[channel, pixel]`, and
    GpSimd picks the taps. No weight takes part in that, so it needs no guard."""

    image: Stored
    level: Level
    arena: Arena
    pixels_sb: nl.NkiTensor

    def start_tile(self, samples: Samples) -> None:
        pmax, tile, channels = nl.tile_size.pmax, samples.tile, samples.tile.tiling.channels
        if tile.starts_image():
            chunks = (self.level.pixels - 1) // pmax + 1
            level_sb = filled(pmax, chunks * channels, 0.0, self.image.hbm.dtype)
            move_pixels(self.image, Span(0, self.level.pixels), tile, level_sb, True)
            as_bits = self.image.program.transposes_bits
            self.pixels_sb = transposed(level_sb, Span(0, chunks), channels, as_bits)

    def dot(self, dots_sb: nl.NkiTensor, dy_sb: nl.NkiTensor, group: ColumnGroup) -> None:
        """Write `[column, pixel of the window]`. `dy_sb` is the group's, transposed."""
        level, partitions, bank = self.level, group.tile.partitions, nl.tile_size.psum_bank_fmax
        along_y, along_x = level.axes
        index_sb = group.indices([[along_y.stride, along_y.window], [1, along_x.window]], 0)
        dots, taps = group.columns.of(dots_sb, level.window), level.points * level.window
        for item in spans(0, group.items.size, 1):
            all_sb = self.arena.take(partitions, level.pixels, nl.float32)
            dy = item.of(dy_sb, partitions)
            for part in spans(0, level.pixels, 2 * bank):
                dots_psum = nl.ndarray((partitions, part.size), nl.float32, buffer=nl.psum)
                for piece in spans(0, part.size, bank):
                    values = piece.of(part.of(self.pixels_sb))
                    nisa.nc_matmul(piece.of(dots_psum), dy, values, accumulate=False)
                nisa.activation(part.of(all_sb), nl.copy, dots_psum)
            nisa.nc_n_gather(item.of(dots, taps), all_sb, item.of(index_sb, taps))


@dataclass
class DenseSummer(nl.NKIObject):
    """A level's gradient is the weights of all its pixels times each sample's gradient.

    `sums_sb` is the head's `[chunk, plane, channel]`, and `spread_sb` has the present tile's taps.
    """

    gradient: Stored
    level: Level
    selector: Selector
    arena: Arena
    sums_sb: nl.NkiTensor
    spread_sb: nl.NkiTensor

    def start_tile(self, samples: Samples) -> None:
        if samples.tile.starts_image():
            size = self.selector.chunks * PLANES * samples.tile.tiling.channels
            self.sums_sb = filled(nl.tile_size.pmax, size, 0.0, nl.float32)
        filter = self.gradient.program.filter
        positions = positions_of(samples.coordinates, samples.unusable, self.level, filter)
        self.spread_sb = self.selector.spread_taps(positions)

    def add(self, samples: Samples, dy_psum: nl.NkiTensor, group: ColumnGroup) -> None:
        """The terms are the attention times `dy`, which float16 might not hold."""
        selector, pmax, channels = self.selector, nl.tile_size.pmax, group.channels.size
        partitions, size, features = group.tile.partitions, group.columns.size * channels, []
        is_narrow = self.gradient.hbm.dtype == nl.bfloat16
        terms_sb = nl.ndarray((partitions, PLANES * size), nl.bfloat16 if is_narrow else nl.float32)
        group.attend(terms_sb[:, 0:size], samples.attention, dy_psum)
        split_planes(terms_sb, 1.0)
        for features_sb in selector.features(self.spread_sb, group.columns):
            for column in spans(0, features_sb.shape[1], partitions):
                features.append(column.of(features_sb))
        for block in spans(0, selector.chunks, nl.tile_size.psum_bank_fmax // pmax):
            pixels = block.of(selector.matrix_sb, pmax)
            weights = self.arena.weights(features, pixels, nl.float16 if is_narrow else nl.float32)
            for chunk in spans(0, block.size, 1):
                sum_psum = nl.ndarray((pmax, PLANES * channels), nl.float32, buffer=nl.psum)
                for at in range(len(weights)):
                    terms = in_each_plane(terms_sb, 1, at, channels)
                    nisa.nc_matmul(sum_psum, chunk.of(weights[at], pmax), terms, accumulate=at > 0)
                sums = Span(block.start + chunk.start, 1).of(self.sums_sb, PLANES * channels)
                nisa.tensor_tensor(sums, sums, sum_psum, nl.add)

    def end_tile(self, tile: BoxTile) -> None:
        if tile.ends_image():
            sums = joined_planes(self.sums_sb, 1, tile.tiling.channels, 1.0)
            rounded_sb = cast(sums, self.gradient.hbm.dtype)
            move_pixels(self.gradient, Span(0, self.level.pixels), tile, rounded_sb, False)


def start_dense(
    x_hbm: nl.NkiTensor, dx_hbm: nl.NkiTensor, program: SampleProgram, job: SampleJob
) -> tuple:
    """A dotter for each level that is not gathered, and a summer for each that is not scattered."""
    dotters, summers = [], []
    arena = make_arena(job.arena_words) if job.arena_words > 0 else None
    for level in program.levels:
        if job.reads_image and level.number >= len(job.sources):
            x = Stored(x_hbm, level.layout, program)
            dotters.append(DenseDotter(x, level, arena, None))
        if job.of_image and level.number >= len(job.accumulators):
            selector = make_selector(level.axes[0].size, level.axes[1].size, dx_hbm.dtype)
            dx = Stored(dx_hbm, level.layout, program)
            summers.append(DenseSummer(dx, level, selector, arena, None, None))
    return dotters, summers
