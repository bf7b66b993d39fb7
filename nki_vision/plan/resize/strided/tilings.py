"""Tilings in which each partition holds whole blocks, and every axis is resized by strided views.

Nothing is multiplied by a zero tap, so this serves nearest, and any batch of small planes. Blocks
of one kind on every axis are the *lanes* of a tile: 128 partitions times a few slots.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from math import inf, prod

import numpy as np

from nki_vision.hardware import (
    DMA_LATENCY_NS,
    DMA_MIN_NS,
    DMA_RUN_MIN_NS,
    FLOAT32,
    MIN_CYCLES,
    PARTITIONS,
    Chip,
)
from nki_vision.plan.common.patterns import ceil_div, offsets_of
from nki_vision.plan.resize.dims import Dim, merged
from nki_vision.plan.resize.estimate import Traffic, job_cost, rough_price
from nki_vision.plan.resize.jobs import Candidate, Job, Program, index_blocks
from nki_vision.plan.resize.moves import Mover, transfer_ns
from nki_vision.plan.resize.problem import Problem
from nki_vision.plan.resize.search import TOO_LARGE, Point, descend, ladder
from nki_vision.plan.resize.strided.blocks import Lane, Recipes
from nki_vision.plan.resize.taps.cuts import Axis, Cut

_MOST_KINDS = 27
_MOST_SLOTS = 512
_MOST_BLOCKS = 8192
_MOST_DISTINCT_OUTPUTS = 256
_LONG_AXIS = 1 << 16
_BY_SOURCE = 0
_BOUND_TO_GUESS = 1.5
_MOST_EFFORT = 40_000  # keeps planning well under a second
_LANE_EFFORT = 60


def _lengths(problem: Problem, axis: Axis, is_outer: bool) -> list[int]:
    """The block lengths worth trying, shortest first."""
    whole = axis.out_len
    if is_outer:
        return sorted({*ladder(min(whole, 64))})
    halves = {ceil_div(whole, 2**power) for power in range(whole.bit_length() + 1)}
    if axis.taps is None:
        return sorted(halves)
    period = axis.taps.period
    lengths = {period * count for count in ladder(whole // period, coarse=whole > _LONG_AXIS)}
    lengths |= {1} if whole > _LONG_AXIS else {1, 2, 4, 8, *halves}
    if axis.taps.is_copy and whole > axis.in_len and axis.taps.count.all():
        lengths.add(_BY_SOURCE)
    # Sorting blocks into kinds takes time, which only a large tensor repays.
    most = max(_MOST_BLOCKS, max(problem.src_size, problem.dst_size) // 2048)
    return sorted(
        n for n in lengths if n <= min(whole, problem.job_bytes) and whole // max(n, 1) <= most
    )


def _tiles(lanes: int, slots: int) -> list[tuple[int, int, int]]:
    """(how many, partitions, slots) of the tiles that hold `lanes` lanes."""
    full, rest = divmod(lanes, PARTITIONS * slots)
    tiles = [
        (full, PARTITIONS, slots),
        (1, PARTITIONS, rest // PARTITIONS),
        (1, rest % PARTITIONS, 1),
    ]
    return [tile for tile in tiles if all(tile)]


def _even_spacing(steps: Sequence[tuple[int, int]]) -> list[Dim]:
    """Lanes as dimensions, from each axis's (blocks, step). A negative step is an uneven one."""
    return merged(Dim(blocks, step, step) for blocks, step in steps)


def _is_indirect(spacing: list[Dim]) -> bool:
    one_tile = prod(dim.length for dim in spacing) <= PARTITIONS
    return len(spacing) > 1 + one_tile or any(dim.stride < 0 for dim in spacing)


