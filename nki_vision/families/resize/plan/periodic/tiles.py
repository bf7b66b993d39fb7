"""Laying a stretch on tiles, with a segment of whole periods in each partition."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from math import sqrt
from typing import Any

import numpy as np

from nki_vision import cost
from nki_vision.families.resize.plan.dims import TileDim
from nki_vision.families.resize.plan.jobs import PlannedJob, PlannedProgram, PlannedStage
from nki_vision.families.resize.plan.periodic.stretches import StretchWeights
from nki_vision.families.resize.plan.search import allowance, with_indices
from nki_vision.families.resize.plan.transfers import HbmStrip, Transfers
from nki_vision.hardware import MAX_FREE_COUNT, PARTITIONS
from nki_vision.planning.estimate import score
from nki_vision.planning.patterns import balanced, ceil_div
from nki_vision.planning.pipeline import TableTime, jobs_ns
from nki_vision.planning.search import ladder

_MAIN_SHARE = 1 / 4  # of the axis: such a stretch is tiled for both cores, and as if it ran alone
_TILES_ON_CHIP = 3  # one loading, one computing and one storing


class StretchMethod(ABC):
    """A way to compute segments of a stretch."""

    streams = False  # whether a segment's first results need only its first sources
    longest = MAX_FREE_COUNT  # elements of a segment, or of its window
    table_bytes, table_ns = 0, 0.0  # of its matrices

    def __init__(self, weights: StretchWeights) -> None:
        self.problem, self.stretch, self.weights = weights.problem, weights.stretch, weights
        self.is_main = self.stretch.length > _MAIN_SHARE * self.problem.results
        # The most periods in a segment. Only if that is at least 1 may the method be built.
        period, problem = self.stretch.period, self.problem
        spare = self.longest // problem.inner - max(weights.window(1), period.outputs)
        nbytes = (weights.window(1) + period.outputs) * problem.inner * problem.src_dtype.itemsize
        self.most_periods = 1 + spare // max(period) if nbytes < problem.chip.sbuf_bytes else 0

    def nbytes(self, periods: int, partitions: int) -> float:
        loaded = self.weights.window(periods) * self.problem.inner * self.problem.src_dtype.itemsize
        return loaded + self.stage(periods, partitions).work.nbytes

    @abstractmethod
    def build(self) -> None:
        """Work out its matrices or steps, which takes long for a large period."""

    @abstractmethod
    def stage(self, periods: int, partitions: int) -> PlannedStage:
        """For a tile of so many partitions, each with a segment of so many periods."""


class StretchTiling:
    """Tiles of `rows` by `segments` of `periods` each.

    A row's last segment is moved back, to end within a period of the stretch's end, and stores
    only what the others leave.
    """

    def __init__(self, method: StretchMethod, rows: int, segments: int, periods: int) -> None:
        self.method, self._rows, self._segments, self._periods = method, rows, segments, periods
        self._count, self._program = ceil_div(method.stretch.periods, periods), cache(self._written)
        self._cores = method.problem.cores if method.is_main else 1
        self._tiles = ceil_div(method.problem.outer, rows) * ceil_div(self._count, segments)

    def score(self) -> float:
        problem, along = self.method.problem, range(0, self._count, self._segments)
        groups = self._tiles / len(along)
        typical = [(self._tiles - groups, self._at(0, 0)), (groups, self._at(0, along[-1]))]
        costs = [(count, program.cost) for count, program in typical]
        # A lesser stretch's transfers add to the others', and about half of its compute hides.
        ns = sum(count * (job.load + job.store + job.compute / 2) for count, job in costs)
        if self.method.is_main:
            tables = with_indices(TableTime(self.method.table_ns, 0), [self._at(0, 0)])
            ns = jobs_ns(tables, costs, self._cores)
        return score(ns, sum(count * job.instructions for count, job in costs), allowance(problem))

    def jobs(self) -> Iterator[PlannedJob]:
        problem, weights = self.method.problem, self.method.weights
        for row in range(0, problem.outer, self._rows):
            for first in range(0, self._count, self._segments):
                src, dst = self._offsets(row, first * self._periods)
                src += weights.start * problem.inner
                dst += weights.stretch.start * problem.inner
                yield PlannedJob(self._at(row, first), src, dst)

    def _offsets(self, row: Any, period: Any) -> tuple[Any, Any]:
        """From the stretch's start, in the input and the output. For ints or arrays of them."""
        problem, (outputs, inputs) = self.method.problem, self.method.stretch.period
        src, dst = row * problem.sources + period * inputs, row * problem.results + period * outputs
        return src * problem.inner, dst * problem.inner

    def _at(self, row: int, first: int) -> PlannedProgram:
        rows, count = min(self._rows, self.method.problem.outer - row), self._count - first
        return self._program(rows, min(self._segments, count), count <= self._segments)

    def _written(self, rows: int, count: int, ends_row: bool) -> PlannedProgram:
        method, problem, periods = self.method, self.method.problem, self._periods
        stretch, inner, outputs = method.stretch, problem.inner, method.stretch.period.outputs
        window, length = method.weights.window(periods) * inner, periods * outputs * inner
        back, cut = (-stretch.periods % periods, -stretch.length % outputs) if ends_row else (0, 0)
        # Each partition's row and segment. A transfer spans whichever are more.
        row, segment = np.indices((rows, count)).reshape(2, -1, order="C" if rows <= count else "F")
        order = np.argsort(segment == count - 1, kind="stable") if back or cut else slice(None)
        first = np.minimum(segment * periods, (count - 1) * periods - back)
        src, dst = self._offsets(row[order], first[order])
        loads = self._transfers(src, window, range(window), rows)
        stored = range(back * outputs * inner, length - cut * inner)
        stores = self._transfers(dst, length, stored, rows)
        stages = [method.stage(periods, rows * count)]
        program = PlannedProgram(problem, (rows * count, window), loads, stages, stores)
        parts = self._parts(max(window, length))
        program.cost = program.cost._replace(sbuf_share=1 / _TILES_ON_CHIP, parts=parts)
        return program

    def _transfers(self, offsets: np.ndarray, length: int, short: range, rows: int) -> Transfers:
        """The last `rows` partitions move only their elements in `short`."""
        problem, whole = self.method.problem, offsets[:-rows]
        edges = {*range(0, length, ceil_div(length, self._parts(length))), length}

        def moving(strips: list[HbmStrip], parts: set[int], shared: range) -> Transfers:
            for start, end in pairwise(sorted(parts)):
                if len(own := offsets if start in shared else whole):
                    strips.append(HbmStrip.at(own)._replace(part=range(start, end)))
            return Transfers(problem, strips, [TileDim(length, 1, 1)], problem.src_dtype)

        ways = [moving([], {*edges, short.start, short.stop}, short)]
        if rows == 1:  # A lone partition can have a transfer to itself.
            last = HbmStrip.at(offsets[-1:], first_partition=len(whole))._replace(part=short)
            ways.append(moving([last], edges, range(0)))
        return min(ways, key=lambda transfers: transfers.usage.dma_ns)

    def _parts(self, length: int) -> int:
        """Into how many transfers to cut a segment, so that the next stage can start early.

        Each costs a run more in every partition, and shortens the wait by its share of the time.
        """
        problem = self.method.problem
        held = min(self._rows * self._segments, cost.DMA_ENGINE_PARTITIONS)
        tile_ns = held * length * problem.src_dtype.itemsize / problem.chip.dma_engine_bytes_per_ns
        best_ns = sqrt(held * cost.DMA_RUN_NS * tile_ns * ceil_div(self._tiles, self._cores))
        issue_ns = min(self._rows, self._segments) * cost.DMA_STATIC_ISSUE_NS
        return max(int(tile_ns / max(best_ns, 2 * issue_ns)), 1) if self.method.streams else 1


