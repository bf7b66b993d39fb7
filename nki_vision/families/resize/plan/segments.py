"""Tilings for one axis whose taps need not repeat: each partition takes a segment of a row.

Every segment advances through its inputs at the same pace, give or take one. So all partitions can
read the same, slightly wider, windows through strided views, and weight them from a table of their
own. That is several times as fast as a gather, and fills the partitions even from a single row.
"""

from functools import partial
from math import prod
from typing import Any

import numpy as np

from nki_vision import cost
from nki_vision.families.resize import records
from nki_vision.families.resize.plan.dims import TileDim, merged, pattern, tile_pattern, unrolled
from nki_vision.families.resize.plan.jobs import PlannedJob, PlannedProgram, PlannedStage, StageWork
from nki_vision.families.resize.plan.problem import Dtype, PassProblem
from nki_vision.families.resize.plan.search import TilingSearch
from nki_vision.families.resize.plan.strided.grids import Grid, grid_covers
from nki_vision.families.resize.plan.strided.stages import StridedStages
from nki_vision.families.resize.plan.strided.steps import whole_words
from nki_vision.families.resize.plan.tables import Numbering, TableFormat, TapMatrix
from nki_vision.families.resize.plan.taps.cuts import TapCut
from nki_vision.families.resize.plan.taps.rounding import on_a_grid
from nki_vision.families.resize.plan.taps.table import Taps
from nki_vision.families.resize.plan.transfers import HbmStrip, Transfers
from nki_vision.hardware import FLOAT32, PARTITIONS
from nki_vision.planning.patterns import ceil_div, offsets_of
from nki_vision.planning.search import ladder

_WEIGHTS = TableFormat(FLOAT32)


