"""The search among the tilings of one pass, which every method adds to."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nki_vision.cost import DMA_LATENCY_NS, DMA_STATIC_ISSUE_NS
from nki_vision.families.resize.plan.jobs import PassShare, PlannedJob, PlannedProgram
from nki_vision.families.resize.plan.problem import PassProblem
from nki_vision.families.resize.plan.tables import TapsFormat
from nki_vision.hardware import BFLOAT16, PARTITIONS
from nki_vision.planning.cores import deal
from nki_vision.planning.estimate import QUICK_TO_COMPILE, Allowance, score
from nki_vision.planning.pipeline import TableTime, jobs_ns, pipeline_ns
from nki_vision.planning.search import TOO_LARGE, Search
from nki_vision.planning.transfers import price_ranges

_GUARDED = Allowance(15_900, 1.5)  # The guard triples the matmuls.


class TapsLoad(NamedTuple):
    """The taps in each partition: their format, the first job's columns, and one core's in all."""

    format: TapsFormat
    first_columns: float = 0
    columns: float = 0

    def time(self, problem: PassProblem) -> TableTime:
        def load_ns(columns: float) -> float:
            dtypes = [self.format.dtype, *[BFLOAT16] * self.format.signs] if columns else []
            widths = (int(columns * dtype.itemsize) for dtype in dtypes)
            return sum(price_ranges(problem.chip, (PARTITIONS,), 1, width).ns for width in widths)

        first_ns = load_ns(self.first_columns)
        return TableTime(first_ns, max(load_ns(self.columns) - first_ns, 0))


def allowance(problem: PassProblem) -> Allowance:
    return _GUARDED if problem.guarded else QUICK_TO_COMPILE


def shares_score(shares: Sequence[PassShare]) -> float:
    ns, instructions = max(s.estimate_ns for s in shares), sum(s.instructions for s in shares)
    return score(ns, instructions, allowance(shares[0].problem))


class TilingSearch(Search[list[PassShare]]):
    """A tiling is priced by a few typical jobs. Building all of them gives a closer price."""

    def __init__(self, problem: PassProblem) -> None:
        super().__init__(allowance(problem))
        self.problem = problem

    def bound(self, dma_ns: float, compute_ns: float, priced: int) -> float | None:
        """`guess`, for a tiling that takes at least these times over all cores."""
        cores, one_way = self.problem.cores, DMA_STATIC_ISSUE_NS + DMA_LATENCY_NS
        least_ns = max(dma_ns / cores + DMA_LATENCY_NS, compute_ns / cores + 2 * one_way)
        return self.guess(least_ns, priced)

    def add(
        self,
        method: str,
        typical: Sequence[tuple[float, PlannedProgram]],
        taps: TapsLoad,
        build: Callable[[], list[PlannedJob]],
    ) -> float:
        """The score of a tiling with about so many jobs like each of the `typical` programs."""
        problem, programs = self.problem, [program for _, program in typical]
        if (overflow := max(program.overflow for program in programs)) > 1:
            return TOO_LARGE * overflow
        first_ns, later_ns = taps.time(problem)
        if programs[0].loads.is_indirect:
            first_ns += DMA_LATENCY_NS
        if any(program.loads.is_indirect or program.stores.is_indirect for program in programs):
            first_ns += DMA_STATIC_ISSUE_NS
        tables, costs = TableTime(first_ns, later_ns), [(n, job.cost) for n, job in typical]
        return self.offer(
            jobs_ns(tables, costs, problem.cores),
            sum(count * cost.instructions for count, cost in costs),
            lambda: _dealt(problem, method, taps.format, tables, build()),
        )


def _dealt(
    problem: PassProblem, method: str, taps: TapsFormat, tables: TableTime, jobs: list[PlannedJob]
) -> list[PassShare]:
    """One stretch for each core, as consecutive jobs share matrices; or in turn, if faster."""

    def share(own: list[PlannedJob], table_loads: int = 1) -> PassShare:
        own_tables = tables._replace(later_ns=table_loads * tables.later_ns)
        ns = pipeline_ns(own_tables, [job.program.cost for job in own])
        return PassShare(problem, method, taps, own, ns)

    if problem.cores == 1:
        return [share(jobs)]
    so_far = np.cumsum([job.times for job in jobs], axis=0)
    half = int(np.maximum(so_far, so_far[-1] - so_far).max(axis=1).argmin()) + 1
    in_turn = [share(own, 2) for own in deal(jobs, lambda job: max(job.times), problem.cores)]
    return min([share(jobs[:half]), share(jobs[half:])], in_turn, key=shares_score)