def tilings(method: StretchMethod) -> list[StretchTiling]:
    """Those that fit. Wide windows leave partitions unused."""
    outer, periods = method.problem.outer, method.stretch.periods
    found: list[StretchTiling] = []
    for partitions in reversed(ladder(PARTITIONS, coarse=True)):
        for segments in reversed(ladder(min(periods, partitions), coarse=True)):
            room = partitions // segments
            if segments == periods or 2 * outer > room:  # Otherwise twice the segments would fit.
                # Full tiles leave a short last one, but their transfers share no DMA engine.
                for rows in sorted({balanced(outer, room), min(outer, room)}):
                    found += _lengths(method, rows, segments)
        if found:
            break
    return found


def _lengths(method: StretchMethod, rows: int, segments: int) -> Iterator[StretchTiling]:
    """Tilings of one shape, with segments of a few lengths."""
    problem, own = method.problem, ceil_div(method.stretch.periods, segments)
    room = problem.chip.sbuf_bytes - method.table_bytes - 2 * problem.table_bytes
    fewest = ceil_div(own, method.most_periods)  # tiles along a row
    least, most = (method.nbytes(n, rows * segments) for n in (1, ceil_div(own, fewest)))
    # Where a halo takes most of a tile's share of SBUF, it gets a share of the rest.
    share = max(room / _TILES_ON_CHIP - least, min(room - least, least) / 2, 1)
    tiles = max(fewest, int(fewest * (most - least) / share) + 1)
    counts = {tiles, tiles + 1, 2 * tiles, 3 * tiles, 4 * tiles, own}
    if fewest * problem.outer <= problem.cores * rows and method.is_main:
        counts.add(fewest)  # A core's only tile may fill SBUF.
    for periods in sorted({ceil_div(own, count) for count in counts}):
        if method.nbytes(periods, rows * segments) <= room:
            yield StretchTiling(method, rows, segments, periods)
