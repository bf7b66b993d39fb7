"""What forward and backward do alike: prepare a tile's samples, and fetch their windows."""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.kernels.sample.arithmetic import cast, filled, pairwise
from nki_vision.kernels.sample.gather import Group, gather
from nki_vision.kernels.sample.records import Index, Job, Layout, Program
from nki_vision.kernels.sample.rows import (
    first_pixels,
    image_numbers,
    rows_in_hbm,
    rows_in_partition,
)
from nki_vision.kernels.sample.tables import build_table
from nki_vision.kernels.sample.tiles import (
    Span,
    Tile,
    channel_offset,
    is_planar,
    spans,
)
from nki_vision.kernels.sample.transfers import Stored, load, load_values
from nki_vision.kernels.sample.windows import level_view, make_usable, place_windows, weigh_windows


@dataclass(frozen=True)
class Operands(nl.NKIObject):
    """A forward call's tensors, or their gradients. One that is not in use is None."""

    image: nl.NkiTensor
    coordinates: nl.NkiTensor
    attention: nl.NkiTensor


@dataclass(frozen=True)
class Samples(nl.NKIObject):
    """A tile's samples. `attention` and the predicate `unusable` are `[item, level, point]`.

    The lists have an entry for each level: the windows, the rows that they are gathered from, and
    the rows that their gradients are added to.
    """

    tile: Tile
    attention: nl.NkiTensor
    unusable: nl.NkiTensor
    windows: list
    source_rows: list
    accumulator_rows: list


class Fetcher(nl.NKIObject):
    """Holds the tensors that a job gathers from, and the tiles that it gathers into.

    Those tiles last as long as the job, so that a gather never waits for room behind the arithmetic
    that prepares the next tile.
    """

    def __init__(self, program: Program, job: Job) -> None:
        self.job = job
        self.program = program
        self.bases: list = []
        self.buffers: list = []
        self.planes_sb: nl.NkiTensor = None
        self.planes_of: tuple = ()

    def build(self, image_hbm: nl.NkiTensor) -> None:
        job, program, window = self.job, self.program, 0
        for level in range(len(job.sources)):
            image, table = Stored(image_hbm, program.levels[level].layout), job.sources[level].table
            self.bases.append(
                image_hbm if table == None else build_table(image, table, program.static)
            )
            window = max(window, program.levels[level].window)
        size = job.group * program.points * window * job.tiling.channels
        for _ in range(job.buffers):
            self.buffers.append(nl.ndarray((nl.tile_size.pmax, size + size % 2), image_hbm.dtype))

    def is_planar(self, level: int) -> bool:
        return is_planar(self.job.sources[level].layout)

    def fetch(self, samples: Samples, level: int, group: Group) -> nl.NkiTensor:
        source = self.job.sources[level]
        base = self._planes(samples.tile) if source.on_chip else self.bases[level]
        self.buffers.append(self.buffers.pop(0))
        gather(self.buffers[0], base, samples.source_rows[level], source, group)
        return self.buffers[0]

    def _planes(self, tile: Tile) -> nl.NkiTensor:
        """Each partition's copy of its image, which successive tiles share where they can."""
        planes_of = (tile.start.batch, tile.images, tile.chunks)
        if planes_of != self.planes_of:
            level, box = self.program.levels[0], self.job.tiling.box
            strides, pixels = level.layout.strides, level.axes[0].size * level.axes[0].stride
            in_every_chunk = Layout(Index(strides.batch, 0, 0, 0), level.layout.origin)
            pairs = [[strides.position, pixels], [strides.channel, box.size.channel]]
            pairs = [[strides.batch, tile.depth]] + (
                [pairs[1], pairs[0]] if is_planar(level.layout) else pairs
            )
            offset = channel_offset(level.layout, box.start.channel)
            image = Stored(self.bases[0], in_every_chunk)
            self.planes_sb = load(tile, image, pairs, offset, image.hbm.dtype)
            self.planes_of = planes_of
        return self.planes_sb


def prepare(tile: Tile, operands: Operands, program: Program, job: Job) -> Samples:
    """The rows come before the weights, so that the first gathers start early."""
    levels = program.levels
    each = len(levels) * program.points
    coordinates = Stored(operands.coordinates, program.coordinates)
    coordinates_sb = load_values(tile, coordinates, Span(0, each * len(levels[0].axes)), nl.float32)
    if operands.attention == None:
        attention_sb = filled(tile.partitions, tile.items * each, 1.0, nl.float32)
    else:
        attention = Stored(operands.attention, program.attention)
        attention_sb = load_values(tile, attention, Span(0, each), nl.float32)
    samples = Samples(tile, attention_sb, make_usable(coordinates_sb, program), [], [], [])
    if len(job.sources) + len(job.accumulators) == 0:
        return samples
    images_sb = image_numbers(tile) if tile.images > 1 else None
    with_slopes = job.of_points and program.needs.coordinates and len(job.sources) > 0
    for level in range(len(levels)):
        placed = place_windows(coordinates_sb, program, level, with_slopes)
        pixel_sb = first_pixels(placed)
        if len(job.sources) > 0:
            source = job.sources[level]
            if source.on_chip:
                rows_sb = rows_in_partition(tile, pixel_sb, source.layout, 1, 0)
            else:
                shape = program.image_shape if source.table == None else source.table.shape
                rows_sb = rows_in_hbm(tile, images_sb, pixel_sb, source.layout, shape[1])
            samples.source_rows.append(rows_sb)
        if len(job.accumulators) > 0:
            table = job.accumulators[level].table
            rows_sb = rows_in_hbm(tile, images_sb, pixel_sb, table.layout, table.shape[1])
            samples.accumulator_rows.append(rows_sb)
        samples.windows.append(weigh_windows(placed, program, with_slopes))
    return samples


def groups_of(tile: Tile, run: Span, channels: Span, level: int, fetcher: Fetcher) -> list:
    """The groups that cover `run` of each partition's queries."""
    program, groups = fetcher.program, []
    for items in spans(0, tile.depth * run.size * tile.heads, fetcher.job.group):
        first = run.start * tile.heads + items.start
        columns = Span(first * program.points, items.size * program.points)
        groups.append(Group(tile.partitions, items, columns, channels, program.levels[level]))
    return groups


def attended_weights(samples: Samples, program: Program, if_unusable: nl.NkiTensor) -> list:
    """Each level's weights, with the attention in those of the first axis."""
    attention_sb = cast(samples.attention, nl.float32)
    nisa.tensor_copy_predicated(attention_sb, if_unusable, samples.unusable)
    by_level = []
    for level in range(len(program.levels)):
        weights = samples.windows[level].weights
        attention = level_view(
            attention_sb, program, level, 1, 0, program.levels[level].axes[0].window
        )
        by_level.append([pairwise(weights[0], nl.multiply, attention)] + weights[1:])
    return by_level
