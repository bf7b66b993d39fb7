"""roi_align's samples. An item of the batch is a box, and a position is one of its bins.

Whether a sample counts jumps at -1 and at an axis's length, where whole-numbered boxes put many.
So positions are rounded in torchvision's order, its divisions included.
"""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.records import (
    Index,
    IndexLayout,
    LevelAxis,
    RoiAxis,
    Rois,
    SampleProgram,
)
from nki_vision.families.sample.kernels.tiles import BoxTile, Span
from nki_vision.families.sample.kernels.transfers import Stored, load, load_values
from nki_vision.families.sample.kernels.windows import PlacedWindows
from nki_vision.kernels.arithmetic import (
    cast,
    clamped,
    counting,
    filled,
    floor,
    pairwise,
    quotient,
    reciprocal,
    repeated,
    scalar,
    where,
    within,
)
from nki_vision.kernels.views import view

# float32 tells a bin's samples apart up to this many. A longer bin gets none.
_RATIO_MAX = 8388608.0
_JUST_ABOVE_MINUS_ONE = -0.99999994


@dataclass(frozen=True)
class RoiTensors(nl.NKIObject):
    """`levels` is None if there is only one. `bins` is a table of each bin's row and column."""

    boxes: nl.NkiTensor
    levels: nl.NkiTensor
    bins: nl.NkiTensor


@dataclass(frozen=True)
class RoiSamples(nl.NKIObject):
    """For each sample: its int32 item, its share of the bin's mean, a predicate that is set if its
    box cannot be served, and its window along each axis."""

    items: nl.NkiTensor
    shares: nl.NkiTensor
    unusable: nl.NkiTensor
    placed: list


@dataclass(frozen=True)
class _Bins(nl.NKIObject):
    """Along one axis, for each box: where the first bin starts, a bin's length and its samples."""

    low: nl.NkiTensor
    step: nl.NkiTensor
    ratio: nl.NkiTensor
    reciprocal: nl.NkiTensor


def load_boxes(tile: BoxTile, tensors: RoiTensors, program: SampleProgram) -> RoiTensors:
    if tensors.levels == None:
        levels_sb = filled(tile.partitions, tile.depth, 0.0, nl.float32)
    else:
        levels_sb = _load_by_box(tile, tensors.levels)
    bins_sb = load_values(tile, Stored(tensors.bins, program.coordinates), Span(0, 2), nl.float32)
    return RoiTensors(_load_by_box(tile, tensors.boxes), levels_sb, bins_sb)


def place_in_boxes(
    tile: BoxTile, sweep: int, loaded: RoiTensors, program: SampleProgram
) -> RoiSamples:
    rois, per_box = program.rois, tile.run * program.points
    boxes_sb, levels_sb, bins_sb = loaded.boxes, loaded.levels, loaded.bins
    items = view(boxes_sb, [[5, tile.depth]])
    usable_sb = pairwise(
        within(items, _JUST_ABOVE_MINUS_ONE, rois.last_item),
        nl.multiply,
        within(levels_sb, 0.0, len(rois.scales) - 1.0),
    )
    items_sb = cast(floor(scalar(where(usable_sb, items), nl.maximum, 0.0)), nl.int32)
    scales_sb, level = _of_level(levels_sb, rois.scales), program.levels[0]
    placed, reciprocals = [], []
    for at in range(2):
        axis = rois.axes[at]
        low = pairwise(view(boxes_sb, [[5, tile.depth]], 2 - at), nl.multiply, scales_sb)
        high = pairwise(view(boxes_sb, [[5, tile.depth]], 4 - at), nl.multiply, scales_sb)
        bins = _bins(low, high, axis, rois)
        if not axis.serves_all:
            served_sb = scalar(bins.ratio, nl.less_equal, float(axis.points * axis.sweeps))
            usable_sb = pairwise(usable_sb, nl.multiply, served_sb)
        steps_sb = pairwise(
            view(bins_sb, [[2, tile.items]], at), nl.multiply, repeated(bins.step, tile.run)
        )
        starts_sb = pairwise(repeated(bins.low, tile.run), nl.add, steps_sb)
        numbers_sb = _numbers(starts_sb, bins, at, sweep, rois)
        placed.append(_place(starts_sb, numbers_sb, bins, levels_sb, axis, level.axes[at]))
        reciprocals.append(bins.reciprocal)
    shares_sb = pairwise(reciprocals[0], nl.multiply, reciprocals[1])
    return RoiSamples(
        cast(repeated(items_sb, per_box), nl.int32),
        cast(repeated(shares_sb, per_box), nl.float32),
        scalar(repeated(usable_sb, per_box), nl.equal, 0.0, dtype=nl.uint8),
        placed,
    )


def _load_by_box(tile: BoxTile, tensor_hbm: nl.NkiTensor) -> nl.NkiTensor:
    row = tensor_hbm.shape[1]
    in_every_chunk = Stored(tensor_hbm, IndexLayout(Index(row, 0, 0, 1), Index(0, 0, 0, 0)))
    return load(tile, in_every_chunk, [[1, tile.depth * row]], 0, nl.float32)


def _of_level(levels_sb: nl.NkiTensor, values: tuple) -> nl.NkiTensor:
    """Each box's entry of `values`, or 0 if it has none."""
    total_sb = scalar(levels_sb, nl.equal, 0.0, nl.multiply, float(values[0]))
    for level in range(1, len(values)):
        entry_sb = scalar(levels_sb, nl.equal, float(level), nl.multiply, float(values[level]))
        total_sb = pairwise(total_sb, nl.add, entry_sb)
    return total_sb