def _least_ns(problem: Problem, cuts: Sequence[Cut], slots: int) -> float:
    """A lower bound from the bytes, additions and instructions of a tiling."""
    chip, src_size, dst_size = problem.chip, problem.src_dtype.itemsize, problem.dst_dtype.itemsize
    in_run = out_run = 1
    for cut in reversed(cuts):
        in_run, out_run = in_run * cut.window, out_run * cut.longest
        if cut.blocks > 1:
            break
    # The shortest run that keeps DMA at full speed sets the price of a shorter one.
    full_run = DMA_RUN_MIN_NS * chip.dma_engine_bytes_per_ns
    src_ns = max(src_size, full_run / (in_run * slots)) * PARTITIONS / chip.bytes_per_ns
    dst_ns = max(dst_size, full_run / (out_run * slots)) * PARTITIONS / chip.bytes_per_ns
    changed = [(cut, cut.axis.taps) for cut in cuts if cut.axis.taps]
    adds = sum(taps.additions / min(taps.in_len, taps.out_len) for _, taps in changed)
    steps = sum(
        cut.distinct_outputs * min(taps.additions / taps.out_len, 1) for cut, taps in changed
    )
    dma = vector = 0.0
    for kinds in product(*(zip(cut.counts, cut.lengths) for cut in cuts)):
        lanes = in_len = out_len = smaller = 1
        for count, (window, outputs) in kinds:
            lanes, in_len, out_len = lanes * count, in_len * window, out_len * outputs
            smaller *= min(window, outputs)
        for count, _, used in _tiles(lanes, slots):
            dma += count * max(DMA_MIN_NS * bool(in_len), used * in_len * src_ns)
            dma += count * max(DMA_MIN_NS, used * out_len * dst_ns)
            vector += count * max(used * smaller * adds, steps * MIN_CYCLES * bool(in_len))
    return max(dma + DMA_LATENCY_NS, vector / chip.vector_ghz + 2 * DMA_LATENCY_NS) / problem.cores


def _traffic(
    chip: Chip,
    spacing: list[Dim],
    partitions: int,
    slots: int,
    dims: list[Dim],
    length: int,
    itemsize: int,
) -> Traffic:
    """One tile's transfers, for lanes of `length` elements. Evenly spaced slots share one."""
    if not length:
        return Traffic(0, 0)
    moves = slots
    if (
        slots > 1
        and spacing[-1].stride >= 0
        and (len(spacing) == 1 or spacing[-1].length % slots == 0)
    ):
        moves, dims = 1, merged([Dim(slots, spacing[-1].stride, length), *dims])
    return Traffic(
        moves * transfer_ns(chip, partitions, dims, itemsize, _is_indirect(spacing)), moves
    )


