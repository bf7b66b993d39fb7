"""What forward and backward do alike: load a tile's points, and find their rows and weights."""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.records import Level, SampleJob, SampleProgram
from nki_vision.families.sample.kernels.samples import Samples, Windows, axis_view
from nki_vision.families.sample.kernels.tiles import BoxTile, IndexLayout, Span, tiles_of
from nki_vision.families.sample.kernels.transfers import Stored
from nki_vision.families.sample.kernels.windows import make_usable, place, weigh
from nki_vision.kernels.arithmetic import (
    exact_counting,
    exact_product,
    exact_sum,
    fill_where,
    filled,
    pairwise,
    reduced,
    repeated,
    scalar,
)
from nki_vision.kernels.views import merged


@dataclass(frozen=True)
class Points(nl.NKIObject):
    """The coordinates and the attention, or their gradients. One that is not in use is None."""

    coordinates_hbm: nl.NkiTensor
    attention_hbm: nl.NkiTensor

    def read(self, tiles: list, at: int, program: SampleProgram) -> Samples:
        tile, level = tiles[at], program.levels[0]
        samples, rank = level.item_samples, len(level.axes)
        coordinates = Stored(self.coordinates_hbm, program.coordinates, program)
        coordinates_sb = coordinates.load_values(tile, Span(0, samples * rank), nl.float32)
        if self.attention_hbm == None:
            attention_sb = filled(tile.partitions, tile.items * samples, 1.0, nl.float32)
        else:
            attention = Stored(self.attention_hbm, program.attention, program)
            attention_sb = attention.load_values(tile, Span(0, samples), nl.float32)
        unusable_sb = make_usable(coordinates_sb, program)
        if program.spoils_taps:  # An infinite coordinate makes the attention NaN.
            zeros_sb = reduced(nl.add, scalar(coordinates_sb, nl.multiply, 0.0), rank, nl.float32)
            attention_sb = pairwise(attention_sb, nl.add, zeros_sb)
        images_sb = _image_numbers(tile) if tile.stack.images > 1 else None
        return Samples(tile, 0, attention_sb, unusable_sb, images_sb, coordinates_sb, None, [])


@dataclass(frozen=True)
class Preparer(nl.NKIObject):
    """The `samples` of the sweeps of a job's tiles so far. `points` are `Points` or `Boxes`."""

    points: nl.NKIObject
    program: SampleProgram
    job: SampleJob
    tiles: list
    sweeps: int
    samples: list

    def sweep(self, at: int) -> Samples:
        """The next one is prepared too, as indirect DMA must not pause for its rows. On chip, that
        would only keep Vector from the indices that GpSimd waits for."""
        ahead = 0 if self.job.on_chip and not self.job.of_image else 1
        while len(self.samples) < min(at + ahead + 1, self.sweeps):
            self.prepare_next()
        return self.samples[at]

    def prepare_next(self) -> None:
        job, samples = self.job, self.points.read(self.tiles, len(self.samples), self.program)
        # Matmuls make their own weights, but not those of the points' gradients.
        weighed = max(len(job.sources), len(job.accumulators))
        for level in self.program.levels:
            is_weighed = level.number < weighed or (job.reads_image and job.of_points)
            samples.windows.append(self._windows(samples, level) if is_weighed else None)
        self.samples.append(samples)

    def _windows(self, samples: Samples, level: Level) -> Windows:
        """Rows come before weights, so that gathers start early."""
        program, job = self.program, self.job
        with_slopes = job.reads_image and program.needs.coordinates
        placed = self._place(samples, level, with_slopes)
        pixel_sb = placed[-1].start
        for along in placed[:-1]:
            pixel_sb = exact_sum(pixel_sb, exact_product(along.start, along.axis.stride))
        windows = Windows(pixel_sb, None, [], None, [], [], [], [])
        if level.number < len(job.sources):
            layout = job.sources[level.number].layout
            windows.source_rows = self._rows(samples, pixel_sb, layout, job.on_chip)
        if level.number < len(job.accumulators):
            table = job.accumulators[level.number].table
            windows.accumulator_rows = self._rows(samples, pixel_sb, table.layout, False)
        for along in placed:
            weigh(windows, along, program, with_slopes)
        windows.scaled = windows.weights
        return windows

    def _place(self, samples: Samples, level: Level, with_slopes: bool) -> list:
        if self.program.rois != None:
            return samples.placed
        placed = []
        for axis in level.axes:
            coordinates = axis_view(samples.coordinates, level, axis)
            placed.append(place(coordinates, axis, self.program.filter, with_slopes))
        if self.program.spoils_taps:  # Half-way between two pixels, no tap has a weight of 0.
            spoilt_sb = pairwise(samples.attention, nl.not_equal, samples.attention, nl.uint8)
            for along in placed:
                fill_where(along.fraction, 0.5, spoilt_sb)
        return placed

    def _rows(
        self, samples: Samples, pixel_sb: nl.NkiTensor, layout: IndexLayout, on_chip: bool
    ) -> nl.NkiTensor:
        """Where windows start, in exact integers, as float32 cannot count every tensor's rows."""
        tile, strides, row, columns = samples.tile, layout.strides, layout.row(), pixel_sb.shape[1]
        images, heads = [strides.batch // row, tile.stack.depth], [strides.head // row, tile.heads]
        pairs = merged([images, [0, tile.run], heads, [0, columns // tile.items]])
        first, step = layout.offset(tile.start.batch, 0, tile.start.head), tile.image_stride(layout)
        if self.program.rois != None:  # Each box names its own image.
            pairs, first, step = [[0, columns]], layout.offset(0, 0, 0), strides.batch
        starts_sb = exact_counting(tile.partitions, pairs, 0 if on_chip else first // row)
        rows_sb = exact_sum(starts_sb, exact_product(pixel_sb, strides.position // row))
        if on_chip or samples.images == None:
            return rows_sb
        first_sb = exact_product(samples.images, step // row)
        return exact_sum(rows_sb, repeated(first_sb, columns // first_sb.shape[1]))


def start_preparing(points: nl.NKIObject, program: SampleProgram, job: SampleJob) -> Preparer:
    """The first tile is prepared at once, so that this overlaps with the building of tables."""
    tiles = tiles_of(job.tiling)
    preparer = Preparer(points, program, job, tiles, len(tiles) * program.sweeps, [])
    preparer.prepare_next()
    return preparer


def _image_numbers(tile: BoxTile) -> nl.NkiTensor:
    """Which of the tile's images each partition holds."""
    partition_sb = nl.ndarray((tile.partitions, 1), nl.float32)
    nisa.iota(partition_sb, [[0, 1]], channel_multiplier=1)
    inner = max(tile.stack.images, tile.cut.chunks)
    # (p + 0.5) / inner - 0.5 rounds to the floor of p / inner, and is never near a tie.
    outer_sb = scalar(partition_sb, nl.multiply, 1 / inner, nl.add, 0.5 / inner - 0.5, nl.int32)
    if inner == tile.cut.chunks:
        return outer_sb
    return pairwise(partition_sb, nl.subtract, exact_product(outer_sb, inner), nl.int32)
