"""Fetching the windows of a group of columns, by indirect DMA or from images on chip."""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.records import (
    Index,
    IndexLayout,
    Level,
    SampleJob,
    SampleProgram,
)
from nki_vision.families.sample.kernels.samples import ColumnGroup, Samples
from nki_vision.families.sample.kernels.tables import build_table
from nki_vision.families.sample.kernels.tiles import BoxTile, channel_offset, is_planar, spans
from nki_vision.families.sample.kernels.transfers import Stored, load
from nki_vision.kernels.arithmetic import counting, pairwise
from nki_vision.kernels.views import merged, size_of, view

_ON_CHIP_GATHER_MAX = 512  # results of one nc_n_gather; past it a real chip is silently wrong
_INDIRECT_ROW_DIMS_MAX = 3


@dataclass
class Gatherer(nl.NKIObject):
    """For each level, the tensor that a job gathers from, and the `buffers` that it gathers into.

    Those last as long as the job, so that a gather never waits for room behind the arithmetic that
    prepares the next tile. `images_sb` has the images on chip, and `images_of` says which.
    """

    job: SampleJob
    bases: list
    buffers: list
    turn: int
    images_sb: nl.NkiTensor
    images_of: tuple

    def is_planar(self, level: int) -> bool:
        return is_planar(self.job.sources[level].layout)

    def gather(self, samples: Samples, level: int, group: ColumnGroup) -> nl.NkiTensor:
        """A tile that starts with the group's windows."""
        source, rows_sb = self.job.sources[level], samples.source_rows[level]
        window, channels = (
            list(source.window),
            [[source.layout.strides.channel, group.channels.size]],
        )
        pairs = merged(channels + window if self.is_planar(level) else window + channels)
        offset = channel_offset(source.layout, group.channels.start)
        self.turn = (self.turn + 1) % len(self.buffers)
        buffer_sb = self.buffers[self.turn]
        if source.on_chip:
            self._load_images(samples.tile, group.level)
            _gather_on_chip(buffer_sb, self.images_sb, rows_sb, pairs, offset, group)
        else:
            _gather_by_dma(buffer_sb, self.bases[level], rows_sb, pairs, offset, group)
        return buffer_sb

    def _load_images(self, tile: BoxTile, level: Level) -> None:
        """Give each partition a copy of its images, unless the tile before had the same."""
        images_of = (tile.start.batch, tile.images, tile.chunks)
        if images_of == self.images_of:
            return
        strides, box = level.layout.strides, self.job.tiling.box
        pixels = [strides.position, level.axes[0].size * level.axes[0].stride]
        channels = [strides.channel, box.size.channel]
        pairs = [channels, pixels] if is_planar(level.layout) else [pixels, channels]
        pairs = [[strides.batch, tile.depth]] + pairs
        in_every_chunk = Stored(
            self.bases[0], IndexLayout(Index(strides.batch, 0, 0, 0), level.layout.origin)
        )
        offset = channel_offset(level.layout, box.start.channel)
        self.images_sb = load(tile, in_every_chunk, pairs, offset, self.bases[0].dtype)
        self.images_of = images_of


def start_gathering(image_hbm: nl.NkiTensor, program: SampleProgram, job: SampleJob) -> Gatherer:
    """Build the job's tables."""
    bases, buffers, window = [], [], 0
    for level in range(len(job.sources)):
        source, base_hbm = job.sources[level], image_hbm
        if source != None and source.table != None:
            image = Stored(image_hbm, program.levels[level].layout)
            base_hbm = build_table(image, source.table, program.static)
        bases.append(base_hbm)
        window = max(window, program.levels[level].window)
    size = job.group * program.points * window * job.tiling.channels
    for _ in range(job.buffers):  # An even size lets 16-bit values be seen as words.
        buffers.append(nl.ndarray((nl.tile_size.pmax, size + size % 2), image_hbm.dtype))
    return Gatherer(job, bases, buffers, 0, None, ())


def _gather_by_dma(
    buffer_sb: nl.NkiTensor,
    base_hbm: nl.NkiTensor,
    rows_sb: nl.NkiTensor,
    pairs: list,
    offset: int,
    group: ColumnGroup,
) -> None:
    """A row of too many dimensions comes in pieces, one for each value of the outermost."""
    step, pieces = 0, 1
    if len(pairs) > _INDIRECT_ROW_DIMS_MAX:
        step, pieces = pairs[0]
        pairs = pairs[1:]
    size, pattern = size_of(pairs), [[base_hbm.shape[1], group.partitions]] + pairs
    for at in range(group.columns.size * pieces):
        column, piece = divmod(at, pieces)
        index, first = rows_sb[:, nl.ds(group.columns.start + column, 1)], offset + piece * step
        windows = base_hbm.ap(pattern, offset=first, vector_offset=index, indirect_dim=0)
        nisa.dma_copy(buffer_sb[0 : group.partitions, nl.ds(at * size, size)], windows)


def _gather_on_chip(
    buffer_sb: nl.NkiTensor,
    images_sb: nl.NkiTensor,
    rows_sb: nl.NkiTensor,
    pairs: list,
    offset: int,
    group: ColumnGroup,
) -> None:
    size, columns = size_of(pairs), group.columns
    offsets_sb = counting(group.partitions, pairs, offset, nl.float32)
    starts = view(rows_sb, [[1, columns.size], [0, size]], columns.start)
    index_sb = pairwise(starts, nl.add, view(offsets_sb, [[0, columns.size], [1, size]]), nl.uint32)
    for part in spans(0, columns.size * size, _ON_CHIP_GATHER_MAX):
        results = nl.ds(part.start, part.size)
        nisa.nc_n_gather(buffer_sb[0 : group.partitions, results], images_sb, index_sb[:, results])
