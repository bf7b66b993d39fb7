"""Covering (output, input) pairs with few strided patterns, each of which is one instruction."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from nki_vision.plan.resize.dims import Dim

_LONGEST_LAG = 200
_SHORT_LAGS = (1, 2)
_MOST_POINTS_FOR_SHORT_LAGS = 2048

Point = tuple[int, int]


class Lattice(NamedTuple):
    """Pairs from (`out`, `src`) on. A `Dim`'s stride steps `src`, its tile stride `out`."""

    out: int
    src: int
    dims: tuple[Dim, ...]


def covers(points: list[Point]) -> list[list[Lattice]]:
    """Ways to cover `points`. Short lags keep strides small; the best lag needs fewest runs."""
    if len(points) == 1:
        return [[Lattice(*points[0], ())]]
    lags = {_best_lag(points)}
    if len(points) <= _MOST_POINTS_FOR_SHORT_LAGS:
        lags.update(_SHORT_LAGS)
    return [_cover(points, lag) for lag in sorted(lags)]


def _best_lag(points: list[Point]) -> int:
    """The lag at which every lag-th point falls into the fewest evenly spaced runs."""
    if len(points) < 4:
        return 1
    keys = np.array(points) @ np.array([1 << 32, 1])
    best, fewest = 1, float("inf")
    for lag in range(1, min(_LONGEST_LAG, len(points) // 2) + 1):
        if lag >= fewest:
            break
        steps = keys[lag:] - keys[:-lag]
        runs = lag + np.count_nonzero(steps[lag:] != steps[:-lag]) / 2
        if runs < fewest:
            best, fewest = lag, runs
    return best


def _runs(points: list[Point], lag: int) -> list[tuple[Point, Dim]]:
    runs: list[tuple[Point, Dim]] = []
    for phase in range(min(lag, len(points))):
        line, at = points[phase::lag], 0
        while at < len(line):
            (out, src), count, out_step, src_step = line[at], 1, 0, 0
            if at + 1 < len(line) and line[at + 1][1] >= src:
                out_step, src_step = line[at + 1][0] - out, line[at + 1][1] - src
                while at + count < len(line) and line[at + count] == (
                    out + count * out_step,
                    src + count * src_step,
                ):
                    count += 1
            runs.append(((out, src), Dim(count, src_step, out_step)))
            at += count
    return runs


def _cover(points: list[Point], lag: int) -> list[Lattice]:
    """Runs, with those of one shape joined where they are themselves evenly spaced."""
    starts: dict[Dim, list[Point]] = defaultdict(list)
    for start, run in _runs(points, lag):
        starts[run].append(start)
    lattices = []
    for run, each in starts.items():
        each.sort()
        for start, repeat in _runs(each, _best_lag(each)):
            dims = sorted(
                (dim for dim in (repeat, run) if dim.length > 1), key=lambda d: -max(d[1:])
            )
            lattices.append(Lattice(*start, tuple(dims)))
    return lattices