def add_tilings(search: TilingSearch) -> None:
    problem = search.problem
    if len(problem.tables) != 1:
        return
    (taps,) = problem.tables
    # As many segments as fill the partitions once, twice and so on, or a simple part of them.
    counts = {PARTITIONS // rows for rows in ladder(PARTITIONS)}
    counts |= {PARTITIONS * count for count in ladder(ceil_div(taps.out_len, PARTITIONS))}
    for length in sorted({ceil_div(taps.out_len, count) for count in counts}, reverse=True):
        terms = length * taps.width * problem.inner
        tiles = ceil_div(problem.outer * ceil_div(taps.out_len, length), PARTITIONS)
        least = tiles * 2 * cost.DMA_STATIC_ISSUE_NS, tiles * 2 * terms / problem.chip.vector_ghz
        if terms * FLOAT32.itemsize <= problem.table_bytes and not search.bound(*least, 0):
            _SegmentTiling(problem, length).add_to(search)


class _SegmentTiling:
    """Each group of segments has a matrix of weights, which serves it in every row."""

    def __init__(self, problem: PassProblem, length: int) -> None:
        self.problem, self.stages = problem, StridedStages(problem)
        self.outer, axis, _ = problem.axes([problem.outer])
        self.cut = TapCut(axis, np.arange(0, axis.out_len, length), even=1)
        full = axis.out_len // length
        self.groups = [range(at, min(at + PARTITIONS, full)) for at in range(0, full, PARTITIONS)]
        self.short = [range(full, full + 1)] if full < self.cut.blocks else []

    def add_to(self, search: TilingSearch) -> None:
        problem, count, typical = self.problem, len(self.groups), []
        # Rounding blurs the pace most at the end of the axis, where the last group may be small.
        group = self.groups[max(count - 2, 0)]
        for times, some in [(count, group), *((1, short) for short in self.short)]:
            rows = min(PARTITIONS // len(some), problem.outer)
            typical.append((times * ceil_div(problem.outer, rows), self._program(some, rows)))
        width = _WindowTerms(problem, self.cut, group, 1).matrix.width
        if width * FLOAT32.itemsize <= problem.table_bytes:
            taps = _WEIGHTS.time(problem.chip, width, width * ceil_div(count, problem.cores))
            search.add("segments", typical, taps, self._jobs)

    def _jobs(self) -> list[PlannedJob]:
        jobs, outer = [], self.outer
        for group in self.groups + self.short:
            rows = min(PARTITIONS // len(group), outer.out_len)
            programs = {n: self._program(group, n) for n in {rows, outer.out_len % rows} - {0}}
            for row in range(0, outer.out_len, rows):
                program = programs[min(rows, outer.out_len - row)]
                jobs.append(PlannedJob(program, row * outer.src_stride, row * outer.dst_stride))
        return jobs

    def _program(self, group: range, rows: int) -> PlannedProgram:
        problem, cut, inner = self.problem, self.cut, self.problem.inner
        terms = _WindowTerms(problem, cut, group, rows)
        stages: list[PlannedStage] = [terms]
        if not terms.picks:
            width = terms.width * terms.layers
            adding = Taps(width, np.zeros(1, int), np.array([width]), np.ones((1, width), FLOAT32))
            shape = terms.outputs, width, inner
            stages += self.stages.of(shape, {1: adding}, terms.dtype, problem.dst_dtype)

        def transfers(starts: np.ndarray, row_len: int, length: int, dtype: Dtype) -> Transfers:
            strip = HbmStrip.at(offsets_of([np.arange(rows) * row_len, starts[group] * inner]))
            return Transfers(problem, [strip], [TileDim(length * inner, 1, 1)], dtype)

        return PlannedProgram(
            problem,
            (rows * len(group), cut.window * inner),
            transfers(cut.in_start, self.outer.src_stride, cut.window, terms.loaded),
            stages,
            transfers(cut.out_start, self.outer.dst_stride, terms.outputs, problem.dst_dtype),
        )


class _WindowTerms(PlannedStage):
    """The stage that makes each output's terms, from a matrix of the same [output, tap, inner].

    Weights that are all 0 or 1 select, which spreads no NaN; under the guard, so do others before
    they multiply. If no output has two taps, the stage `picks` straight into the result, a tap at
    a time from a matrix of [tap, output, inner]. A window is read once for each of the `layers`.
    """

    def __init__(self, problem: PassProblem, cut: TapCut, group: range, rows: int) -> None:
        (self._taps,), chip, self._inner = problem.tables, problem.chip, problem.inner
        taps, self.outputs = self._taps, int(cut.out_len[group.start])
        outs = cut.out_start[group, None] + np.arange(self.outputs)
        first, count = taps.first[outs] - cut.in_start[group, None], taps.count[outs]
        pace = np.arange(self.outputs) * taps.in_len // taps.out_len
        ahead = (first - pace)[count > 0]
        least = int(ahead.min()) if ahead.size else 0
        self.width = min(int((ahead + count[count > 0] - least).max(initial=1)), cut.window)
        starts = np.clip(pace + least, 0, cut.window - self.width)
        self.layers = 2 if taps.terms[outs, taps.width :].any() else 1
        self._span = self.layers * self.width * self._inner
        make = partial(self._weights, outs, first - starts, rows, problem.takes_means)
        self.matrix = TapMatrix((cut, group, rows), self.outputs * self._span, _WEIGHTS, make)

        selects = taps.is_unweighted
        self.picks = taps.is_copy and problem.src_dtype == problem.dst_dtype
        self._ops = ["select"] if selects or problem.guarded else []
        if not selects:
            self._ops.append("multiply")
        dtype = problem.src_dtype if selects else FLOAT32
        self.loaded = dtype if problem.guarded else problem.src_dtype
        self._zeroed = "select" in self._ops and not (self.picks and count.all())
        self._filled = self.matrix.width // (self.width if self.picks else 1)
        length = whole_words(self._filled)
        self._views = min(
            map(self._views_of, grid_covers(list(enumerate(starts.tolist())))), key=len
        )
        rate, ns = cost.two_input_rate(chip, from_psum=False), 0.0
        for _, _, held in self._views:
            cycles = rate * prod(dim.length for dim in held)
            ns += cost.compute_ns(chip, "vector", cycles, max(held[-1][1:]) * FLOAT32.itemsize)
        steps = len(self._views)
        if len(self._ops) > 1:
            ns += cost.compute_ns(chip, "vector", (rate + (1 if chip.is_trn1 else 0)) * length)
            steps += 2
        work = StageWork(
            0, ns, 0, ns + cost.result_ns(chip, "vector"), steps, length * dtype.itemsize
        )
        super().__init__("strided", length, dtype, work, self._record)

    def _weights(
        self, outs: np.ndarray, shifts: np.ndarray, rows: int, means: bool
    ) -> list[np.ndarray]:
        weights = self._taps.terms[outs]
        if means:
            weights = on_a_grid(weights.T, FLOAT32).T
        segment, out, term = np.nonzero(weights)
        layer, tap = np.divmod(term, self._taps.width)
        matrix = np.zeros((*outs.shape, self.layers * self.width), FLOAT32)
        places = layer * self.width + shifts[segment, out] + tap
        matrix[segment, out, places] = weights[segment, out, term]
        matrix = (matrix.swapaxes(1, 2) if self.picks else matrix).repeat(self._inner, axis=2)
        return [np.tile(matrix.reshape(len(outs), -1), (rows, 1))]

    def _views_of(self, grids: list[Grid]) -> list[tuple[int, int, list[TileDim]]]:
        """For each instruction, its offsets in the input and the matrix, and its dimensions."""
        inner, views = self._inner, []
        window = self.width * inner
        span, loop, run = self._span, TileDim(self.layers, 0, window), TileDim(window, 1, 1)
        if self.picks:
            span, loop, run = inner, TileDim(self.width, inner, self._filled), TileDim(inner, 1, 1)
        for grid in grids:
            dims = [TileDim(length, src * inner, out * span) for length, src, out in grid.dims]
            held = merged([*dims, run])
            for src, at in unrolled([loop]):
                views.append((grid.src * inner + src, grid.out * span + at, held))
        return views

    def _record(self, number: Numbering) -> Any:
        operand, steps = records.StepOperand, []
        for src, at, held in self._views:
            dst = operand("output", at % self._filled, tile_pattern(held))
            terms = operand("input", src, pattern(held)), operand("taps", at, dst.pattern)
            steps.append(records.StridedStep(self._ops[0], dst, *terms, 1.0))
        if len(self._ops) > 1:
            dst, weights = (operand(tile, 0, ((1, self._filled),)) for tile in ("output", "taps"))
            steps.append(records.StridedStep("multiply", dst, dst, weights, 1.0))
        return records.StridedSteps(self._zeroed, False, number(self.matrix), tuple(steps))
