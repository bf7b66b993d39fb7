"""From the stretches of a long axis to a pass: a tiling for each, shared between the cores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nki_vision.families.resize.plan.jobs import PassShare, PlannedStage
from nki_vision.families.resize.plan.modes import BoxRule, Nearest, Rule
from nki_vision.families.resize.plan.periodic import products
from nki_vision.families.resize.plan.periodic.problem import LongAxis
from nki_vision.families.resize.plan.periodic.stretches import (
    Stretch,
    StretchWeights,
    drift,
    stretches_of,
)
from nki_vision.families.resize.plan.periodic.tiles import StretchMethod, StretchTiling, tilings
from nki_vision.families.resize.plan.problem import PassProblem
from nki_vision.families.resize.plan.search import with_indices
from nki_vision.families.resize.plan.strided.steps import AxisGroups, StridedStage
from nki_vision.families.resize.plan.taps.table import Taps
from nki_vision.hardware import FLOAT32, MAX_FREE_COUNT, MAX_FREE_STRIDE
from nki_vision.planning.cores import deal
from nki_vision.planning.limits import MAX_INSTRUCTIONS
from nki_vision.planning.pipeline import TableTime, jobs_ns

_MOST_BUILT = 3  # units whose table is made for one stretch; only a lack of room needs a second
_MOST_STRETCHES = 512  # Each takes a few milliseconds to plan.


class PeriodicPass(NamedTuple):
    """It `binds` if its weights are not quite the rule's, and float32 could show the difference.

    Both directions must then take it, so that backward stays the adjoint of forward.
    """

    shares: list[PassShare]
    binds: bool


def periodic_pass(bare: PassProblem, rules: Sequence[Rule]) -> PeriodicPass | None:
    """None unless only one axis changes, most of it repeats, and a period fits on chip."""
    problem = LongAxis.of(bare, rules)
    if not problem or not (pending := stretches_of(problem)):
        return None
    rule, chosen = problem.rule, []
    pending.sort(key=lambda stretch: stretch.pattern is not None)  # If one fails, all is lost.
    period = next(stretch.pattern.period for stretch in pending if stretch.pattern)
    rounds = not isinstance(rule, (BoxRule, Nearest)) and drift(rule, period) > 0
    while pending:
        start, end, _, pattern = stretch = pending.pop()
        if found := _tiled(problem, stretch):
            chosen.append(found)
        elif pattern or end - start == 1 or len(chosen) > _MOST_STRETCHES:
            return None
        else:
            middle = (start + end) // 2
            pending += [Stretch.plain(start, middle), Stretch.plain(middle, end)]
    chosen.sort(key=lambda found: -found.method.stretch.length)
    jobs = [job for tiling in chosen for job in tiling.jobs()]
    if sum(job.program.cost.instructions for job in jobs) > MAX_INSTRUCTIONS:
        return None
    first_ns, *later_ns = [tiling.method.table_ns for tiling in chosen]
    tables = with_indices(TableTime(first_ns, sum(later_ns) / problem.cores), [jobs[0].program])
    name = "periodic-copy" if isinstance(rule, Nearest) else "periodic-matmul"
    shares = [
        PassShare(problem, name, own, jobs_ns(tables, [(1, job.program.cost) for job in own]))
        for own in deal(jobs, lambda job: max(job.times), problem.cores)
    ]
    return PeriodicPass(shares, rounds and problem.src_dtype == FLOAT32)


def _tiled(problem: LongAxis, stretch: Stretch) -> StretchTiling | None:
    if stretch.period.outputs * problem.inner > MAX_FREE_COUNT:
        return None
    methods: Sequence[StretchMethod]
    if isinstance(problem.rule, Nearest):
        methods = [_PeriodCopies(StretchWeights(problem, stretch))]
    else:
        methods = products.candidates(problem, stretch)[:_MOST_BUILT]
    for method in (method for method in methods if method.most_periods > 0):
        method.build()
        if best := min(tilings(method), key=StretchTiling.score, default=None):
            return best
    return None


class _PeriodCopies(StretchMethod):
    """Nearest and its gradient: the strided steps of one period, in every period."""

    longest = MAX_FREE_STRIDE

    def build(self) -> None:
        first = self.weights.first - self.weights.start
        count = self.weights.end - self.weights.first
        ones = np.arange(count.max(initial=1)) < count[:, None]
        self._groups = AxisGroups(Taps(self.weights.window(1), first, count, ones.astype(FLOAT32)))

    def stage(self, periods: int, partitions: int) -> PlannedStage:
        problem, dtype, inner = self.problem, self.problem.src_dtype, self.problem.inner
        shape, pitch = (periods, self.weights.window(1), inner), self.stretch.period.inputs * inner
        return StridedStage(problem, shape, {1: self._groups}, dtype, dtype, pitch=pitch)
