"""The samples of small levels: the weights of all pixels times the level.

Each sample has a sum of its own, which the attention multiplies afterwards, as in PyTorch. So an
attention weight may be negative or infinite, and never meets a matmul.
"""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.arithmetic import pairwise
from nki_vision.families.sample.kernels.dense.arena import Arena, make_arena
from nki_vision.families.sample.kernels.dense.planes import (
    in_each_plane,
    joined_planes,
    load_level,
    plane_count,
    scale_flags,
    split_planes,
)
from nki_vision.families.sample.kernels.dense.weights import (
    Selector,
    bundles,
    features_of,
    make_selector,
    spread_taps,
    weights_of,
)
from nki_vision.families.sample.kernels.records import SampleJob, SampleProgram
from nki_vision.families.sample.kernels.samples import ColumnGroup, attention_of
from nki_vision.families.sample.kernels.tiles import BoxTile, channel_blocks, reduce_last, spans
from nki_vision.kernels.guard import HUGE


@dataclass
class DenseSampler(nl.NKIObject):
    """One level. `spreads` has an entry for each prepared tile. For the present `tile`, `planes_sb`
    holds the level, and `samples_sb` its latest group's `[column, plane, channel]`."""

    program: SampleProgram
    level: int
    selector: Selector
    arena: Arena
    spreads: list
    tile: BoxTile
    spread_sb: nl.NkiTensor
    planes_sb: nl.NkiTensor
    samples_sb: nl.NkiTensor

    def start_tile(self, image_hbm: nl.NkiTensor, prepared: list, at: int, job: SampleJob) -> None:
        program, tiling = self.program, job.tiling
        for samples in prepared[len(self.spreads) :]:
            self.spreads.append(spread_taps(samples, program, self.level, self.selector))
        self.tile, self.spread_sb = prepared[at].tile, self.spreads[at]
        if self.tile.start.position == tiling.box.start.position:
            level, planes = program.levels[self.level], plane_count(program)
            self.planes_sb = load_level(
                image_hbm, level, self.tile, channel_blocks(tiling)[0], planes
            )
            split_planes(self.planes_sb, planes)
            if planes > 1:
                scale_flags(self.planes_sb[:, self.planes_sb.shape[1] // planes :], self._flag())

    def sample(self, group: ColumnGroup) -> None:
        """This is all on Tensor and Scalar, so that it need not wait for Vector."""
        planes, heads, pmax = plane_count(self.program), self.tile.heads, nl.tile_size.pmax
        channels, partitions, chunks = group.channels.size, group.partitions, []
        for chunk in spans(0, self.selector.matrix_sb.shape[1], pmax):
            chunks.append(self.selector.matrix_sb[:, nl.ds(chunk.start, pmax)])
        size = planes * channels
        self.samples_sb = nl.ndarray((partitions, group.columns.size * size), nl.float32)
        for bundle in bundles(group.columns):
            features_sb = features_of(self.selector, self.spread_sb, bundle)
            weights = weights_of(chunks, features_sb, features_sb.dtype, self.arena)
            for at in range(bundle.size):
                head = (bundle.start + at) // self.program.points % heads
                sum_psum = nl.ndarray((partitions, size), nl.float32, buffer=nl.psum)
                for chunk in range(len(chunks)):
                    values = in_each_plane(self.planes_sb, planes, chunk * heads + head, channels)
                    column = weights[chunk][:, nl.ds(at * partitions, partitions)]
                    nisa.nc_matmul(sum_psum, column, values, accumulate=chunk > 0)
                first = (bundle.start + at - group.columns.start) * size
                nisa.activation(self.samples_sb[:, nl.ds(first, size)], nl.copy, sum_psum)

    def attend(self, sums_sb: nl.NkiTensor, attention_sb: nl.NkiTensor, group: ColumnGroup) -> None:
        """Write the weighted sum of each item's samples into a part's `[item, channel]`."""
        points, items, channels = self.program.points, group.items, group.channels.size
        samples = joined_planes(
            self.samples_sb, plane_count(self.program), channels, HUGE / self._flag()
        )
        attention = attention_of(attention_sb, self.program, self.level, group)
        sums = sums_sb[:, nl.ds(items.start * channels, items.size * channels)]
        pairs = [[points * channels, items.size], [1, channels], [channels, points]]
        reduce_last(sums, nl.add, pairwise(samples, nl.multiply, attention), pairs)

    def _flag(self) -> float:
        """Where the level's dtype holds it, a huge flag saves a pass over every sample."""
        return 1.0 if self.planes_sb.dtype == nl.float16 else HUGE


def start_samplers(dtype: object, program: SampleProgram, job: SampleJob) -> list:
    """One for each level that is not gathered."""
    arena, samplers = None if job.dense == None else make_arena(job.dense), []
    for level in range(len(program.levels)):
        if job.sources[level] == None:
            selector = make_selector(program.levels[level], dtype)
            samplers.append(
                DenseSampler(program, level, selector, arena, [], None, None, None, None)
            )
    return samplers
