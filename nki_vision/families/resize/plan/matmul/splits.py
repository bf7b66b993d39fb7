"""The ways to split the axes into rows, on partitions, and free columns; and the search of them."""

from collections.abc import Iterator
from math import prod
from operator import itemgetter

from nki_vision.families.resize.plan.jobs import Ranking
from nki_vision.families.resize.plan.matmul.tilings import Split
from nki_vision.families.resize.plan.problem import Problem
from nki_vision.families.resize.plan.taps.cuts import Axis
from nki_vision.hardware import PARTITIONS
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


def search(ranking: Ranking) -> None:
    problem = ranking.problem
    longest = max((max(taps.in_len, taps.out_len) for taps in problem.tables), default=0)
    is_thin = longest * _FEWEST_ELEMENTS_FOR_A_POSITION > problem.src_size + problem.dst_size
    if problem.may_mix and problem.tables and not (is_thin and longest > _LONG_AXIS):
        splits = [Split(ranking, *each) for each in _splits(problem)]
        shapes = [(*each, split) for split in splits for each in split.shapes()]
        starts = [
            (split, split.start(rows, columns))
            for _, rows, columns, split in sorted(shapes, key=itemgetter(0))
        ]
        tried = [(split.price(*choices), split, choices) for split, choices in starts]
        searched: list[Split] = []
        for price, split, choices in sorted(tried, key=itemgetter(0)):
            if searched.count(split) < _FINALISTS and price < ranking.best * _FINALISTS_MARGIN:
                searched.append(split)
                descend([choices[:1], *split.options], [choices], split.price)


def _splits(problem: Problem) -> Iterator[tuple[list[Axis], list[Axis], bool]]:
    """The axes of the rows, those of the columns, and whether these too meet a matmul."""
    rank = len(problem.tables)
    items, planes, *spatial, inner = problem.axes([problem.items, problem.planes])
    for split in range(rank, 0, -1):
        columns = [items, *spatial[split:], inner]
        if prod(axis.in_len for axis in columns[1:]) >= _SHORTEST_COLUMNS and all(
            taps.distinct_outputs <= _MOST_STRIDED_OUTPUTS for taps in problem.tables[split:]
        ):
            yield [Axis(1, 0, 0), planes, *spatial[:split]], columns, False
        if split < rank:
            yield [items, planes, *spatial[:split]], [Axis(1, 0, 0), *columns[1:]], True
    # Where a plane has too few rows to fill the partitions, parts of the inner axis can.
    rows = min(problem.src_size, problem.dst_size) // (problem.outer * problem.inner)
    most = min(PARTITIONS // rows, problem.inner * problem.src_dtype.itemsize // _SHORT_RUN_BYTES)
    if (parts := max(n for n in range(1, max(most, 1) + 1) if problem.inner % n == 0)) > 1:
        width, outer = problem.inner // parts, problem.axes([problem.outer])[0]
        yield (
            [Axis(1, 0, 0), Axis(parts, width, width), *spatial],
            [outer, Axis(width, 1, 1)],
            False,
        )
    # With no spatial axis among the rows, only planes can fill the partitions.
    if problem.planes >= _FEWEST_PLANES_AS_ROWS or rank == 1:
        for depth in _plane_depths(problem):
            items, planes, *columns = problem.axes([problem.items, problem.planes // depth, depth])
            yield [items, planes], columns, True


def _plane_depths(problem: Problem) -> set[int]:
    """How many consecutive planes a partition takes: one, or as many as DMA moves fastest."""
    planes, size = problem.planes, (problem.src_size + problem.dst_size) // (2 * problem.outer)
    nbytes = size * problem.src_dtype.itemsize
    depths = [n for n in range(1, ceil_div(_LONG_RUN_BYTES, nbytes) + 1) if planes % n == 0]
    return {
        1,
        min(
            depths, key=lambda n: ceil_div(planes, n * PARTITIONS) * (n * nbytes + _SHORT_RUN_BYTES)
        ),
    }
