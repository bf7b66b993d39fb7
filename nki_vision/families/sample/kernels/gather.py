"""Fetching the windows of a group of columns, by indirect DMA or from images on chip."""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.records import SampleJob, SampleProgram
from nki_vision.families.sample.kernels.samples import ColumnGroup
from nki_vision.families.sample.kernels.sums import Gathered
from nki_vision.families.sample.kernels.tables import build_table
from nki_vision.families.sample.kernels.tiles import spans
from nki_vision.families.sample.kernels.transfers import Stored, in_every_chunk
from nki_vision.kernels.views import merged, size_of

_ON_CHIP_GATHER_MAX = 512  # results of one nc_n_gather; past it a real chip is silently wrong
_INDIRECT_ROW_DIMS_MAX = 3


@dataclass
class Gatherer(nl.NKIObject):
    """For each source, the tensor that a job gathers from, and the `buffers` that it gathers into.

    Those last as long as the job, so that a gather never waits for room behind the arithmetic that
    prepares the next tile. `images_sb` has the images on chip, and `images_of` says which.
    """

    program: SampleProgram
    job: SampleJob
    bases: list
    buffers: list
    turn: int
    images_sb: nl.NkiTensor
    images_of: tuple

    def gather(self, group: ColumnGroup) -> Gathered:
        source = self.job.sources[group.level.number]
        pairs = merged(source.layout.with_channels(list(source.window), group.channels.size))
        offset = source.layout.channel_offset(group.channels.start)
        self.turn = (self.turn + 1) % len(self.buffers)
        buffer_sb = self.buffers[self.turn]
        if self.job.on_chip:
            self._load_images(group)
            index_sb = group.indices(pairs, offset)
            for part in spans(0, index_sb.shape[1], _ON_CHIP_GATHER_MAX):
                results = part.of(buffer_sb[0 : group.tile.partitions, :])
                nisa.nc_n_gather(results, self.images_sb, part.of(index_sb))
        else:
            self._gather_by_dma(buffer_sb, group, pairs, offset)
        planar = source.layout.is_planar()
        return Gathered(buffer_sb, planar, self.job.by_pixel, group.level.window, group)

    def _gather_by_dma(
        self, buffer_sb: nl.NkiTensor, group: ColumnGroup, pairs: list, offset: int
    ) -> None:
        """A row of too many dimensions comes in pieces, one for each value of the outermost."""
        base_hbm, partitions = self.bases[group.level.number], group.tile.partitions
        step, pieces = 0, 1
        if len(pairs) > _INDIRECT_ROW_DIMS_MAX:
            step, pieces = pairs[0]
            pairs = pairs[1:]
        size, pattern = size_of(pairs), [[base_hbm.shape[1], partitions]] + pairs
        for at in range(group.columns.size * pieces):
            column, piece = divmod(at, pieces)
            index = group.windows.source_rows[:, nl.ds(group.columns.start + column, 1)]
            first = offset + piece * step
            windows = base_hbm.ap(pattern, offset=first, vector_offset=index, indirect_dim=0)
            nisa.dma_copy(buffer_sb[0:partitions, nl.ds(at * size, size)], windows)

    def _load_images(self, group: ColumnGroup) -> None:
        """Give each partition a copy of its images, unless the tile before had the same."""
        tile, layout = group.tile, group.level.layout
        images_of = (tile.start.batch, tile.stack.images, tile.cut.chunks)
        if images_of != self.images_of:
            images = in_every_chunk(self.bases[0], layout.strides.batch, self.program)
            pairs = group.level.image_pairs(tile.stack.depth, tile.tiling.size.channel)
            offset = layout.channel_offset(tile.start.channel)
            self.images_sb = images.load(tile, pairs, offset, images.hbm.dtype)
            self.images_of = images_of


def start_gathering(image_hbm: nl.NkiTensor, program: SampleProgram, job: SampleJob) -> Gatherer:
    """Build the job's tables."""
    bases, buffers, pixels = [], [], 0
    for level in program.levels[: len(job.sources)]:
        image = Stored(image_hbm, level.layout, program)
        table = job.sources[level.number].table
        bases.append(image_hbm if table == None else build_table(image, table))
        pixels = max(pixels, level.points * level.window)
    size = job.group * pixels * job.tiling.channels
    for _ in range(job.buffers):  # An even size lets 16-bit values be seen as words.
        buffers.append(nl.ndarray((nl.tile_size.pmax, size + size % 2), image_hbm.dtype))
    return Gatherer(program, job, bases, buffers, 0, None, ())
