"""The samples of small levels: the weights of all pixels times the level.

Each sample has a sum of its own, which the attention multiplies afterwards, as in PyTorch. So an
attention weight may be negative or infinite, and never meets a matmul.
"""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.arithmetic import pairwise
from nki_vision.families.sample.kernels.dense.planes import (
    in_each_plane,
    joined_planes,
    load_level,
    plane_count,
    split_planes,
)
from nki_vision.families.sample.kernels.dense.weights import (
    ParityTaps,
    Selector,
    bundles,
    features_of,
    is_vectors_turn,
    make_selector,
    parity_taps,
    rectified,
    spread_taps,
)
from nki_vision.families.sample.kernels.records import SampleJob, SampleProgram
from nki_vision.families.sample.kernels.samples import ColumnGroup, Samples, attention_of
from nki_vision.families.sample.kernels.tiles import channel_blocks, reduce_last, spans


@dataclass
class DenseSampler(nl.NKIObject):
    """One level. `planes_sb` holds it for the image of the present tile, whose are the `taps`."""

    image_hbm: nl.NkiTensor
    program: SampleProgram
    job: SampleJob
    level: int
    selector: Selector
    planes_sb: nl.NkiTensor
    taps: ParityTaps

    def start_tile(self, samples: Samples) -> None:
        tile, tiling, planes = samples.tile, self.job.tiling, plane_count(self.program)
        if tile.start.position == tiling.box.start.position:
            level, channels = self.program.levels[self.level], channel_blocks(tiling)[0]
            self.planes_sb = load_level(self.image_hbm, level, tile, channels, planes)
            split_planes(self.planes_sb, planes)
        self.taps = parity_taps(samples, self.program, self.level, self.selector)

    def sample(
        self, sums_sb: nl.NkiTensor, attention_sb: nl.NkiTensor, heads: int, group: ColumnGroup
    ) -> None:
        """Write the sum over each item's points into a part's `[item, channel]`."""
        points, planes = self.program.points, plane_count(self.program)
        items, channels, partitions = group.items, group.channels.size, group.partitions
        size = planes * channels
        samples_sb = nl.ndarray((partitions, group.columns.size * size), nl.float32)
        spread_sb = spread_taps(self.selector, self.taps, group.columns)
        for bundle in bundles(group.columns.size):
            weights = self._weights(features_of(self.selector, spread_sb, bundle))
            for at in range(bundle.size):
                head = (items.start + (bundle.start + at) // points) % heads
                sum_psum = nl.ndarray((partitions, size), nl.float32, buffer=nl.psum)
                for chunk in range(len(weights)):
                    values = in_each_plane(self.planes_sb, planes, chunk * heads + head, channels)
                    column = weights[chunk][:, nl.ds(at * partitions, partitions)]
                    nisa.nc_matmul(sum_psum, column, values, accumulate=chunk > 0)
                dst = samples_sb[:, nl.ds((bundle.start + at) * size, size)]
                nisa.activation(dst, nl.copy, sum_psum)
        attention = attention_of(attention_sb, self.program, self.level, group)
        terms_sb = pairwise(joined_planes(samples_sb, planes, channels), nl.multiply, attention)
        sums = sums_sb[:, nl.ds(items.start * channels, items.size * channels)]
        pairs = [[points * channels, items.size], [1, channels], [channels, points]]
        reduce_last(sums, nl.add, terms_sb, pairs)

    def _weights(self, features_sb: nl.NkiTensor) -> list:
        """For each chunk, `[pixel, column, partition]`."""
        matrix_sb, pmax, weights = self.selector.matrix_sb, nl.tile_size.pmax, []
        for pair in spans(0, matrix_sb.shape[1], 2 * pmax):
            chunks = []
            for chunk in spans(pair.start, pair.size, pmax):
                chunks.append(matrix_sb[:, nl.ds(chunk.start, pmax)])
            on_vector = is_vectors_turn(self.job.dense, pair.start // (2 * pmax))
            weights += rectified(chunks, features_sb, features_sb.dtype, on_vector)
        return weights


def start_samplers(image_hbm: nl.NkiTensor, program: SampleProgram, job: SampleJob) -> list:
    """One for each level, but None for those that are gathered."""
    samplers = []
    for level in range(len(program.levels)):
        sampler = None
        if job.sources[level] == None:
            selector = make_selector(program.levels[level], image_hbm.dtype)
            sampler = DenseSampler(image_hbm, program, job, level, selector, None, None)
        samplers.append(sampler)
    return samplers