class _Tilings:
    def __init__(self, problem: Problem, best: float) -> None:
        self.problem, self.best = problem, best
        self.axes = problem.axes([problem.outer])
        self.options = [_lengths(problem, axis, axis is self.axes[0]) for axis in self.axes]
        self.slots = ladder(_MOST_SLOTS)
        self.found: list[Candidate] = []
        self._recipes = Recipes()
        self._lanes: dict[tuple[object, ...], Lane] = {}

    def starts(self) -> Iterator[Point]:
        """Thin blocks on the leading axes, and the longest on the rest."""
        for thin in range(1, len(self.axes)):
            picks = [0 if at < thin else len(each) - 1 for at, each in enumerate(self.options)]
            yield (*picks, 0)

    def price(self, point: Point) -> float:
        """The score of a tiling. One that cannot win gets a bound, which is far quicker to find."""
        lengths = [options[at] for options, at in zip(self.options, point)]
        cuts = [
            axis.cut(n) if n != _BY_SOURCE else axis.by_source
            for axis, n in zip(self.axes, lengths)
        ]
        slots, problem = self.slots[point[-1]], self.problem
        src_bytes = prod(cut.window for cut in cuts) * problem.src_dtype.itemsize
        dst_bytes = prod(cut.longest for cut in cuts if cut.window > 1) * problem.dst_dtype.itemsize
        overflow = problem.overflow(slots * max(src_bytes, dst_bytes), 0)
        if overflow > 1:
            return TOO_LARGE * (1 + overflow)
        if prod(len(cut.counts) for cut in cuts) > _MOST_KINDS or any(
            cut.distinct_outputs > _MOST_DISTINCT_OUTPUTS for cut in cuts
        ):
            return inf
        bound = _least_ns(problem, cuts, slots)
        if bound > self.best:
            return bound * _BOUND_TO_GUESS
        if (
            self._recipes.effort + len(self._lanes) * _LANE_EFFORT > _MOST_EFFORT
            and self.best < inf
        ):
            return inf
        score = self._rough(cuts, slots)
        self.best = min(self.best, score if score < TOO_LARGE else inf)
        return score

    def _rough(self, cuts: Sequence[Cut], slots: int) -> float:
        problem = self.problem
        costs, start_ns = [], 0.0
        for kinds in product(*(range(len(cut.counts)) for cut in cuts)):
            lane = self._lane(cuts, kinds)
            overflow = problem.overflow(slots * lane.nbytes, slots * lane.longest)
            if overflow > 1:
                return TOO_LARGE * overflow
            src, dst = (
                _even_spacing(each)
                for each in zip(*(cut.spacing[k] for cut, k in zip(cuts, kinds)))
            )
            lanes = prod(dim.length for dim in src)
            if _is_indirect(src):
                start_ns = DMA_MIN_NS + DMA_LATENCY_NS
            for count, partitions, used in _tiles(lanes, slots):
                load = _traffic(
                    problem.chip,
                    src,
                    partitions,
                    used,
                    lane.in_box,
                    lane.in_len,
                    problem.src_dtype.itemsize,
                )
                store = _traffic(
                    problem.chip,
                    dst,
                    partitions,
                    used,
                    lane.out_box,
                    lane.out_len,
                    problem.dst_dtype.itemsize,
                )
                costs.append((count, job_cost(problem.chip, load, lane.compute(used), store)))
        rough = rough_price(start_ns, costs, problem.cores)
        self.found.append(Candidate(*rough, FLOAT32, partial(self._jobs, cuts, slots)))
        return self.found[-1].score

    def _lane(self, cuts: Sequence[Cut], kinds: Sequence[int]) -> Lane:
        key = tuple(
            cut.table(kind).key if cut.axis.taps else cut.lengths[kind]
            for cut, kind in zip(cuts, kinds)
        )
        if key not in self._lanes:
            self._lanes[key] = Lane(self.problem, cuts, kinds, self._recipes)
        return self._lanes[key]

    def _jobs(self, cuts: Sequence[Cut], slots: int) -> list[Job]:
        jobs = []
        for kinds in product(*(range(len(cut.counts)) for cut in cuts)):
            lane, mine = (
                self._lane(cuts, kinds),
                [cut.kinds == kind for cut, kind in zip(cuts, kinds)],
            )
            src = offsets_of(
                [cut.in_start[at] * cut.axis.src_stride for cut, at in zip(cuts, mine)]
            )
            dst = offsets_of(
                [cut.out_start[at] * cut.axis.dst_stride for cut, at in zip(cuts, mine)]
            )
            programs: dict[bytes, Program] = {}
            start = 0
            for count, partitions, used in _tiles(len(src), slots):
                stages = lane.stages(used)
                for _ in range(count):
                    offsets = np.stack(
                        [each[start : start + partitions * used] for each in (src, dst)]
                    )
                    start += partitions * used
                    bases = offsets.min(axis=1, keepdims=True)
                    offsets = (offsets - bases).reshape(2, partitions, used)
                    if (key := offsets.tobytes()) not in programs:
                        programs[key] = self._program(lane, stages, *offsets)
                    jobs.append(Job(programs[key], *bases.ravel().tolist()))
        return jobs

    def _program(
        self, lane: Lane, stages: tuple[object, ...], src: np.ndarray, dst: np.ndarray
    ) -> Program:
        problem, mover, (partitions, slots) = self.problem, Mover(self.problem.chip), src.shape
        sources = list(src.T) if lane.in_len else []
        loads, load = mover.moves(sources, lane.in_box, lane.in_len, problem.src_dtype.itemsize)
        stores, store = mover.moves(
            list(dst.T), lane.out_box, lane.out_len, problem.dst_dtype.itemsize
        )
        cost = job_cost(problem.chip, load, lane.compute(slots), store)
        shape = (partitions, max(slots * lane.in_len, 1))
        return Program(
            "strided",
            shape,
            problem.src_dtype,
            loads,
            stages,
            stores,
            index_blocks(mover.columns),
            (),
            cost,
        )


def candidates(problem: Problem, best: float) -> list[Candidate]:
    """Tilings that may beat the score `best`."""
    tilings = _Tilings(problem, best)
    if all(tilings.options):
        descend([*map(len, tilings.options), len(tilings.slots)], tilings.starts(), tilings.price)
    return tilings.found
