"""What forward and backward do alike: prepare a tile's samples, and cut them into groups."""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.arithmetic import cast, filled, pairwise
from nki_vision.families.sample.kernels.records import Level, SampleJob, SampleProgram
from nki_vision.families.sample.kernels.rows import (
    first_pixels,
    image_numbers,
    rows_in_hbm,
    rows_in_partition,
)
from nki_vision.families.sample.kernels.tiles import (
    BoxTile,
    Span,
    spans,
)
from nki_vision.families.sample.kernels.transfers import Stored, load_values
from nki_vision.families.sample.kernels.windows import (
    level_view,
    make_usable,
    place_windows,
    weigh_windows,
)


@dataclass(frozen=True)
class SampleTensors(nl.NKIObject):
    """A forward call's tensors, or their gradients. One that is not in use is None."""

    image: nl.NkiTensor
    coordinates: nl.NkiTensor
    attention: nl.NkiTensor


@dataclass(frozen=True)
class ColumnGroup(nl.NKIObject):
    """Some `items` of a part of a tile, their `columns` in the tile, and a block of `channels`."""

    partitions: int
    items: Span
    columns: Span
    channels: Span
    level: Level


@dataclass(frozen=True)
class Samples(nl.NKIObject):
    """A tile's samples. `attention` and the predicate `unusable` are `[item, level, point]`.

    The lists have an entry for each level: the windows, the rows that they are gathered from, and
    the rows that their gradients are added to.
    """

    tile: BoxTile
    attention: nl.NkiTensor
    unusable: nl.NkiTensor
    windows: list
    source_rows: list
    accumulator_rows: list


def prepare(
    tile: BoxTile, operands: SampleTensors, program: SampleProgram, job: SampleJob
) -> Samples:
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


def next_samples(
    prepared: list,
    tiles: list,
    at: int,
    operands: SampleTensors,
    program: SampleProgram,
    job: SampleJob,
) -> Samples:
    """Those of tile `at`. `prepared` holds those of the first tiles, and grows."""
    for ahead in range(len(prepared), min(at + job.ahead + 1, len(tiles))):
        prepared.append(prepare(tiles[ahead], operands, program, job))
    return prepared[at]


def groups_of(
    tile: BoxTile, run: Span, channels: Span, level: int, program: SampleProgram, job: SampleJob
) -> list:
    """The groups that cover `run` of each partition's queries."""
    groups = []
    for items in spans(0, tile.depth * run.size * tile.heads, job.group):
        first = run.start * tile.heads + items.start
        columns = Span(first * program.points, items.size * program.points)
        groups.append(ColumnGroup(tile.partitions, items, columns, channels, program.levels[level]))
    return groups


def attended_weights(samples: Samples, program: SampleProgram, if_unusable: nl.NkiTensor) -> list:
    """Each level's weights, with the attention in those of the first axis."""
    attention_sb = cast(samples.attention, nl.float32)
    nisa.tensor_copy_predicated(attention_sb, if_unusable, samples.unusable)
    by_level = []
    for level in range(len(program.levels)):
        weights, window = samples.windows[level].weights, program.levels[level].axes[0].window
        attention = level_view(attention_sb, program, level, 1, 0, window)
        by_level.append([pairwise(weights[0], nl.multiply, attention)] + weights[1:])
    return by_level
