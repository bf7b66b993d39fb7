"""How much of a job fits SBUF and PSUM at a time."""

from typing import NamedTuple

from nki_vision.families.sample.plan.dense import DenseLevels
from nki_vision.families.sample.plan.sources import Gathering
from nki_vision.hardware import MAX_FREE_STRIDE, PARTITIONS, PSUM_BANK_BYTES
from nki_vision.planning.patterns import balanced, ceil_div

# While one group is summed, a second is gathered and a third covers the next tile's preparation.
BUFFERS = 3
# Shares of the SBUF that images on chip leave: for a group's windows in float32, for a part of the
# result, and for all that is live. The rest lets the next tiles start early.
_GROUP_SHARE, _PART_SHARE, _LIVE_SHARE = 1 / 9, 1 / 5, 0.9
# The first two shrink until there is room for the samples of one query.
_SHARE_SCALES = (1, 1 / 2, 1 / 8)
# Larger groups save few instructions, and the last group of a job overlaps with nothing.
_GROUP_COLUMNS, _ON_CHIP_GROUP_COLUMNS = 24, 128
_GROUPS_MIN, _GROUP_COLUMNS_MIN = 16, 2
# Preparing a tile takes about 70 instructions a level, which this many columns make negligible.
_TILE_COLUMNS = 256
# Beside matmuls, Vector must never be busy for long, and SBUF must have room for work ahead.
_DENSE_GROUP_COLUMNS, _DENSE_TILE_COLUMNS = 12, 24
# A group's weights, misses and gradients each take at most two banks of PSUM.
_PSUM_ELEMENTS = 2 * PSUM_BANK_BYTES // 4
# For each column of a scatter-add: which of its rows are the same, and which of those are earlier.
_COMPARISON_BYTES = PARTITIONS * (4 + 2)


class Sizes(NamedTuple):
    """How many channels go at a time, and how many items make a group, a part and a tile."""

    channels: int
    group: int
    part: int
    tile: int


def sizes_of(dense: DenseLevels, gathering: Gathering, transposes: bool) -> Sizes | None:
    """None if not even one query fits."""
    attempts = (_sizes(dense, gathering, transposes, scale) for scale in _SHARE_SCALES)
    return next(filter(None, attempts), None)


def _sizes(
    dense: DenseLevels, gathering: Gathering, transposes: bool, scale: float
) -> Sizes | None:
    problem, work = dense.work.problem, dense.work
    points, window = problem.points, problem.window
    room = work.chip.sbuf_bytes - gathering.sbuf_bytes
    elements = int(scale * _GROUP_SHARE * room) // 4
    channels = min(elements // (points * window), _PSUM_ELEMENTS)
    channels = balanced(work.size.channel, max(1, channels))
    columns = _ON_CHIP_GROUP_COLUMNS if gathering.on_chip else _GROUP_COLUMNS
    columns = min(columns, elements // (window * channels), _PSUM_ELEMENTS // window)
    if dense:
        columns = min(columns, _DENSE_GROUP_COLUMNS)
    if not gathering.on_chip:
        columns = min(columns, max(_GROUP_COLUMNS_MIN, int(work.columns) // _GROUPS_MIN))
    if work.of_image:
        columns = min(columns, 4 * elements // _COMPARISON_BYTES)
    group = max(1, min(columns // points, _PSUM_ELEMENTS // channels))

    buffers = BUFFERS * problem.itemsize if gathering.sources else 0
    live = group * points * window * (channels * (buffers + 4) + 3 * 4)
    if work.sums_windows:
        live += group * points * window * channels * 4
    if work.of_image:
        live += (group * points + 1) * _COMPARISON_BYTES + 4 * window * channels
    if work.of_image and problem.guarded:  # flags for each sign, their patterns, and the gradient
        flags = window * (2 if problem.taps > 2 else 1) + 3
        live += group * points * 4 * (flags * channels + PARTITIONS)
    item_bytes = channels * problem.itemsize
    if work.is_forward and len(problem.levels) * problem.sweeps > 1:
        item_bytes = max(3, len(problem.levels)) * 4 * channels  # each level's sums, in float32
    if transposes:
        live += PSUM_BANK_BYTES
        item_bytes += PARTITIONS * problem.itemsize
    tile = max(1, _TILE_COLUMNS // points)
    if dense:
        live += dense.sbuf_bytes(group * points)
        tile = dense.heads * ceil_div(_DENSE_TILE_COLUMNS, dense.heads * points)
    part = min(tile, int(scale * _PART_SHARE * room) // item_bytes, MAX_FREE_STRIDE // channels)
    part = max(1, part)
    left = int(_LIVE_SHARE * room) - live - part * item_bytes
    if work.of_image and problem.rois:  # the next tile's first part
        left -= part * channels * problem.itemsize
    totals_bytes = 4 * work.size.channel if work.is_forward and problem.sweeps > 1 else 0
    tile = min(tile, left // (points * _column_bytes(dense) + totals_bytes))
    if transposes:  # Only a whole tile lies in long runs.
        tile = min(tile, part)
    if tile < 1 or points * window > _PSUM_ELEMENTS:
        return None
    return Sizes(channels, group, part, tile)


def _column_bytes(dense: DenseLevels) -> int:
    """The SBUF that a column of every level takes in two tiles, as one is prepared and one used.

    The terms count the kernel's float32 tiles at their fullest.
    """
    problem, work = dense.work.problem, dense.work
    rank, taps = problem.rank, problem.taps
    kept = 4 + (3 if work.of_points else 2) * rank * taps
    if problem.guarded and problem.filter.pads_taps:
        kept += 2 * rank * taps
    in_use = 1 + taps + (2 * problem.window + 2 * rank if work.of_points else 0)
    loaded = 3 * rank
    passing = max(2 * taps * taps + 8 * taps + 8 + rank * (taps + 3), 3 * problem.window)
    words = len(problem.levels) * (2 * kept + max(in_use, loaded)) + passing
    return 4 * words + dense.column_bytes()
