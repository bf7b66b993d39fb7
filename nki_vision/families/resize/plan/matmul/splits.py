"""The ways to split the axes into rows, on partitions, and free columns; and the search of them."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import inf, prod
from operator import itemgetter
from typing import Any

from nki_vision.families.resize.plan.matmul.boxes import BoxGrid
from nki_vision.families.resize.plan.matmul.shapes import column_boxes, row_boxes
from nki_vision.families.resize.plan.matmul.tilings import ROOM_SHARES, AxisSplit, BoxPair
from nki_vision.families.resize.plan.problem import Dtype, PassProblem
from nki_vision.families.resize.plan.search import TilingSearch
from nki_vision.families.resize.plan.taps.cuts import TapAxis
from nki_vision.hardware import FLOAT16, MATMUL_MOVING_MAX, PARTITIONS, UINT8
from nki_vision.planning.patterns import ceil_div
from nki_vision.planning.search import descend

# Choices of a search, beside a job's share of its room: its fewest boxes, and rows in a partition.
_FEWEST_BOXES, _DEPTHS = (1, 2, 3, 4, 8), (1, 2, 3, 4, 8, 16)
_JOBS = 10  # a core's, to start from: with fewer, filling and draining the pipeline shows
_FEW_COLUMNS = 3  # boxes of columns that each box of rows is paired with
_MOST_ROWS_OF_A_BOX = 2048  # at the greatest depth; "matmul" takes only one bank's
_FEWEST_BYTES_TO_WIDEN = 1 << 19  # under that, DMA's saving is less than a further stage's wait
# The shapes of box in a split whose other choices are searched, and how much those seldom gain.
_FINALISTS, _FINALISTS_MARGIN = 3, 1.3
_FEWEST_PLANES_AS_ROWS = 8  # one DMA engine's partitions
_SHORT_RUN_BYTES, _LONG_RUN_BYTES = 384, 4096  # DMA runs at about 50% and 90% of its speed
_SHORTEST_COLUMNS = 4  # with fewer, "rows" wastes nearly all of each matmul
_MOST_STRIDED_OUTPUTS = 64  # distinct ones in the columns, each of which takes instructions
# A matrix is 128 high, so on an axis this long the taps can far outweigh the data.
_LONG_AXIS, _FEWEST_ELEMENTS_FOR_A_POSITION = 8192, 16
_MOST_FLOAT16_GAIN = 3.9  # with more, small values would lose their bits between the axes


def add_tilings(search: TilingSearch) -> None:
    problem = search.problem
    longest = max((max(taps.in_len, taps.out_len) for taps in problem.tables), default=0)
    is_thin = longest * _FEWEST_ELEMENTS_FOR_A_POSITION > problem.src_size + problem.dst_size
    if problem.keeps_bits or not problem.tables or (is_thin and longest > _LONG_AXIS):
        return
    widens = problem.src_dtype == UINT8 and problem.src_size >= _FEWEST_BYTES_TO_WIDEN
    loaded = [problem.operand_dtype, UINT8] if widens else [problem.operand_dtype]
    shapes = []
    for row_axes, column_axes, both_sides in _splits(problem):
        split = AxisSplit(search, row_axes, column_axes)
        rows = row_boxes(row_axes, MATMUL_MOVING_MAX if both_sides else _MOST_ROWS_OF_A_BOX)
        columns: Sequence[BoxGrid | None] = column_boxes(column_axes) if both_sides else [None]
        if rows and columns:
            shapes += [(pair, columns) for pair in _pairs(split, rows, columns, loaded[-1])]
    shapes.sort(key=lambda shape: _promise(shape[0], loaded[-1]))
    tried = [(*_start(pair, loaded[-1]), pair, columns) for pair, columns in shapes]
    searched: list[AxisSplit] = []
    for price, choices, pair, columns in sorted(tried, key=itemgetter(0)):
        if searched.count(pair.split) < _FINALISTS and price < search.least * _FINALISTS_MARGIN:
            searched.append(pair.split)
            pairs = [pair.split.pair(pair.rows, boxes) for boxes in columns]
            options = pairs, ROOM_SHARES, _FEWEST_BOXES, _DEPTHS, _DEPTHS, loaded
            descend(options, [choices], BoxPair.price)


def _pairs(
    split: AxisSplit, rows: list[BoxGrid], columns: Sequence[BoxGrid | None], loaded: Dtype
) -> list[BoxPair]:
    """Each box of rows with the columns that suit it. Those best for one are near best for all."""

    def promise(one: BoxGrid, other: BoxGrid | None) -> float:
        return _promise(split.pair(one, other), loaded)

    some = min(rows, key=lambda boxes: promise(boxes, columns[len(columns) // 2]))
    few = sorted(columns, key=partial(promise, some))[:_FEW_COLUMNS]
    return [split.pair(boxes, min(few, key=partial(promise, boxes))) for boxes in rows]


def _promise(pair: BoxPair, loaded: Dtype) -> float:
    """The smallest job with long runs has to fill and drain the pipeline, and to fit."""
    problem, times = pair.problem, pair.least_ns(loaded)
    spans = prod(cut.blocks for cut in pair.columns.cuts[:-1]) if pair.columns else inf
    jobs = pair.rows.count * spans
    nbytes = times[0] / jobs * problem.chip.bytes_per_ns / PARTITIONS
    crowding = max(2 * problem.overflow(nbytes), 1)
    return crowding * max(times) + min(times) / min(jobs / problem.cores, _JOBS)


def _start(pair: BoxPair, loaded: Dtype) -> tuple[float, tuple[Any, ...]]:
    """A price for these boxes, and its arguments, which are likely to suit them."""
    problem, itemsize = pair.problem, pair.problem.operand_dtype.itemsize
    nbytes = problem.src_size * pair.first.element_bytes + problem.dst_size * itemsize
    wanted = 1.5 * nbytes / (PARTITIONS * problem.cores * _JOBS)
    share = min(ROOM_SHARES[2:], key=lambda share: abs(share * problem.job_bytes - wanted))
    # The stationary operand of "matmul" is read at half speed if its rows are far apart.
    depth = _DEPTHS[-1] if pair.columns is None else 8 // itemsize
    shares = [share, 4 * share] if problem.guarded and 4 * share < 1 else [share]
    starts = [(pair, room, 1, _DEPTHS[-1], depth, loaded) for room in shares]
    return min(((BoxPair.price(*choices), choices) for choices in starts), key=itemgetter(0))


def _splits(problem: PassProblem) -> Iterator[tuple[list[TapAxis], list[TapAxis], bool]]:
    """The axes of the rows, those of the columns, and whether these too meet a matmul."""
    rank = len(problem.tables)
    outer, *spatial, inner = problem.axes([problem.outer])
    none, is_float16 = TapAxis(1, 0, 0), problem.src_dtype == problem.operand_dtype == FLOAT16
    for split in range(rank, 0, -1):
        rows, columns = spatial[:split], [*spatial[split:], inner]
        if prod(axis.in_len for axis in columns) >= _SHORTEST_COLUMNS and all(
            taps.distinct_outputs <= _MOST_STRIDED_OUTPUTS for taps in problem.tables[split:]
        ):
            if problem.inner > 1:
                yield [none, *rows], [outer, *columns], False
            if problem.inner == 1 or problem.outer > 1:
                yield [outer, *rows], [none, *columns], False
        gain = prod(taps.gain for taps in problem.tables[:split])
        if split < rank and (gain < _MOST_FLOAT16_GAIN or not is_float16):
            yield [outer, *rows], [none, *columns], True
    # Where a plane has too few rows to fill the partitions, parts of the inner axis can.
    height = min(problem.src_size, problem.dst_size) // (problem.outer * problem.inner)
    most = min(PARTITIONS // height, problem.inner * problem.src_dtype.itemsize // _SHORT_RUN_BYTES)
    if (parts := max(n for n in range(1, max(most, 1) + 1) if problem.inner % n == 0)) > 1:
        width = problem.inner // parts
        yield [TapAxis(parts, width, width), *spatial], [outer, TapAxis(width, 1, 1)], False
    # With no spatial axis among the rows, only planes can fill the partitions.
    if problem.outer >= _FEWEST_PLANES_AS_ROWS or rank == 1:
        for depth in _plane_depths(problem):
            planes, *columns = problem.axes([problem.outer // depth, depth])
            yield [planes], columns, True


def _plane_depths(problem: PassProblem) -> set[int]:
    """How many consecutive planes a partition takes: one, or as many as DMA moves fastest."""
    planes, size = problem.outer, (problem.src_size + problem.dst_size) // (2 * problem.outer)
    nbytes = size * problem.src_dtype.itemsize
    depths = [n for n in range(1, ceil_div(_LONG_RUN_BYTES, nbytes) + 1) if planes % n == 0]
    tiles = {n: ceil_div(planes, n * PARTITIONS) for n in depths}
    return {1, min(depths, key=lambda n: tiles[n] * (n * nbytes + _SHORT_RUN_BYTES))}
