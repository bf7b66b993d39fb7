"""Choosing the method and tiling of one pass, and dealing its jobs to the cores."""

from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from nki_vision.families.resize.plan import segments
from nki_vision.families.resize.plan.estimate import pipeline_ns, score
from nki_vision.families.resize.plan.jobs import Candidate, Job, Ranking
from nki_vision.families.resize.plan.matmul import folded
from nki_vision.families.resize.plan.matmul import splits as matmul
from nki_vision.families.resize.plan.problem import Dtype, Problem
from nki_vision.families.resize.plan.strided import tilings as strided
from nki_vision.planning.limits import check_instructions

_SHORTLIST_MARGIN = 1.2  # rough prices are seldom further off than this
# Building stops by a count of its work, not by the clock, so that every host gets the same plan.
# The count is in jobs, of which this many take about 50 ms.
_MOST_EFFORT = 4000
_PROGRAM_EFFORT = 20


@dataclass(frozen=True, eq=False)
class Share:
    """What one core does in one pass."""

    problem: Problem
    method: str
    taps_dtype: Dtype
    jobs: list[Job]
    estimate_ns: float

    @property
    def instructions(self) -> float:
        return sum(job.program.cost.instructions for job in self.jobs)


def best_pass(problem: Problem) -> list[Share] | None:
    """Build the few tilings with the best rough price, and keep the best by the closer one."""
    ranking = Ranking(problem)
    # The likelier winner goes first, as its price spares the others most of their search.
    is_plain = problem.averages or all(taps.is_unweighted for taps in problem.tables)
    for method in (
        (strided, matmul, folded, segments) if is_plain else (matmul, folded, strided, segments)
    ):
        method.search(ranking)
    if not ranking.candidates:
        return None
    by_score = {each.score: each for each in sorted(ranking.candidates, key=attrgetter("score"))}
    check_instructions(by_score[ranking.best].instructions)
    built, effort = [], 0
    for candidate in by_score.values():
        if effort > _MOST_EFFORT or candidate.score > ranking.best * _SHORTLIST_MARGIN:
            break
        jobs = candidate.build()
        effort += len(jobs) + _PROGRAM_EFFORT * len({job.program for job in jobs})
        built.append(_dealt(problem, candidate, jobs))
    return min(built, key=_score)


def _score(shares: list[Share]) -> float:
    instructions = sum(share.instructions for share in shares)
    return score(max(share.estimate_ns for share in shares), instructions)


def _dealt(problem: Problem, candidate: Candidate, jobs: list[Job]) -> list[Share]:
    """One stretch for each core, as consecutive jobs share matrices; or in turn, if faster."""

    def share(own: list[Job], table_loads: int = 1) -> Share:
        tables = candidate.tables._replace(later_ns=table_loads * candidate.tables.later_ns)
        ns = pipeline_ns(tables, [job.program.cost for job in own])
        return Share(problem, candidate.method, candidate.taps_dtype, own, ns)

    if problem.cores == 1:
        return [share(jobs)]
    costs = [job.program.cost for job in jobs]
    times = np.array([(cost.load + cost.store, cost.compute) for cost in costs])
    so_far = times.cumsum(axis=0)
    half = int(np.maximum(so_far, so_far[-1] - so_far).max(axis=1).argmin()) + 1
    in_turn: list[list[Job]] = [[], []]
    busy = [0.0, 0.0]
    for job, time in zip(jobs, times.max(axis=1).tolist()):
        core = int(busy[1] < busy[0])
        in_turn[core].append(job)
        busy[core] += time
    return min(
        [share(jobs[:half]), share(jobs[half:])], [share(own, 2) for own in in_turn], key=_score
    )
