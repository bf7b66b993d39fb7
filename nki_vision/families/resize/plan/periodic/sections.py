"""From the stretches of an axis to a launch: a tiling for each, shared between the cores."""

from typing import NamedTuple

import numpy as np

from nki_vision import cost
from nki_vision.families.resize import periodic_records as records
from nki_vision.families.resize.plan.modes import Nearest
from nki_vision.families.resize.plan.periodic import products, stretches
from nki_vision.families.resize.plan.periodic.patterns import Blend
from nki_vision.families.resize.plan.periodic.problem import NS_PER_INSTRUCTION, Method, Problem
from nki_vision.families.resize.plan.periodic.runs import Runs
from nki_vision.families.resize.plan.periodic.stretches import Stretch
from nki_vision.families.resize.plan.periodic.tiles import Price, Stages, Tiling, tilings
from nki_vision.hardware import MAX_FREE_COUNT, Target, TensorSpec
from nki_vision.planning import transfers
from nki_vision.planning.limits import MAX_INSTRUCTIONS
from nki_vision.planning.plan import Plan

_MAIN_SHARE = 1 / 4  # of the axis: such a stretch is tiled for both cores, and as if it ran alone
_MOST_BUILT = 3  # units whose table is made for one stretch; only a lack of room needs a second
_MOST_SECTIONS = 512  # Each takes about a millisecond to plan.
_SHIFTS_CHUNK = 1 << 15  # outputs, whose temporaries stay in cache


class Sections(NamedTuple):
    """`repeating` holds the forward stretches, and `tilings` cover the results, longest first."""

    problem: Problem
    repeating: list[Stretch]
    tilings: list[Tiling]
    price: Price

    @property
    def blends(self) -> bool:
        return isinstance(self.repeating[0].pattern, Blend)

    @property
    def strategy(self) -> str:
        if isinstance(self.problem.rule, Nearest):
            return "periodic-copy"
        return "periodic-blend" if self.blends else "periodic-matmul"

    def plan(self) -> Plan:
        problem, size = self.problem, self.problem.rows * self.problem.inner
        tables = [each.method.table.ravel() for each in self.tilings if each.method.table.size]
        program = records.Program(
            out_size=size * problem.results,
            inner=problem.inner,
            backward=problem.backward,
            is_trn1=problem.chip.is_trn1,
            static=transfers.is_static(self.price.runs),
            cores=self._by_core(),
        )
        return Plan(
            kernel="resize.periodic.kernel.periodic",
            target=Target(problem.chip, problem.cores),
            inputs=(TensorSpec((size * problem.sources, 1), problem.dtype),),
            outputs=(TensorSpec((size * problem.results, 1), problem.dtype),),
            tables=(np.concatenate(tables)[:, None] if tables else None, self._shifts()),
            program=program,
            strategy=self.strategy,
            estimate_us=(cost.LAUNCH_NS + self.price.ns) / 1000,
        )

    def _by_core(self) -> tuple[tuple[records.Section, ...], ...]:
        """Each tile goes to the core that has had less to do."""
        cores: list[list[records.Section]] = [[] for _ in range(self.problem.cores)]
        busy, offset = [0.0] * len(cores), 0
        for tiling in self.tilings:
            work, tiles = tiling.method.record(tiling.segment, offset), list(tiling.tiles())
            offset += tiling.method.table.size
            load, compute, store = tiling.price().total
            shares: list[list[records.Tile]] = [[] for _ in cores]
            for tile in tiles:
                core = busy.index(min(busy))
                shares[core].append(tile)
                busy[core] += max(load + store, compute) * tiling.cores / len(tiles)
            both = (None, work) if isinstance(work, records.Runs) else (work, None)
            for sections, share in zip(cores, shares):
                if share:
                    sections.append(records.Section(*both, tiling.dst.length, tuple(share)))
        return tuple(map(tuple, cores))

    def _shifts(self) -> np.ndarray | None:
        if not self.blends:
            return None
        shifts = np.zeros((self.problem.rule.out_len, 1), self.problem.table_dtype)
        for start, end, _, pattern in self.repeating:
            assert isinstance(pattern, Blend)
            for low in range(start, end, _SHIFTS_CHUNK):
                high = min(low + _SHIFTS_CHUNK, end)
                shifts[low:high, 0] = pattern.shifts(np.arange(low, high))
        return shifts


def sections(problem: Problem, repeating: list[Stretch]) -> Sections | None:
    """None if most of the axis does not repeat, or if a period does not fit on chip."""
    found = [stretches.transposed(each) for each in repeating] if problem.backward else repeating
    pending, done = stretches.covering(found, problem.results), []
    if 2 * sum(each.length for each in pending if each.pattern) < problem.results:
        return None
    pending.sort(key=lambda each: each.pattern is not None)  # If one of these fails, all is lost.
    while pending:
        start, end, _, pattern = stretch = pending.pop()
        if best := _best(problem, stretch):
            done.append(best)
        elif pattern or end - start == 1 or len(done) > _MOST_SECTIONS:
            return None
        else:
            middle = (start + end) // 2
            pending += [Stretch.plain(start, middle), Stretch.plain(middle, end)]
    done.sort(key=lambda each: -each.method.stretch.length)
    prices = [each.price() for each in done]
    shares = [each.cores / problem.cores for each in done]
    price = Price(
        Stages(*np.dot(shares, [each.total for each in prices]).tolist()),
        prices[0].first,
        sum(each.instructions for each in prices),
        sum(each.runs for each in prices),
    )
    if price.instructions > MAX_INSTRUCTIONS:
        return None
    return Sections(problem, repeating, done, price)


def _best(problem: Problem, stretch: Stretch) -> Tiling | None:
    is_main = stretch.length > _MAIN_SHARE * problem.results

    def score(tiling: Tiling) -> float:
        price = tiling.price()
        if is_main:
            return price.score
        # Its transfers add to the others', and about half of its compute hides behind them.
        load, compute, store = price.total
        return load + store + compute / 2 + NS_PER_INSTRUCTION * price.instructions

    if stretch.period.outputs * problem.inner > MAX_FREE_COUNT:
        return None
    methods: list[Method] = []
    if isinstance(problem.rule, Nearest):
        methods.append(Runs(problem, stretch))
    else:
        methods += products.candidates(problem, stretch)[:_MOST_BUILT]
    for method in methods:
        if not method.may_fit():
            continue
        method.build()
        if best := min(tilings(method, problem.cores if is_main else 1), key=score, default=None):
            return best
    return None
