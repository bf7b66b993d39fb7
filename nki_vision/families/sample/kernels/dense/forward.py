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
    move_lines,
    split_planes,
)
from nki_vision.families.sample.kernels.dense.weights import (
    Selector,
    features_of,
    make_selector,
    positions_of,
    spread_taps,
    weights_of,
)
from nki_vision.families.sample.kernels.records import SampleJob, SampleProgram
from nki_vision.families.sample.kernels.samples import ColumnGroup, Samples, attention_of
from nki_vision.families.sample.kernels.tiles import BoxTile, Span, spans
from nki_vision.kernels.arithmetic import filled, pairwise, scalar
from nki_vision.kernels.guard import HUGE
from nki_vision.kernels.views import reduce_last, view


@dataclass(frozen=True)
class _TileTaps(nl.NKIObject):
    """`is_lower` is a predicate for the samples in a level's second half, if it has halves."""

    tile: BoxTile
    spread_sb: nl.NkiTensor
    is_lower: nl.NkiTensor


@dataclass
class DenseSampler(nl.NKIObject):
    """One level, whose `bands` are spans of its lines: all, or two halves that share one.

    `taps` has an entry for each prepared tile, and `at` is the present one. `planes_sb` holds the
    planes of each band, and `samples_sb` the latest group's `[column, band, plane, channel]`.
    """

    program: SampleProgram
    level: int
    bands: list
    selector: Selector
    arena: Arena
    taps: list
    at: int
    planes_sb: nl.NkiTensor
    samples_sb: nl.NkiTensor

    def start_tile(self, image_hbm: nl.NkiTensor, prepared: list, at: int, job: SampleJob) -> None:
        for samples in prepared[len(self.taps) :]:
            self.taps.append(self._tile_taps(samples))
        self.at = at
        tile = prepared[at].tile
        if tile.start.position == job.tiling.box.start.position:
            self._load(image_hbm, tile, job.tiling.channels)

    def _tile_taps(self, samples: Samples) -> _TileTaps:
        y_sb, x_sb = positions_of(samples, self.program, self.level)
        is_lower = None
        if len(self.bands) > 1:
            middle = float(self.bands[1].start)
            is_lower = scalar(y_sb, nl.greater_equal, middle, dtype=nl.uint8)
            nisa.scalar_tensor_tensor(y_sb, is_lower, nl.multiply, -middle, nl.add, y_sb)
        return _TileTaps(samples.tile, spread_taps([y_sb, x_sb], self.selector), is_lower)

    def _load(self, image_hbm: nl.NkiTensor, tile: BoxTile, channels: int) -> None:
        level, pmax = self.program.levels[self.level], nl.tile_size.pmax
        size = PLANES * self.selector.matrix_sb.shape[1] // pmax * tile.heads * channels
        self.planes_sb = filled(pmax, len(self.bands) * size, 0.0, image_hbm.dtype)
        for at in range(len(self.bands)):
            band_sb = self.planes_sb[:, nl.ds(at * size, size)]
            move_lines(image_hbm, band_sb, level, self.bands[at], tile, channels, True)
            split_planes(band_sb, self._flag_size())

    def sample(self, group: ColumnGroup) -> None:
        """This is all on Tensor and Scalar, so that it need not wait for Vector."""
        taps, bands, pmax, chunks = self.taps[self.at], len(self.bands), nl.tile_size.pmax, []
        for chunk in spans(0, self.selector.matrix_sb.shape[1], pmax):
            chunks.append(self.selector.matrix_sb[:, nl.ds(chunk.start, pmax)])
        heads, channels, partitions = taps.tile.heads, group.channels.size, group.partitions
        size, column = bands * PLANES * channels, 0
        self.samples_sb = nl.ndarray((partitions, group.columns.size * size), nl.float32)
        for features_sb in features_of(self.selector, taps.spread_sb, group.columns):
            weights = weights_of(chunks, features_sb, features_sb.dtype, self.arena)
            for first in range(0, features_sb.shape[1], partitions):
                head = (group.items.start + column // self.program.points) % heads
                sum_psum = nl.ndarray((partitions, size), nl.float32, buffer=nl.psum)
                for at in range(len(chunks)):
                    values = in_each_plane(self.planes_sb, bands, at * heads + head, channels)
                    in_column = weights[at][:, nl.ds(first, partitions)]
                    nisa.nc_matmul(sum_psum, in_column, values, accumulate=at > 0)
                nisa.activation(self.samples_sb[:, nl.ds(column * size, size)], nl.copy, sum_psum)
                column += 1

    def attend(self, sums_sb: nl.NkiTensor, attention_sb: nl.NkiTensor, group: ColumnGroup) -> None:
        """Write the weighted sum of each item's samples into a part's `[item, channel]`."""
        points, items, channels = self.program.points, group.items, group.channels.size
        samples_sb, size, is_lower = self.samples_sb, PLANES * channels, self.taps[self.at].is_lower
        if is_lower != None:
            pairs = [[2 * size, group.columns.size], [1, size]]
            chosen = view(is_lower, [[1, group.columns.size], [0, size]], group.columns.start)
            nisa.tensor_copy_predicated(
                view(samples_sb, pairs), view(samples_sb, pairs, size), chosen
            )
        samples = joined_planes(samples_sb, len(self.bands), channels, self._flag_size())
        attention = attention_of(attention_sb, self.program, self.level, group)
        sums = sums_sb[:, nl.ds(items.start * channels, items.size * channels)]
        pairs = [[points * channels, items.size], [1, channels], [channels, points]]
        reduce_last(sums, nl.add, pairwise(samples, nl.multiply, attention), pairs)

    def _flag_size(self) -> float:
        """Where the level's dtype holds it, a huge flag saves a pass over every sample."""
        return 1.0 if self.planes_sb.dtype == nl.float16 else HUGE


def start_samplers(dtype: object, program: SampleProgram, job: SampleJob) -> list:
    """One for each level that is not gathered."""
    if job.dense == None:
        return []
    arena = make_arena(job.dense.arena_words)
    samplers: list = []
    for level in job.order:
        if job.sources[level] != None:
            continue
        along_y, along_x = program.levels[level].axes
        bands, middle = [Span(0, along_y.size)], along_y.size // 2
        if len(samplers) < job.dense.halved:
            bands = [Span(0, middle + 1), Span(middle, along_y.size - middle)]
        selector = make_selector(bands[0].size, along_x.size, dtype)
        samplers.append(DenseSampler(program, level, bands, selector, arena, [], 0, None, None))
    return samplers
