"""The samples of small levels: the weights of all pixels times the level.

Each sample has a sum of its own, which the attention multiplies afterwards, as in PyTorch. So an
attention weight may be negative or infinite, and never meets a matmul.
"""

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
from nki_vision.families.sample.kernels.records import Filter, Level, SampleJob, SampleProgram
from nki_vision.families.sample.kernels.samples import ColumnGroup
from nki_vision.families.sample.kernels.tiles import Span, spans
from nki_vision.families.sample.kernels.transfers import Stored
from nki_vision.families.sample.kernels.windows import positions_of
from nki_vision.kernels.arithmetic import filled, pairwise, scalar
from nki_vision.kernels.guard import HUGE
from nki_vision.kernels.views import reduce_last, view


@dataclass
class DenseSampler(nl.NKIObject):
    """One level, whose `bands` are spans of its pixels: all, or two halves that share a line.

    Each prepared tile has its `spreads` and, if there are halves, a predicate that its samples
    `are_lower`. `at` is the present one. `planes_sb` holds the planes of each band, and
    `samples_sb` the latest group's `[column, band, plane, channel]`.
    """

    image: Stored
    level: Level
    bands: list
    selector: Selector
    arena: Arena
    spreads: list
    are_lower: list
    at: int
    planes_sb: nl.NkiTensor
    samples_sb: nl.NkiTensor

    def start_tile(self, prepared: list, at: int, filter: Filter) -> None:
        for samples in prepared[len(self.spreads) :]:
            y_sb, x_sb = positions_of(samples.coordinates, samples.unusable, self.level, filter)
            if len(self.bands) > 1:
                middle = float(self.level.axes[0].size // 2)
                is_lower = scalar(y_sb, nl.greater_equal, middle, dtype=nl.uint8)
                nisa.scalar_tensor_tensor(y_sb, is_lower, nl.multiply, -middle, nl.add, y_sb)
                self.are_lower.append(is_lower)
            self.spreads.append(self.selector.spread_taps([y_sb, x_sb]))
        self.at, tile = at, prepared[at].tile
        if tile.starts_image():
            size = PLANES * self.selector.chunks * tile.heads * tile.tiling.channels
            pmax, dtype = nl.tile_size.pmax, self.image.hbm.dtype
            self.planes_sb = filled(pmax, len(self.bands) * size, 0.0, dtype)
            for band in range(len(self.bands)):
                band_sb = Span(band, 1).of(self.planes_sb, size)
                move_pixels(self.image, self.bands[band], tile, band_sb, True)
                split_planes(band_sb, self._flag_size())

    def sample(self, group: ColumnGroup) -> None:
        """This is all on Tensor and Scalar, so that it need not wait for Vector."""
        selector, bands, chunks = self.selector, len(self.bands), []
        for chunk in spans(0, selector.matrix_sb.shape[1], nl.tile_size.pmax):
            chunks.append(chunk.of(selector.matrix_sb))
        heads, channels, partitions = group.tile.heads, group.channels.size, group.tile.partitions
        size, column = bands * PLANES * channels, 0
        self.samples_sb = nl.ndarray((partitions, group.columns.size * size), nl.float32)
        for features_sb in selector.features(self.spreads[self.at], group.columns):
            weights = self.arena.weights(chunks, features_sb, features_sb.dtype)
            for queries in spans(0, features_sb.shape[1], partitions):
                head = (group.items.start + column // self.level.points) % heads
                sum_psum = nl.ndarray((partitions, size), nl.float32, buffer=nl.psum)
                for at in range(len(chunks)):
                    values = in_each_plane(self.planes_sb, bands, at * heads + head, channels)
                    nisa.nc_matmul(sum_psum, queries.of(weights[at]), values, accumulate=at > 0)
                nisa.activation(Span(column, 1).of(self.samples_sb, size), nl.copy, sum_psum)
                column += 1

    def attend(self, sums_sb: nl.NkiTensor, attention_sb: nl.NkiTensor, group: ColumnGroup) -> None:
        """Write the weighted sum of each item's samples into a part's `[item, channel]`."""
        points, channels, columns = self.level.points, group.channels.size, group.columns
        samples_sb, size = self.samples_sb, PLANES * channels
        if len(self.bands) > 1:
            pairs = [[2 * size, columns.size], [1, size]]
            is_lower = view(self.are_lower[self.at], [[1, columns.size], [0, size]], columns.start)
            upper, lower = view(samples_sb, pairs), view(samples_sb, pairs, size)
            nisa.tensor_copy_predicated(upper, lower, is_lower)
        samples = joined_planes(samples_sb, len(self.bands), channels, self._flag_size())
        terms_sb = pairwise(samples, nl.multiply, group.attention(attention_sb, channels))
        pairs = [[points * channels, group.items.size], [1, channels], [channels, points]]
        reduce_last(group.items.of(sums_sb, channels), nl.add, terms_sb, pairs)

    def _flag_size(self) -> float:
        """Where the level's dtype holds it, a huge flag saves a pass over every sample."""
        return 1.0 if self.planes_sb.dtype == nl.float16 else HUGE


def start_samplers(image_hbm: nl.NkiTensor, program: SampleProgram, job: SampleJob) -> list:
    """One for each level that is not gathered."""
    samplers: list = []
    arena = make_arena(job.arena_words) if job.arena_words > 0 else None
    for level in program.levels[len(job.sources) :]:
        height, width, bands = level.axes[0].size, level.axes[1].size, [Span(0, level.pixels)]
        if len(samplers) < job.halved:
            upper = height // 2 * width
            bands = [Span(0, upper + width), Span(upper, level.pixels - upper)]
        selector = make_selector(bands[0].size // width, width, image_hbm.dtype)
        image = Stored(image_hbm, level.layout, program)
        samplers.append(DenseSampler(image, level, bands, selector, arena, [], [], 0, None, None))
    return samplers
