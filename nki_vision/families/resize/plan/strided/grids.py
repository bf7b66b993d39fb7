"""Covering (output, input) pairs with few strided patterns, each of which is one instruction."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from nki_vision.families.resize.plan.dims import TileDim

_LONGEST_LAG = 200  # covers the ratios of audio rates, such as 147 to 160
_SHORT_LAGS = (1, 2)  # their strides are under the 16 bytes that halve an engine's speed
_MOST_POINTS_FOR_SHORT_LAGS = 2048  # with more, they make too many grids to win

Point = tuple[int, int]


class Grid(NamedTuple):
    """Pairs from (`out`, `src`) on. A `TileDim`'s stride steps `src`, its tile stride `out`."""

    out: int
    src: int
    dims: tuple[TileDim, ...]


def grid_covers(points: list[Point]) -> list[list[Grid]]:
    """Ways to cover `points`. Short lags keep strides small; the best lag needs fewest lines."""
    if len(points) == 1:
        return [[Grid(*points[0], ())]]
    lags = {_best_lag(points)}
    if len(points) <= _MOST_POINTS_FOR_SHORT_LAGS:
        lags.update(_SHORT_LAGS)
    return [_cover(points, lag) for lag in sorted(lags)]


def _best_lag(points: list[Point]) -> int:
    """The lag at which every lag-th point falls into the fewest evenly spaced lines."""
    if len(points) < 4:
        return 1
    keys = np.array(points) @ np.array([1 << 32, 1])
    best, fewest = 1, float("inf")
    for lag in range(1, min(_LONGEST_LAG, len(points) // 2) + 1):
        if lag >= fewest:
            break
        steps = keys[lag:] - keys[:-lag]
        lines = lag + np.count_nonzero(steps[lag:] != steps[:-lag]) / 2
        if lines < fewest:
            best, fewest = lag, lines
    return best


def _lines(points: list[Point], lag: int) -> list[tuple[Point, TileDim]]:
    lines: list[tuple[Point, TileDim]] = []
    for phase in range(min(lag, len(points))):
        mine, at = points[phase::lag], 0
        while at < len(mine):
            (out, src), count, out_step, src_step = mine[at], 1, 0, 0
            if at + 1 < len(mine) and mine[at + 1][1] >= src:
                out_step, src_step = mine[at + 1][0] - out, mine[at + 1][1] - src
                while at + count < len(mine) and mine[at + count] == (
                    out + count * out_step,
                    src + count * src_step,
                ):
                    count += 1
            lines.append(((out, src), TileDim(count, src_step, out_step)))
            at += count
    return lines


def _cover(points: list[Point], lag: int) -> list[Grid]:
    """Lines, with those of one shape joined where they are themselves evenly spaced."""
    starts: dict[TileDim, list[Point]] = defaultdict(list)
    for start, line in _lines(points, lag):
        starts[line].append(start)
    grids = []
    for line, firsts in starts.items():
        firsts.sort()
        for start, repeat in _lines(firsts, _best_lag(firsts)):
            dims = sorted(
                (dim for dim in (repeat, line) if dim.length > 1), key=lambda d: -max(d[1:])
            )
            grids.append(Grid(*start, tuple(dims)))
    return grids
