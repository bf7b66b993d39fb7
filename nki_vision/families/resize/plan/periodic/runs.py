"""Nearest and its gradient as strided copies and sums, which keep every value to itself."""

from collections import Counter
from math import isqrt
from typing import NamedTuple

import numpy as np

from nki_vision import cost
from nki_vision.families.resize import periodic_records as records
from nki_vision.families.resize.plan.periodic.problem import Method, Problem, Segment, Work
from nki_vision.families.resize.plan.periodic.stretches import Matrix, Stretch
from nki_vision.hardware import MAX_FREE_STRIDE


class _Dim(NamedTuple):
    length: int
    dst_stride: int
    src_stride: int


class _Run(NamedTuple):
    """Results from `result` on, each the sum of `taps` sources; the first reads from `source`."""

    result: int
    source: int
    taps: int
    along: _Dim


class Runs(Method):
    """The runs of one period, each repeated for all the periods of a segment."""

    longest = MAX_FREE_STRIDE

    def __init__(self, problem: Problem, stretch: Stretch) -> None:
        self._matrix = Matrix(problem.rule, stretch, stretch.period.outputs, problem.backward)
        super().__init__(problem, stretch, self._matrix)

    def build(self) -> None:
        first, taps = self._matrix.first, self._matrix.end - self._matrix.first
        rows = np.c_[np.arange(len(first)), first - self.start, taps][taps > 0]
        self._sparse = len(rows) < len(first)
        # Some spacing near the root of their number makes the steps nearly even.
        spacings = range(1, min(isqrt(4 * len(rows)), len(rows)) + 1)
        spacing = min(spacings, key=lambda each: _about_how_many(rows, each), default=0)
        self._runs = [run for at in range(spacing) for run in _runs(rows[at::spacing].tolist())]
        self._shapes = Counter(run._replace(result=0, source=0) for run in self._runs)

    def work(self, segment: Segment) -> Work:
        ns = sum(count * self._run_ns(run, segment.periods) for run, count in self._shapes.items())
        if self._sparse:
            elements = segment.periods * self.stretch.period.outputs * self.problem.inner
            zeros_ns = cost.compute_ns(self.problem.chip, "gpsimd", elements)
            # On trn1 GpSimd and Vector take turns.
            ns = ns + zeros_ns if self.problem.chip.is_trn1 else max(ns, zeros_ns)
        return Work(ns, len(self._runs) + self._sparse, 0)

    def record(self, segment: Segment, table_offset: int) -> records.Runs:
        inner, runs = self.problem.inner, []
        for run in self._runs:
            dims = self._dims(run, segment.periods)
            dst = tuple((dim.dst_stride, dim.length) for dim in dims)
            src = tuple((dim.src_stride, dim.length) for dim in dims)
            src += ((inner, run.taps),) * (run.taps > 1)
            runs.append(records.Run(run.result * inner, dst, run.source * inner, src, run.taps))
        return records.Runs(tuple(runs), self._sparse)

    def _dims(self, run: _Run, periods: int) -> list[_Dim]:
        inner = self.problem.inner
        dims = [_Dim(periods, *self.stretch.period), run.along]
        dims = [_Dim(length, dst * inner, src * inner) for length, dst, src in dims if length > 1]
        return dims + [_Dim(inner, 1, 1)] * (inner > 1 or not dims)

    def _run_ns(self, run: _Run, periods: int) -> float:
        chip, dtype, inner = self.problem.chip, self.problem.dtype, self.problem.inner
        _, dst_stride, src_stride = self._dims(run, periods)[-1]
        rate = cost.copy_rate(chip, dtype, in_sbuf=True, packed=dst_stride == src_stride == 1)
        if run.taps > 1:
            rate, src_stride = run.taps * cost.reduce_rate("add", dtype), inner
        cycles = periods * run.along.length * inner * rate
        return cost.compute_ns(chip, "vector", cycles, max(dst_stride, src_stride) * dtype.itemsize)


def _about_how_many(rows: np.ndarray, spacing: int) -> float:
    """One uneven step ends a run, and differs from the steps on both sides of it."""
    steps = rows[spacing:] - rows[:-spacing]
    return spacing + (steps[spacing:] != steps[:-spacing]).any(axis=1).sum() / 2


def _runs(rows: list[list[int]]) -> list[_Run]:
    """Rows of (result, source, taps), joined while they are evenly spaced."""
    runs: list[_Run] = []
    for result, source, taps in rows:
        if runs and runs[-1].taps == taps:
            first_result, first_source, _, (count, dst, src) = runs[-1]
            if count == 1:
                dst, src = result - first_result, source - first_source
            if (result, source) == (first_result + count * dst, first_source + count * src):
                runs[-1] = _Run(first_result, first_source, taps, _Dim(count + 1, dst, src))
                continue
        runs.append(_Run(result, source, taps, _Dim(1, 0, 0)))
    return runs
