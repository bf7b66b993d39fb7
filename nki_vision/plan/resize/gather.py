"""Tilings for one long axis whose taps do not repeat: each partition gathers its own segment.

GpSimd is slow, but it needs no pattern and fills the partitions even from a single row.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from nki_vision.hardware import (
    DMA_LATENCY_NS,
    DMA_MIN_NS,
    FLOAT32,
    MIN_CYCLES,
    PARTITIONS,
    RESULT_CYCLES,
    gather_cycles,
)
from nki_vision.plan.common.patterns import ceil_div, offsets_of
from nki_vision.plan.resize.dims import Dim
from nki_vision.plan.resize.estimate import (
    Compute,
    Cost,
    Traffic,
    cycles,
    job_cost,
    rough_price,
    table_ns,
)
from nki_vision.plan.resize.jobs import Block, Candidate, Job, Program, index_blocks
from nki_vision.plan.resize.moves import Mover, transfer_ns
from nki_vision.plan.resize.problem import Problem
from nki_vision.plan.resize.search import ladder
from nki_vision.plan.resize.taps.cuts import Cut, TapCut

_FEW_SEGMENTS = 8192
_BYTES_FOR_A_TAP = 8  # its index and its weight; and again, the value and its product


class Gather(NamedTuple):
    """`picks` numbers the indices. A tap that an output lacks picks a zero after the `window`."""

    window: int
    outputs: int
    width: int
    picks: int
    weighted: bool


class _Tiling:
    """The axis as `segments` of one length, and then what is left over, an output at a time."""

    def __init__(self, problem: Problem, segments: int) -> None:
        self.problem, self.segments = problem, segments
        self.outer, self.axis, _ = problem.axes([problem.outer])
        self.taps = problem.tables[0]
        self.length, self.rest = divmod(self.taps.out_len, segments)
        self.weighted = not (self.taps.is_copy and problem.src_dtype == problem.dst_dtype)

    def candidate(self) -> Candidate | None:
        problem, taps, inner = self.problem, self.taps, self.problem.inner
        picks = self.length * taps.width * inner
        if picks * _BYTES_FOR_A_TAP > problem.table_bytes:
            return None
        starts = np.arange(self.segments) * self.length
        reach = int((taps.first[starts + self.length - 1] - taps.first[starts]).max()) + taps.width
        nbytes = (reach + self.length) * inner * 4 + picks * _BYTES_FOR_A_TAP
        if problem.overflow(nbytes, max(reach * inner + 1, picks)) > 1:
            return None
        costs = [(self._job_count(self.segments), self._cost(reach * inner, self.length * inner))]
        if self.rest:
            costs.append((self._job_count(self.rest), self._cost(taps.width * inner, inner)))
        sets = ceil_div(self.segments, PARTITIONS) / problem.cores
        start_ns = (
            DMA_MIN_NS + DMA_LATENCY_NS + table_ns(problem.chip, 4 * picks * (1 + self.weighted))
        )
        busy = max(costs[0][1].load + costs[0][1].store, costs[0][1].compute)
        later_tables = max(sets - 1, 0) * max(start_ns - busy / 2, 0)
        return Candidate(
            *rough_price(start_ns + later_tables, costs, problem.cores), FLOAT32, self._jobs
        )

    def _job_count(self, segments: int) -> int:
        return ceil_div(segments, PARTITIONS) * -(
            -self.problem.outer // max(PARTITIONS // segments, 1)
        )

    def _cost(self, window: int, outputs: int) -> Cost:
        problem, chip, picks = self.problem, self.problem.chip, outputs * self.taps.width
        gather = gather_cycles(picks) / chip.gpsimd_ghz
        vector = (cycles(1) + self.weighted * cycles(3 * picks)) / chip.vector_ghz
        busy = gather + vector if chip.generation == 2 else max(gather, vector)
        load = transfer_ns(chip, PARTITIONS, [Dim(window, 1, 1)], problem.src_dtype.itemsize, True)
        store = transfer_ns(
            chip, PARTITIONS, [Dim(outputs, 1, 1)], problem.dst_dtype.itemsize, True
        )
        nbytes = 4 * (window + outputs) + _BYTES_FOR_A_TAP * picks
        work = Compute(
            busy, gather + vector - busy + 3 * RESULT_CYCLES, 2 + 2 * self.weighted, nbytes
        )
        return job_cost(chip, Traffic(load, 1), work, Traffic(store, 1))

    def _jobs(self) -> list[Job]:
        done = self.segments * self.length
        cut = TapCut(self.axis, np.r_[0 : done : self.length, done : self.taps.out_len])
        jobs = []
        for group in (np.arange(self.segments), np.arange(self.segments, cut.blocks)):
            for first in range(0, len(group), PARTITIONS):
                blocks = group[first : first + PARTITIONS]
                rows, outer = PARTITIONS // len(blocks), self.problem.outer
                programs = {
                    count: self._program(cut, blocks, count)
                    for count in {min(rows, outer), outer % rows} - {0}
                }
                for row in range(0, outer, rows):
                    bases = row * self.outer.src_stride, row * self.outer.dst_stride
                    jobs.append(Job(programs[min(rows, outer - row)], *bases))
        return jobs

    def _program(self, cut: Cut, blocks: np.ndarray, rows: int) -> Program:
        problem, inner, mover = self.problem, self.problem.inner, Mover(self.problem.chip)
        window, length = max(int(cut.in_len[blocks].max()), 1), int(cut.out_len[blocks[0]])
        starts = np.minimum(cut.in_start[blocks], self.taps.in_len - window)
        src = offsets_of([np.arange(rows) * self.outer.src_stride, starts * inner])
        dst = offsets_of([np.arange(rows) * self.outer.dst_stride, cut.out_start[blocks] * inner])
        loads, _ = mover.moves([src], [Dim(window * inner, 1, 1)], 0, problem.src_dtype.itemsize)
        stores, _ = mover.moves([dst], [Dim(length * inner, 1, 1)], 0, problem.dst_dtype.itemsize)
        width, key = length * inner * self.taps.width, (int(blocks[0]), rows)
        picks, weights = (
            Block(
                key,
                width,
                partial(self._table, cut.out_start[blocks], length, starts, window, rows, which),
            )
            for which in (0, 1)
        )
        work = Gather(
            window * inner, length * inner, self.taps.width, len(mover.columns), self.weighted
        )
        indices, blocks_of_taps = (*index_blocks(mover.columns), picks), (weights,) * self.weighted
        cost = self._cost(window * inner, length * inner)
        return Program(
            "gather",
            (len(src), window * inner + 1),
            problem.src_dtype,
            loads,
            work,
            stores,
            indices,
            blocks_of_taps,
            cost,
        )

    def _table(
        self,
        out_starts: np.ndarray,
        length: int,
        starts: np.ndarray,
        window: int,
        rows: int,
        which: int,
    ) -> np.ndarray:
        """The indices or the weights, as `[partition, output, inner, tap]`."""
        taps, inner = self.taps, self.problem.inner
        outs = out_starts[:, None] + np.arange(length)
        weights = taps.weights[outs][:, :, None, :].repeat(inner, axis=2)
        table = weights
        if which == 0:
            places = (taps.first[outs] - starts[:, None])[:, :, None, None] + np.arange(taps.width)
            table = np.where(
                weights != 0, places * inner + np.arange(inner)[:, None], window * inner
            )
        return np.tile(table.reshape(len(outs), -1), (rows, 1))


def candidates(problem: Problem) -> list[Candidate]:
    if len(problem.tables) != 1:
        return []
    (taps,) = problem.tables
    outputs = taps.out_len
    counts = {*ladder(min(outputs, PARTITIONS)), outputs}
    counts |= {PARTITIONS * count for count in ladder(outputs // PARTITIONS) if count}
    # Thousands of tiny segments never win, and take long to measure.
    work = max(taps.in_len, outputs * taps.width) * problem.inner
    counts = {count for count in counts if count <= max(_FEW_SEGMENTS, work // MIN_CYCLES)}
    found = (_Tiling(problem, segments).candidate() for segments in sorted(counts))
    return [each for each in found if each is not None]
