"""What forward and backward do alike: prepare a tile's samples, and cut them into groups."""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.records import Level, SampleJob, SampleProgram, Source
from nki_vision.families.sample.kernels.rois import RoiTensors, load_boxes, place_in_boxes
from nki_vision.families.sample.kernels.rows import (
    first_pixels,
    image_numbers,
    rows_in_hbm,
    rows_in_partition,
    rows_of_items,
)
from nki_vision.families.sample.kernels.tiles import BoxTile, Span
from nki_vision.families.sample.kernels.transfers import Stored, load_values
from nki_vision.families.sample.kernels.windows import (
    level_view,
    make_usable,
    place_windows,
    weigh_windows,
)
from nki_vision.kernels.arithmetic import cast, filled, pairwise
from nki_vision.kernels.views import view


@dataclass(frozen=True)
class SampleTensors(nl.NKIObject):
    """A forward call's tensors, or their gradients. One that is not in use is None."""

    image: nl.NkiTensor
    coordinates: nl.NkiTensor
    attention: nl.NkiTensor
    rois: RoiTensors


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
    """One sweep of a tile. `attention` and the predicate `unusable` are `[item, level, point]`.

    The lists have an entry for each level: the windows, the rows that they are gathered from, and
    the rows that their gradients are added to. A level that goes by matmuls has None for what it
    does not need, and its windows' first pixels for the rows of its dot products.
    """

    tile: BoxTile
    sweep: int
    coordinates: nl.NkiTensor
    attention: nl.NkiTensor
    unusable: nl.NkiTensor
    windows: list
    source_rows: list
    accumulator_rows: list
    next_boxes: RoiTensors


def prepare(
    tiles: list, prepared: list, operands: SampleTensors, program: SampleProgram, job: SampleJob
) -> Samples:
    """The sweep after those `prepared`. Rows come before weights, so that gathers start early."""
    if program.rois != None:
        return _prepare_boxes(tiles, prepared, operands.rois, program, job)
    tile = tiles[len(prepared)]
    levels = program.levels
    per_item = len(levels) * program.points
    coordinates = Stored(operands.coordinates, program.coordinates)
    coordinates_sb = load_values(
        tile, coordinates, Span(0, per_item * len(levels[0].axes)), nl.float32
    )
    if operands.attention == None:
        attention_sb = filled(tile.partitions, tile.items * per_item, 1.0, nl.float32)
    else:
        attention = Stored(operands.attention, program.attention)
        attention_sb = load_values(tile, attention, Span(0, per_item), nl.float32)
    unusable_sb = make_usable(coordinates_sb, program)
    samples = Samples(tile, 0, coordinates_sb, attention_sb, unusable_sb, [], [], [], None)
    if len(job.sources) + len(job.accumulators) == 0:
        return samples
    images_sb = image_numbers(tile) if tile.images > 1 else None
    with_slopes = job.of_points and program.needs.coordinates and len(job.sources) > 0
    for level in range(len(levels)):
        source = job.sources[level] if len(job.sources) > 0 else None
        accumulator = job.accumulators[level] if len(job.accumulators) > 0 else None
        source_sb, accumulator_sb, windows = None, None, None
        if source != None or accumulator != None or job.of_points:
            placed = place_windows(coordinates_sb, program, level, with_slopes)
            pixel_sb = first_pixels(placed)
            if source == None:
                source_sb = pixel_sb
            elif source.on_chip:
                source_sb = rows_in_partition(tile, pixel_sb, source.layout, 1, 0)
            else:
                row = _row_size(source, program)
                source_sb = rows_in_hbm(tile, images_sb, pixel_sb, source.layout, row)
            if accumulator != None:
                layout, row = accumulator.table.layout, accumulator.table.shape[1]
                accumulator_sb = rows_in_hbm(tile, images_sb, pixel_sb, layout, row)
            windows = weigh_windows(placed, program, with_slopes)
        samples.source_rows.append(source_sb)
        samples.accumulator_rows.append(accumulator_sb)
        samples.windows.append(windows)
    return samples


def _prepare_boxes(
    tiles: list, prepared: list, tensors: RoiTensors, program: SampleProgram, job: SampleJob
) -> Samples:
    """Boxes are loaded a turn early, or they would wait behind a whole tile's scatter-adds."""
    at, sweep = divmod(len(prepared), program.sweeps)
    loaded = (
        prepared[-1].next_boxes if len(prepared) > 0 else load_boxes(tiles[0], tensors, program)
    )
    following = loaded
    if sweep == program.sweeps - 1 and at + 1 < len(tiles):
        following = load_boxes(tiles[at + 1], tensors, program)
    boxes = place_in_boxes(tiles[at], sweep, loaded, program)
    samples = Samples(tiles[at], sweep, None, boxes.shares, boxes.unusable, [], [], [], following)
    pixel_sb = first_pixels(boxes.placed)
    for source in job.sources:
        row = _row_size(source, program)
        samples.source_rows.append(rows_of_items(boxes.items, pixel_sb, source.layout, row))
    for accumulator in job.accumulators:
        layout, row = accumulator.table.layout, accumulator.table.shape[1]
        samples.accumulator_rows.append(rows_of_items(boxes.items, pixel_sb, layout, row))
    samples.windows.append(weigh_windows(boxes.placed, program, False))
    return samples


def _row_size(source: Source, program: SampleProgram) -> int:
    return program.image_shape[1] if source.table == None else source.table.shape[1]


def next_samples(
    prepared: list,
    tiles: list,
    at: int,
    operands: SampleTensors,
    program: SampleProgram,
    job: SampleJob,
) -> Samples:
    """Number `at` of the sweeps of all tiles. `prepared` holds the first ones, and grows."""
    for _ in range(len(prepared), min(at + job.ahead + 1, len(tiles) * program.sweeps)):
        prepared.append(prepare(tiles, prepared, operands, program, job))
    return prepared[at]


def group_of(
    tile: BoxTile, run: Span, items: Span, channels: Span, level: int, program: SampleProgram
) -> ColumnGroup:
    """Some `items` of the part that has `run` of each partition's queries."""
    first = run.start * tile.heads + items.start
    columns = Span(first * program.points, items.size * program.points)
    return ColumnGroup(tile.partitions, items, columns, channels, program.levels[level])


def usable_attention(samples: Samples, if_unusable: nl.NkiTensor) -> nl.NkiTensor:
    attention_sb = cast(samples.attention, nl.float32)
    nisa.tensor_copy_predicated(attention_sb, if_unusable, samples.unusable)
    return attention_sb


def attention_of(
    attention_sb: nl.NkiTensor, program: SampleProgram, level: int, group: ColumnGroup
) -> nl.NkiTensor:
    """A view of a group's attention as `[column, channel]`."""
    points, levels = program.points, len(program.levels)
    pairs = [[levels * points, group.items.size], [1, points], [0, group.channels.size]]
    return view(attention_sb, pairs, levels * group.columns.start + level * points)


def scaled_weights(
    samples: Samples, program: SampleProgram, factors_sb: nl.NkiTensor, users: tuple
) -> list:
    """The weights of each level that has a user, with the factors in those of the first axis."""
    by_level = []
    for level in range(len(users)):
        scaled = None
        if users[level] != None:
            weights, window = samples.windows[level].weights, program.levels[level].axes[0].window
            factors = level_view(factors_sb, program, level, 1, 0, window)
            scaled = [pairwise(weights[0], nl.multiply, factors)] + weights[1:]
        by_level.append(scaled)
    return by_level