def _bins(low_sb: nl.NkiTensor, high_sb: nl.NkiTensor, axis: RoiAxis, rois: Rois) -> _Bins:
    partitions, boxes = low_sb.shape
    if rois.aligned:
        low_sb, high_sb = scalar(low_sb, nl.subtract, 0.5), scalar(high_sb, nl.subtract, 0.5)
    length_sb = pairwise(high_sb, nl.subtract, low_sb)
    if not rois.aligned:
        short_sb = scalar(length_sb, nl.less, 1.0, dtype=nl.uint8)
        nisa.tensor_copy_predicated(length_sb, filled(partitions, boxes, 1.0, nl.float32), short_sb)
    count_sb = filled(partitions, boxes, float(axis.bins), nl.float32)
    step_sb = quotient(length_sb, count_sb, filled(partitions, boxes, 1 / axis.bins, nl.float32))
    if rois.ratio > 0:
        ratio_sb = filled(partitions, boxes, float(rois.ratio), nl.float32)
        return _Bins(
            low_sb, step_sb, ratio_sb, filled(partitions, boxes, 1 / rois.ratio, nl.float32)
        )
    negated_sb = scalar(where(within(step_sb, 0.0, _RATIO_MAX), step_sb), nl.multiply, -1.0)
    ratio_sb = scalar(floor(negated_sb), nl.multiply, -1.0)
    return _Bins(low_sb, step_sb, ratio_sb, reciprocal(scalar(ratio_sb, nl.maximum, 1.0)))


def _numbers(starts_sb: nl.NkiTensor, bins: _Bins, at: int, sweep: int, rois: Rois) -> nl.NkiTensor:
    """Which of its bin's samples along axis `at` each of this sweep's is."""
    partitions, items = starts_sb.shape
    axis, along_y, along_x = rois.axes[at], rois.axes[0], rois.axes[1]
    first = divmod(sweep, along_x.sweeps)[at] * axis.points
    pairs = [[0, items], [1 - at, along_y.points], [at, along_x.points]]
    numbers_sb = counting(partitions, pairs, first, nl.float32)
    if rois.ratio > 0 or not axis.serves_all:
        return numbers_sb
    # A bin may have more samples than the sweeps take, so they start just before the image.
    density_sb = reciprocal(pairwise(bins.step, nl.multiply, bins.reciprocal))
    before_sb = pairwise(
        scalar(starts_sb, nl.multiply, -1.0, nl.subtract, 2.5),
        nl.multiply,
        repeated(density_sb, items // density_sb.shape[1]),
    )
    skipped_sb = cast(where(within(before_sb, 0.0, _RATIO_MAX), before_sb), nl.int32)
    return pairwise(numbers_sb, nl.add, repeated(skipped_sb, along_y.points * along_x.points))


def _place(
    starts_sb: nl.NkiTensor,
    numbers_sb: nl.NkiTensor,
    bins: _Bins,
    levels_sb: nl.NkiTensor,
    axis: RoiAxis,
    in_image: LevelAxis,
) -> PlacedWindows:
    """A sample from -1 to its level's length is clamped into the level. Any other has no taps."""
    partitions, samples = numbers_sb.shape
    per_box = samples // levels_sb.shape[1]
    ratios, sizes = (
        repeated(bins.ratio, per_box),
        repeated(_of_level(levels_sb, axis.sizes), per_box),
    )
    scaled_sb = pairwise(scalar(numbers_sb, nl.add, 0.5), nl.multiply, repeated(bins.step, per_box))
    in_bin_sb = quotient(scaled_sb, ratios, repeated(bins.reciprocal, per_box))
    u_sb = pairwise(repeated(starts_sb, samples // starts_sb.shape[1]), nl.add, in_bin_sb)
    counts_sb = pairwise(u_sb, nl.less_equal, sizes)
    nisa.scalar_tensor_tensor(counts_sb, u_sb, nl.greater_equal, -1.0, nl.multiply, counts_sb)
    counts_sb = pairwise(counts_sb, nl.multiply, pairwise(numbers_sb, nl.less, ratios))
    last_sb = scalar(sizes, nl.subtract, 1.0)
    u_sb = scalar(pairwise(where(counts_sb, u_sb), nl.minimum, last_sb), nl.maximum, 0.0)
    floor_sb = floor(u_sb)
    first_sb = pairwise(floor_sb, nl.add, repeated(_of_level(levels_sb, axis.corners), per_box))
    has_second_sb = pairwise(counts_sb, nl.multiply, pairwise(floor_sb, nl.less, last_sb))
    taps_sb, are_taps = (
        nl.ndarray((partitions, 2 * samples), nl.float32),
        [counts_sb, has_second_sb],
    )
    for tap in range(2):
        pixels = view(taps_sb, [[2, samples]], tap)
        nisa.scalar_tensor_tensor(pixels, first_sb, nl.add, tap + 1.0, nl.multiply, are_taps[tap])
    taps_sb = scalar(taps_sb, nl.subtract, 1.0)  # So a missing tap is at -1, in no window.
    start_sb = clamped(cast(first_sb, nl.int32), 0, in_image.size - in_image.window)
    return PlacedWindows(in_image, start_sb, taps_sb, pairwise(u_sb, nl.subtract, floor_sb), None)
