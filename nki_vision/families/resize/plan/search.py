"""The search among the tilings of one pass, which every method adds to."""

from collections.abc import Callable, Sequence

import numpy as np

from nki_vision.cost import DMA_LATENCY_NS, DMA_STATIC_ISSUE_NS
from nki_vision.families.resize.plan.jobs import PassShare, PlannedJob, PlannedProgram
from nki_vision.families.resize.plan.problem import PassProblem
from nki_vision.planning.cores import deal
from nki_vision.planning.estimate import QUICK_TO_COMPILE, Allowance, score
from nki_vision.planning.pipeline import TableTime, jobs_ns, pipeline_ns
from nki_vision.planning.search import TOO_LARGE, Search

_GUARDED = Allowance(15_900, 1.5)  # The guard triples the matmuls.


def allowance(problem: PassProblem) -> Allowance:
    return _GUARDED if problem.guarded else QUICK_TO_COMPILE


def shares_score(shares: Sequence[PassShare]) -> float:
    ns, instructions = max(s.estimate_ns for s in shares), sum(s.instructions for s in shares)
    return score(ns, instructions, allowance(shares[0].problem))


def with_indices(taps: TableTime, programs: Sequence[PlannedProgram]) -> TableTime:
    """Indirect transfers need a table too, and a first load has to wait for it."""
    first_ns = taps.first_ns
    if programs[0].loads.is_indirect:
        first_ns += DMA_LATENCY_NS
    if any(program.loads.is_indirect or program.stores.is_indirect for program in programs):
        first_ns += DMA_STATIC_ISSUE_NS
    return taps._replace(first_ns=first_ns)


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
        taps: TableTime,
        build: Callable[[], list[PlannedJob]],
    ) -> float:
        """The score of a tiling with about so many jobs like each of the `typical` programs."""
        problem, programs = self.problem, [program for _, program in typical]
        if (overflow := max(program.overflow for program in programs)) > 1:
            return TOO_LARGE * overflow
        tables, costs = with_indices(taps, programs), [(n, job.cost) for n, job in typical]
        return self.offer(
            jobs_ns(tables, costs, problem.cores),
            sum(count * cost.instructions for count, cost in costs),
            lambda: _dealt(problem, method, tables, build()),
        )


def _dealt(
    problem: PassProblem, method: str, tables: TableTime, jobs: list[PlannedJob]
) -> list[PassShare]:
    """One stretch for each core, as consecutive jobs share matrices; or in turn, if faster."""

    def share(own: list[PlannedJob], table_loads: int = 1) -> PassShare:
        own_tables = tables._replace(later_ns=table_loads * tables.later_ns)
        ns = pipeline_ns(own_tables, [job.program.cost for job in own])
        return PassShare(problem, method, own, ns)

    if problem.cores == 1:
        return [share(jobs)]
    so_far = np.cumsum([job.times for job in jobs], axis=0)
    half = int(np.maximum(so_far, so_far[-1] - so_far).max(axis=1).argmin()) + 1
    in_turn = [share(own, 2) for own in deal(jobs, lambda job: max(job.times), problem.cores)]
    return min([share(jobs[:half]), share(jobs[half:])], in_turn, key=shares_score)
