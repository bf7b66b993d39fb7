"""The ways to split the axes into rows, on partitions, and free columns; and the search of them."""

from collections.abc import Iterator
from math import prod
from operator import itemgetter

from nki_vision.families.resize.plan.matmul.tilings import Split
from nki_vision.families.resize.plan.problem import PassProblem
from nki_vision.families.resize.plan.search import TilingSearch
from nki_vision.families.resize.plan.taps.cuts import TapAxis
from nki_vision.hardware import FLOAT16, PARTITIONS
from nki_vision.planning.patterns import ceil_div
from nki_vision.planning.search import descend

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
    if not problem.keeps_bits and problem.tables and not (is_thin and longest > _LONG_AXIS):
        splits = [Split(search, *axes) for axes in _splits(problem)]
        shapes = [(*shape, split) for split in splits for shape in split.shapes()]
        tried = [
            (*split.start(rows, columns), split)
            for _, rows, columns, split in sorted(shapes, key=itemgetter(0))
        ]
        searched: list[Split] = []
        for price, choices, split in sorted(tried, key=itemgetter(0)):
            if searched.count(split) < _FINALISTS and price < search.least * _FINALISTS_MARGIN:
                searched.append(split)
                descend([choices[:1], *split.options], [choices], split.price)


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
