"""The ways to split a problem's axes into the rows and the columns of its matmuls."""

from collections.abc import Iterator
from math import prod

from nki_vision.hardware import MATMUL_MOVING_MAX, PARTITIONS
from nki_vision.plan.resize.matmul.boxes import Boxes, row_boxes
from nki_vision.plan.resize.problem import Problem
from nki_vision.plan.resize.taps.cuts import Axis

_FEWEST_PLANES_AS_ROWS = 8
_SHORTEST_COLUMNS = 4
_SHORTEST_STACKED = 48


def _groups(problem: Problem, split: int) -> set[int]:
    """How many planes to take together as columns, where one plane's would not fill a matmul."""
    tables = problem.tables[split:]
    most = min(
        PARTITIONS // (prod(taps.in_len for taps in tables) * problem.inner),
        MATMUL_MOVING_MAX // (prod(taps.out_len for taps in tables) * problem.inner),
    )
    divisors = [
        count for count in range(1, most + 1) if problem.planes % count == 0 and len(tables) < 3
    ]
    return {1, *divisors[-1:]}


def _stack(problem: Problem) -> int:
    """Into how many parts to cut the inner axis, where a plane's rows would not fill a matmul."""
    rows = prod(taps.in_len for taps in problem.tables)
    most = min(PARTITIONS // rows, problem.inner // _SHORTEST_STACKED)
    return max((count for count in range(1, most + 1) if problem.inner % count == 0), default=1)


def splits(problem: Problem) -> Iterator[tuple[list[Boxes], list[Axis]]]:
    """The options for a box of rows, and the axes that are left as columns."""
    for split in range(len(problem.tables)):
        for group in sorted(_groups(problem, split)):
            leading = [problem.items, group, problem.planes // group]
            items, grouped, planes, *rest = problem.axes(leading)
            # With no spatial axis among the rows, only planes can fill the partitions.
            if split or planes.in_len >= _FEWEST_PLANES_AS_ROWS or len(problem.tables) == 1:
                yield row_boxes([items, planes, *rest[:split]]), [grouped, *rest[split:]]
    if problem.inner >= _SHORTEST_COLUMNS:
        items, *rows, inner = problem.axes([problem.items, problem.planes])
        yield row_boxes([Axis(1, 0, 0), *rows]), [items, inner]
    if (stack := _stack(problem)) > 1:
        outer, *rows, _ = problem.axes([problem.outer])
        width = problem.inner // stack
        parts = Axis(stack, width, width)
        yield row_boxes([Axis(1, 0, 0), parts, *rows]), [outer, Axis(width, 1, 1)]
