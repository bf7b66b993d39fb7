"""roi_align's samples. An item of the batch is a box, and a position is one of its bins.

Whether a sample counts jumps at -1 and at an axis's length, where whole-numbered boxes put many.
So positions are rounded in torchvision's order, its divisions included.
"""

from dataclasses import dataclass

import nki.isa as nisa
import nki.language as nl

from nki_vision.families.sample.kernels.records import LevelAxis, RoiAxis, Rois, SampleProgram
from nki_vision.families.sample.kernels.samples import Samples
from nki_vision.families.sample.kernels.tiles import BoxTile, Span
from nki_vision.families.sample.kernels.transfers import Stored, in_every_chunk
from nki_vision.families.sample.kernels.windows import PlacedWindows
from nki_vision.kernels.arithmetic import (
    cast,
    clamped,
    counting,
    fill_where,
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


@dataclass
class Boxes(nl.NKIObject):
    """`levels_hbm` is None if there is only one. `bins_hbm` has each bin's row and column.

    A tile's are `loaded` a turn early, or they would wait behind a whole tile's scatter-adds.
    """

    boxes_hbm: nl.NkiTensor
    levels_hbm: nl.NkiTensor
    bins_hbm: nl.NkiTensor
    loaded: tuple

    def read(self, tiles: list, at: int, program: SampleProgram) -> Samples:
        """The attention is a sample's share of its bin's mean."""
        number, sweep = divmod(at, program.sweeps)
        tile, rois, level = tiles[number], program.rois, program.levels[0]
        if at == 0:
            self._load(tile, program)
        boxes_sb, levels_sb, bins_sb = self.loaded
        if sweep == program.sweeps - 1 and number + 1 < len(tiles):
            self._load(tiles[number + 1], program)
        by_box, per_box = [[5, tile.stack.depth]], tile.run * level.points
        items = view(boxes_sb, by_box)
        in_batch_sb = within(items, _JUST_ABOVE_MINUS_ONE, rois.last_item)
        has_level_sb = within(levels_sb, 0.0, len(rois.scales) - 1.0)
        usable_sb = pairwise(in_batch_sb, nl.multiply, has_level_sb)
        items_sb = cast(floor(scalar(where(usable_sb, items), nl.maximum, 0.0)), nl.int32)
        scales_sb, placed, reciprocals = _of_level(levels_sb, rois.scales), [], []
        for along in range(2):
            axis = rois.axes[along]
            low_sb = pairwise(view(boxes_sb, by_box, 2 - along), nl.multiply, scales_sb)
            high_sb = pairwise(view(boxes_sb, by_box, 4 - along), nl.multiply, scales_sb)
            bins = _bins(low_sb, high_sb, view(bins_sb, [[2, tile.items]], along), axis, rois)
            if not axis.serves_all:
                served_sb = scalar(bins.ratio, nl.less_equal, float(axis.points * axis.sweeps))
                usable_sb = pairwise(usable_sb, nl.multiply, served_sb)
            numbers_sb = bins.numbers(along, sweep, rois)
            placed.append(bins.place(numbers_sb, levels_sb, level.axes[along]))
            reciprocals.append(bins.reciprocal)
        share_sb = pairwise(reciprocals[0], nl.multiply, reciprocals[1])
        shares_sb = cast(repeated(share_sb, per_box), nl.float32)
        unusable_sb = scalar(repeated(usable_sb, per_box), nl.equal, 0.0, dtype=nl.uint8)
        return Samples(tile, sweep, shares_sb, unusable_sb, items_sb, None, placed, [])

    def _load(self, tile: BoxTile, program: SampleProgram) -> None:
        depth = tile.stack.depth
        if self.levels_hbm == None:
            levels_sb = filled(tile.partitions, depth, 0.0, nl.float32)
        else:
            levels = in_every_chunk(self.levels_hbm, 1, program)
            levels_sb = levels.load(tile, [[1, depth]], 0, nl.float32)
        bins = Stored(self.bins_hbm, program.coordinates, program)
        bins_sb = bins.load_values(tile, Span(0, 2), nl.float32)
        boxes = in_every_chunk(self.boxes_hbm, 5, program)
        self.loaded = (boxes.load(tile, [[1, 5 * depth]], 0, nl.float32), levels_sb, bins_sb)


@dataclass(frozen=True)
class _Bins(nl.NKIObject):
    """Along one axis: where each bin `starts`, and for each box a bin's length and its samples."""

    axis: RoiAxis
    starts: nl.NkiTensor
    step: nl.NkiTensor
    ratio: nl.NkiTensor
    reciprocal: nl.NkiTensor

    def numbers(self, along: int, sweep: int, rois: Rois) -> nl.NkiTensor:
        """Which of its bin's samples along this axis each of the sweep's is."""
        partitions, items = self.starts.shape
        along_y, along_x = rois.axes
        first = divmod(sweep, along_x.sweeps)[along] * self.axis.points
        pairs = [[0, items], [1 - along, along_y.points], [along, along_x.points]]
        numbers_sb = counting(partitions, pairs, first, nl.float32)
        if rois.ratio > 0 or not self.axis.serves_all:
            return numbers_sb
        # A bin may have more samples than the sweeps take, so they start just before the image.
        density_sb = reciprocal(pairwise(self.step, nl.multiply, self.reciprocal))
        distance_sb = scalar(self.starts, nl.multiply, -1.0, nl.subtract, 2.5)
        before_sb = pairwise(distance_sb, nl.multiply, _stretched(density_sb, items))
        skipped_sb = cast(where(within(before_sb, 0.0, _RATIO_MAX), before_sb), nl.int32)
        return pairwise(numbers_sb, nl.add, _stretched(skipped_sb, numbers_sb.shape[1]))

    def place(
        self, numbers_sb: nl.NkiTensor, levels_sb: nl.NkiTensor, in_image: LevelAxis
    ) -> PlacedWindows:
        """A sample from -1 to its level's length is clamped into the level. Others have no taps."""
        partitions, samples = numbers_sb.shape
        ratios, steps = _stretched(self.ratio, samples), _stretched(self.step, samples)
        sizes = _stretched(_of_level(levels_sb, self.axis.sizes), samples)
        scaled_sb = pairwise(scalar(numbers_sb, nl.add, 0.5), nl.multiply, steps)
        in_bin_sb = quotient(scaled_sb, ratios, _stretched(self.reciprocal, samples))
        u_sb = pairwise(_stretched(self.starts, samples), nl.add, in_bin_sb)
        counts_sb = pairwise(u_sb, nl.less_equal, sizes)
        nisa.scalar_tensor_tensor(counts_sb, u_sb, nl.greater_equal, -1.0, nl.multiply, counts_sb)
        counts_sb = pairwise(counts_sb, nl.multiply, pairwise(numbers_sb, nl.less, ratios))
        last_sb = scalar(sizes, nl.subtract, 1.0)
        u_sb = scalar(pairwise(where(counts_sb, u_sb), nl.minimum, last_sb), nl.maximum, 0.0)
        floor_sb = floor(u_sb)
        corners = _stretched(_of_level(levels_sb, self.axis.corners), samples)
        first_sb = pairwise(floor_sb, nl.add, corners)
        has_second_sb = pairwise(counts_sb, nl.multiply, pairwise(floor_sb, nl.less, last_sb))
        are_taps = [counts_sb, has_second_sb]
        taps_sb = nl.ndarray((partitions, 2 * samples), nl.float32)
        for tap in range(2):
            dst = view(taps_sb, [[2, samples]], tap)
            nisa.scalar_tensor_tensor(dst, first_sb, nl.add, tap + 1.0, nl.multiply, are_taps[tap])
        taps_sb = scalar(taps_sb, nl.subtract, 1.0)  # So a missing tap is at -1, in no window.
        start_sb = clamped(cast(first_sb, nl.int32), 0, in_image.size - in_image.window)
        fraction_sb = pairwise(u_sb, nl.subtract, floor_sb)
        return PlacedWindows(in_image, start_sb, taps_sb, fraction_sb, None)


def _bins(
    low_sb: nl.NkiTensor, high_sb: nl.NkiTensor, numbers: nl.NkiTensor, axis: RoiAxis, rois: Rois
) -> _Bins:
    """Those with these `numbers` along the axis, in boxes from `low_sb` to `high_sb`."""
    partitions, boxes = low_sb.shape
    if rois.aligned:
        low_sb, high_sb = scalar(low_sb, nl.subtract, 0.5), scalar(high_sb, nl.subtract, 0.5)
    length_sb = pairwise(high_sb, nl.subtract, low_sb)
    if not rois.aligned:
        fill_where(length_sb, 1.0, scalar(length_sb, nl.less, 1.0, dtype=nl.uint8))
    count_sb = filled(partitions, boxes, float(axis.bins), nl.float32)
    step_sb = quotient(length_sb, count_sb, filled(partitions, boxes, 1 / axis.bins, nl.float32))
    if rois.ratio > 0:
        ratio_sb = filled(partitions, boxes, float(rois.ratio), nl.float32)
        reciprocal_sb = filled(partitions, boxes, 1 / rois.ratio, nl.float32)
    else:
        negated_sb = scalar(where(within(step_sb, 0.0, _RATIO_MAX), step_sb), nl.multiply, -1.0)
        ratio_sb = scalar(floor(negated_sb), nl.multiply, -1.0)
        reciprocal_sb = reciprocal(scalar(ratio_sb, nl.maximum, 1.0))
    bins = numbers.size // partitions
    steps_sb = pairwise(numbers, nl.multiply, _stretched(step_sb, bins))
    starts_sb = pairwise(_stretched(low_sb, bins), nl.add, steps_sb)
    return _Bins(axis, starts_sb, step_sb, ratio_sb, reciprocal_sb)


def _stretched(tile_sb: nl.NkiTensor, size: int) -> nl.NkiTensor:
    return repeated(tile_sb, size // tile_sb.shape[1])


def _of_level(levels_sb: nl.NkiTensor, values: tuple) -> nl.NkiTensor:
    """Each box's entry of `values`, or 0 if it has none."""
    total_sb = scalar(levels_sb, nl.equal, 0.0, nl.multiply, float(values[0]))
    for level in range(1, len(values)):
        entry_sb = scalar(levels_sb, nl.equal, float(level), nl.multiply, float(values[level]))
        total_sb = pairwise(total_sb, nl.add, entry_sb)
    return total_sb
