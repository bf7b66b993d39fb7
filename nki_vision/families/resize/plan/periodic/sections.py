"""From the stretches of a long axis to a pass: a tiling for each, shared between the cores."""

from collections.abc import Sequence
from typing import NamedTuple

from nki_vision.families.resize.plan.jobs import PassShare
from nki_vision.families.resize.plan.modes import BoxRule, Nearest, Rule
from nki_vision.families.resize.plan.periodic import products, stretches
from nki_vision.families.resize.plan.periodic.copies import SegmentCopies
from nki_vision.families.resize.plan.periodic.periods import drift, repeating_stretches
from nki_vision.families.resize.plan.periodic.problem import LongAxis, SegmentMethod
from nki_vision.families.resize.plan.periodic.stretches import Stretch, StretchWeights
from nki_vision.families.resize.plan.periodic.tiles import StretchTiling, tilings
from nki_vision.families.resize.plan.problem import PassProblem
from nki_vision.families.resize.plan.search import allowance
from nki_vision.hardware import FLOAT32, MAX_FREE_COUNT
from nki_vision.planning.cores import deal
from nki_vision.planning.estimate import score
from nki_vision.planning.limits import MAX_INSTRUCTIONS
from nki_vision.planning.patterns import ceil_div
from nki_vision.planning.pipeline import TableTime, jobs_ns

_MAIN_SHARE = 1 / 4  # of the axis: such a stretch is tiled for both cores, and as if it ran alone
_MOST_BUILT = 3  # units whose table is made for one stretch; only a lack of room needs a second
_MOST_STRETCHES = 512  # Each takes about a millisecond to plan.


class PeriodicPass(NamedTuple):
    """It `binds` if its weights are not quite the rule's, and float32 could show the difference.

    Both directions must then take it, so that backward stays the adjoint of forward.
    """

    shares: list[PassShare]
    binds: bool


def periodic_pass(bare: PassProblem, rules: Sequence[Rule]) -> PeriodicPass | None:
    """None unless only one axis changes, most of it repeats, and a period fits on chip."""
    problem = LongAxis.of(bare, rules)
    if not problem or not (repeating := repeating_stretches(problem)):
        return None
    chosen = _tilings(problem, repeating)
    if not chosen or sum(tiling.instructions for tiling in chosen) > MAX_INSTRUCTIONS:
        return None
    rule, (first_ns, *later_ns) = problem.rule, [tiling.table_ns for tiling in chosen]
    tables = TableTime(first_ns, sum(later_ns) / problem.cores)
    method = "periodic-copy" if isinstance(rule, Nearest) else "periodic-matmul"
    every_job = [(job, tiling) for tiling in chosen for job in tiling.jobs()]
    shares = []
    for own in deal(every_job, lambda pair: max(pair[0].times), problem.cores):
        ns = jobs_ns(tables, [(tiling.parts, tiling.part_cost) for _, tiling in own])
        jobs = [job for job, _ in own]
        shares.append(PassShare(problem, method, problem.product.format, jobs, ns))
    rounds = not isinstance(rule, (BoxRule, Nearest)) and drift(rule, repeating[0].period) > 0
    return PeriodicPass(shares, rounds and problem.src_dtype == FLOAT32)


def _tilings(problem: LongAxis, repeating: list[Stretch]) -> list[StretchTiling] | None:
    """They cover the results, the longest first."""
    found = list(map(stretches.transposed, repeating)) if problem.backward else repeating
    pending, done = stretches.covering(found, problem.results), []
    if 2 * sum(stretch.length for stretch in pending if stretch.pattern) < problem.results:
        return None
    pending.sort(key=lambda stretch: stretch.pattern is not None)  # If one fails, all is lost.
    while pending:
        start, end, _, pattern = stretch = pending.pop()
        if best := _best(problem, stretch):
            done.append(best)
        elif pattern or end - start == 1 or len(done) > _MOST_STRETCHES:
            return None
        else:
            middle = (start + end) // 2
            pending += [Stretch.plain(start, middle), Stretch.plain(middle, end)]
    return sorted(done, key=lambda tiling: -tiling.method.stretch.length)


def _best(problem: LongAxis, stretch: Stretch) -> StretchTiling | None:
    is_main = stretch.length > _MAIN_SHARE * problem.results
    cores = problem.cores if is_main else 1

    def points(tiling: StretchTiling) -> float:
        part = tiling.part_cost
        if is_main:
            parts = ceil_div(tiling.tiles, cores) * tiling.parts
            ns = jobs_ns(TableTime(tiling.table_ns, 0), [(parts, part)])
        else:  # Its transfers add to the others', and about half of its compute hides behind them.
            ns = tiling.tiles * tiling.parts * (part.load + part.store + part.compute / 2)
        return score(ns, tiling.instructions, allowance(problem))

    if stretch.period.outputs * problem.inner > MAX_FREE_COUNT:
        return None
    methods: Sequence[SegmentMethod]
    if isinstance(problem.rule, Nearest):
        weights = StretchWeights(problem.rule, stretch, stretch.period.outputs, problem.backward)
        methods = [SegmentCopies(problem, stretch, weights)]
    else:
        methods = products.candidates(problem, stretch)[:_MOST_BUILT]
    for method in filter(SegmentMethod.may_fit, methods):
        method.build()
        if best := min(tilings(method, cores), key=points, default=None):
            return best
    return None
