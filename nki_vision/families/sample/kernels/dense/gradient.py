"""The gradient of a small level: the weights of all its pixels times each sample's gradient."""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.arithmetic import cast, filled
from nki_vision.families.sample.kernels.dense.arena import Arena
from nki_vision.families.sample.kernels.dense.planes import (
    in_each_plane,
    joined_planes,
    level_views,
    plane_count,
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
from nki_vision.families.sample.kernels.samples import ColumnGroup, Samples, attention_of
from nki_vision.families.sample.kernels.tiles import BoxTile, channel_blocks, spans, view
from nki_vision.kernels.guard import HUGE
from nki_vision.kernels.transfers import descriptors


@dataclass
class DenseGradient(nl.NKIObject):
    """One level, for tiles of one head. `sums_sb` is `[chunk, plane, channel]`, in float32."""

    gradient_hbm: nl.NkiTensor
    program: SampleProgram
    job: SampleJob
    level: int
    selector: Selector
    arena: Arena
    spread_sb: nl.NkiTensor
    sums_sb: nl.NkiTensor

    def start_tile(self, samples: Samples) -> None:
        tile, tiling, pmax = samples.tile, self.job.tiling, nl.tile_size.pmax
        if tile.start.position == tiling.box.start.position:
            size = plane_count(self.program) * tiling.channels
            chunks = self.selector.matrix_sb.shape[1] // pmax
            self.sums_sb = filled(pmax, chunks * size, 0.0, nl.float32)
        self.spread_sb = spread_taps(samples, self.program, self.level, self.selector)

    def add(self, samples: Samples, dy: nl.NkiTensor, group: ColumnGroup) -> None:
        """`dy` is the group's `[item, channel]`."""
        selector, planes, pmax = self.selector, plane_count(self.program), nl.tile_size.pmax
        partitions, columns, channels = group.partitions, group.columns.size, group.channels.size
        terms_sb = self._terms(samples, dy, group)
        features = []
        for bundle in bundles(group.columns):
            features_sb = features_of(selector, self.spread_sb, bundle)
            for at in range(bundle.size):
                features.append(features_sb[:, nl.ds(at * partitions, partitions)])
        dtype = selector.matrix_sb.dtype if terms_sb.dtype == nl.bfloat16 else nl.float32
        for block in spans(0, selector.matrix_sb.shape[1], nl.tile_size.psum_bank_fmax):
            pixels = selector.matrix_sb[:, nl.ds(block.start, block.size)]
            weights = weights_of(features, pixels, dtype, self.arena)
            for chunk in spans(0, block.size, pmax):
                sum_psum = nl.ndarray((pmax, planes * channels), nl.float32, buffer=nl.psum)
                for at in range(columns):
                    terms = in_each_plane(terms_sb, planes, at, channels)
                    column = weights[at][:, nl.ds(chunk.start, pmax)]
                    nisa.nc_matmul(sum_psum, column, terms, accumulate=at > 0)
                first = (block.start + chunk.start) // pmax * planes * channels
                sums = self.sums_sb[:, nl.ds(first, planes * channels)]
                nisa.tensor_tensor(sums, sums, sum_psum, nl.add)

    def _terms(self, samples: Samples, dy: nl.NkiTensor, group: ColumnGroup) -> nl.NkiTensor:
        """`[plane, column, channel]`: the attention times `dy`, which float16 might not hold."""
        planes, channels = plane_count(self.program), group.channels.size
        size = group.columns.size * channels
        dtype = nl.bfloat16 if self.gradient_hbm.dtype == nl.bfloat16 else nl.float32
        terms_sb = nl.ndarray((group.partitions, planes * size), dtype)
        attention = attention_of(samples.attention, self.program, self.level, group)
        pairs = [[channels, group.items.size], [0, self.program.points], [1, channels]]
        nisa.tensor_tensor(terms_sb[:, 0:size], attention, view(dy, pairs), nl.multiply)
        split_planes(terms_sb, planes)
        return terms_sb

    def end_tile(self, tile: BoxTile) -> None:
        """Store the sums after a head's last tile."""
        box, channels = self.job.tiling.box, channel_blocks(self.job.tiling)[0]
        if tile.start.position + tile.chunks * tile.run < box.start.position + box.size.position:
            return
        sums = joined_planes(self.sums_sb, plane_count(self.program), channels.size, HUGE)
        level, rounded_sb = self.program.levels[self.level], cast(sums, self.gradient_hbm.dtype)
        for ends in level_views(self.gradient_hbm, rounded_sb, level, tile, channels):
            nisa.dma_copy(ends[0], ends[1], dge_mode=descriptors(tile.static))


def start_gradients(
    gradient_hbm: nl.NkiTensor, program: SampleProgram, job: SampleJob, arena: Arena
) -> list:
    """An entry for each accumulator: None where there is one."""
    gradients = []
    for level in range(len(job.accumulators)):
        gradient = None
        if job.accumulators[level] == None:
            selector = make_selector(program.levels[level], gradient_hbm.dtype)
            gradient = DenseGradient(gradient_hbm, program, job, level, selector, arena, None, None)
        gradients.append(gradient)
    return gradients
