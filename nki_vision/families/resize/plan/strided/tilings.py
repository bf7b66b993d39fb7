"""Tilings in which each slot of a partition holds a whole box, resized through strided views.

Nothing is multiplied by a zero tap, so this serves nearest, and any batch of small planes. The
boxes of a tile are of one kind on every axis.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from math import inf, prod
from typing import NamedTuple

import numpy as np

from nki_vision import cost
from nki_vision.families.resize.plan.jobs import PlannedJob, PlannedProgram
from nki_vision.families.resize.plan.problem import PassProblem
from nki_vision.families.resize.plan.search import TilingSearch
from nki_vision.families.resize.plan.strided.stages import StridedStages
from nki_vision.families.resize.plan.taps.cuts import Cut, Kinds, TapAxis, box_dims
from nki_vision.families.resize.plan.taps.table import Taps
from nki_vision.families.resize.plan.transfers import Transfers, strips_of
from nki_vision.hardware import FLOAT32, PARTITIONS
from nki_vision.planning.patterns import ceil_div, offsets_of
from nki_vision.planning.pipeline import TableTime
from nki_vision.planning.search import TOO_LARGE, descend, ladder
from nki_vision.planning.transfers import price_ranges

_MOST_KINDS = 27  # a first, a middle and a last block on each of three axes
_MOST_DISTINCT_OUTPUTS = 256  # each takes instructions of its own in every job
_MOST_SLOTS = 512
_MOST_PLANES_IN_A_BOX = 64  # with the slots, enough planes of one element to fill a job
_MOST_BLOCKS = 8192  # sorting more into kinds takes time, which only a large tensor repays
_LONG_AXIS = 1 << 16  # past it, fewer lengths are tried
_EFFORT_OF_A_PRICE = 100  # outputs that are sorted into groups in the time that a tile is priced
_NO_TAPS = Taps(1, np.zeros(1, int), np.zeros(1, int), np.zeros((1, 1), FLOAT32))


def add_tilings(search: TilingSearch) -> None:
    problem = search.problem
    outer, *others = axes = problem.axes([problem.outer])
    # The boxes of a chosen tiling are listed, so a huge batch of small planes has several in each.
    fitting = problem.job_bytes // (16 * (outer.src_stride + outer.dst_stride))
    fewest = min(problem.outer // _MOST_BLOCKS, fitting, _MOST_PLANES_IN_A_BOX)
    planes = [n for n in ladder(min(problem.outer, _MOST_PLANES_IN_A_BOX)) if n >= fewest]
    options = [list(map(outer.cut, planes)), *(_cuts(problem, axis) for axis in others)]
    if all(options):
        # Thin blocks on the leading axes, and the longest on the rest.
        starts = [
            (1, *(cuts[0 if at < thin else -1] for at, cuts in enumerate(options)))
            for thin in range(1, len(axes))
        ]
        descend([ladder(_MOST_SLOTS), *options], starts, _StridedTilings(search).price)


def _cuts(problem: PassProblem, axis: TapAxis) -> list[Cut]:
    """The cuts worth trying, shortest first."""
    whole = axis.out_len
    lengths = halves = {ceil_div(whole, 2**power) for power in range(whole.bit_length() + 1)}
    if axis.taps is None:
        return [axis.cut(length) for length in sorted(lengths)]
    period, is_long = axis.taps.period, whole > _LONG_AXIS
    lengths = {period * count for count in ladder(whole // period, coarse=is_long)}
    lengths |= {1} if is_long else {1, 2, 4, 8, *halves}
    most = max(_MOST_BLOCKS, max(problem.src_size, problem.dst_size) // 2048)
    cuts = [axis.cut(n) for n in sorted(lengths) if n <= problem.job_bytes and whole // n <= most]
    repeats = axis.taps.is_copy and most >= whole > axis.in_len and axis.taps.count.all()
    return [axis.by_source, *cuts] if repeats else cuts


class _EqualTiles(NamedTuple):
    """A `number` of tiles that hold the boxes of some `kinds`, from the `first` on."""

    kinds: Kinds
    first: int
    number: int
    partitions: int
    slots: int


def _tiles(cuts: Sequence[Cut], slots: int) -> Iterator[_EqualTiles]:
    """Boxes of one kind fill whole tiles, then some slots of one, and then some partitions."""
    for kinds in product(*(range(len(cut.counts)) for cut in cuts)):
        boxes, first = prod(cut.counts[kind] for cut, kind in zip(cuts, kinds)), 0
        full, rest = divmod(boxes, PARTITIONS * slots)
        shapes = (
            (full, PARTITIONS, slots),
            (1, PARTITIONS, rest // PARTITIONS),
            (1, rest % PARTITIONS, 1),
        )
        for shape in filter(all, shapes):
            yield _EqualTiles(kinds, first, *shape)
            first += prod(shape)


def _offsets(cuts: Sequence[Cut], kinds: Kinds, boxes: int) -> np.ndarray:
    """Where the first `boxes` of a kind lie in the input, and in the output."""
    places, most = [], boxes
    for cut, kind in zip(reversed(cuts), reversed(kinds)):
        places.append(cut.locate(cut.first_of(kind, most)))
        most = ceil_div(most, cut.counts[kind])
    src, dst, _ = zip(*reversed(places))
    return np.stack([offsets_of(list(side))[:boxes] for side in (src, dst)])


class _StridedTilings:
    def __init__(self, search: TilingSearch) -> None:
        self.search, self.problem = search, search.problem
        self.stages = StridedStages(search.problem)

    def price(self, slots: int, *cuts: Cut) -> float:
        problem = self.problem
        src_bytes = prod(cut.window for cut in cuts) * problem.src_dtype.itemsize
        dst_bytes = prod(cut.longest for cut in cuts) * problem.dst_dtype.itemsize
        if (overflow := problem.overflow(slots * max(src_bytes, dst_bytes))) > 1:
            return TOO_LARGE * (1 + overflow)
        if prod(len(cut.counts) for cut in cuts) > _MOST_KINDS:
            return inf
        priced = self.stages.effort // _EFFORT_OF_A_PRICE
        if guess := self.search.bound(*self._least_ns(cuts, slots), priced):
            return guess
        typical = []
        for kinds, _, count, partitions, used in _tiles(cuts, slots):
            offsets = _offsets(cuts, kinds, partitions * used).reshape(2, partitions, used)
            self.stages.effort += _EFFORT_OF_A_PRICE + used
            typical.append((count, self._program(cuts, kinds, *offsets)))
        build = partial(self._jobs, cuts, slots)
        return self.search.add("strided", typical, TableTime(0, 0), build)

    def _least_ns(self, cuts: Sequence[Cut], slots: int) -> tuple[float, float]:
        """For DMA and for Vector, a lower bound from the runs, additions and instructions."""
        problem, chip, dma_ns, vector_cycles = self.problem, self.problem.chip, 0.0, 0.0
        tables = [cut.table(cut.counts.index(max(cut.counts))) for cut in cuts if cut.axis.taps]
        if any(table.distinct_outputs > _MOST_DISTINCT_OUTPUTS for table in tables):
            return inf, inf
        steps = sum(table.distinct_outputs for table in tables if table.width > 1)
        # Most modes take an instruction for each tap; a reduction takes half a cycle.
        terms = sum(
            (table.width - 1) * min(table.out_len / max(table.in_len, 1), 1) for table in tables
        )
        for kinds, _, count, partitions, used in _tiles(cuts, slots):
            boxes = box_dims(cuts, kinds)
            sizes = [used * prod(dim.length for dim in dims) for dims in boxes]
            for dims, size, dtype in zip(boxes, sizes, (problem.src_dtype, problem.dst_dtype)):
                if size:
                    run = dims[-1].length if len(dims) > 1 else size
                    moved = price_ranges(chip, (partitions,), size / run, run * dtype.itemsize)
                    dma_ns += count * moved.dma_ns
            if sizes[0]:
                vector_cycles += count * max(min(sizes) * terms / 2, steps * cost.MIN_CYCLES)
        return dma_ns, vector_cycles / chip.vector_ghz

    def _program(
        self, cuts: Sequence[Cut], kinds: Kinds, src: np.ndarray, dst: np.ndarray
    ) -> PlannedProgram:
        problem, (partitions, slots) = self.problem, src.shape
        in_lens, out_lens = zip(*(cut.lengths[kind] for cut, kind in zip(cuts, kinds)))
        tables = {1 + at: cut.table(kinds[at]) for at, cut in enumerate(cuts) if cut.axis.taps}
        shape, sources = [slots, *in_lens], strips_of(src)
        if not all(in_lens):
            shape, tables, sources = [slots * prod(out_lens), 1], {1: _NO_TAPS}, []
        in_box, out_box = box_dims(cuts, kinds)
        return PlannedProgram(
            problem,
            (partitions, max(slots * prod(in_lens), 1)),
            Transfers(problem, sources, in_box, problem.src_dtype),
            self.stages.of(shape, tables, problem.src_dtype, problem.dst_dtype),
            Transfers(problem, strips_of(dst), out_box, problem.dst_dtype),
        )

    def _jobs(self, cuts: Sequence[Cut], slots: int) -> list[PlannedJob]:
        jobs = []
        for kinds, first, count, partitions, used in _tiles(cuts, slots):
            programs: dict[bytes, PlannedProgram] = {}
            every = _offsets(cuts, kinds, first + count * partitions * used)[:, first:]
            for offsets in np.split(every, count, axis=1):
                bases = offsets.min(axis=1, keepdims=True)
                offsets = (offsets - bases).reshape(2, partitions, used)
                if (key := offsets.tobytes()) not in programs:
                    programs[key] = self._program(cuts, kinds, *offsets)
                jobs.append(PlannedJob(programs[key], *bases.ravel().tolist()))
        return jobs
