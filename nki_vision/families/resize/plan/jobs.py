"""What a method produces.

A *job* loads one tile, passes it through a few *stages* and stores the result. Jobs that differ
only in where they read and write share a *program*.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import inf
from typing import Any, NamedTuple, Protocol

from nki_vision.cost import DMA_LATENCY_NS, DMA_STATIC_ISSUE_NS, LAUNCH_NS
from nki_vision.families.resize import records
from nki_vision.families.resize.plan.estimate import Cost, TableTime, Work, rough_ns, score, total
from nki_vision.families.resize.plan.problem import Dtype, Problem
from nki_vision.families.resize.plan.tables import Matrix, Numbering
from nki_vision.families.resize.plan.transfers import Transfers
from nki_vision.hardware import PARTITIONS
from nki_vision.planning.search import TOO_LARGE
from nki_vision.planning.transfers import price_ranges

# A bound ranks behind a price that is near it, or a search would walk towards what it cannot price.
_BOUND_TO_GUESS = 1.5
# What a tiling must stand to gain, as a share of the latency and in ns. A price takes about half a
# millisecond, so a small call is planned in tens of milliseconds and a large one in hundreds.
_LEAST_GAIN, _GAIN_FOR_A_PRICE, _NS_FOR_A_PRICE = 0.01, 0.0003, 20
_MOST_PRICES = 300


class Stage(Protocol):
    """Makes a tile of `length` elements. Its price is quick to find, and its record is not."""

    length: int
    work: Work

    def record(self, number: Numbering) -> Any: ...


class Tile(NamedTuple):
    partitions: int
    length: int
    dtype: Dtype


class Written(NamedTuple):
    """A program as the kernel reads it, with the matrices that it numbers."""

    record: Any
    indices: list[Matrix]
    taps: list[Matrix]


class Program:
    def __init__(
        self, tile: Tile, loads: Transfers, stages: Sequence[Stage], stores: Transfers
    ) -> None:
        self.tile, self.loads, self.stages, self.stores = tile, loads, stages, stores
        problem, work = loads.problem, total(stage.work for stage in stages)
        nbytes = tile.length * tile.dtype.itemsize + work.nbytes
        self.overflow = problem.overflow(
            nbytes, max([tile.length, *(each.length for each in stages)])
        )
        self.cost = Cost(
            loads.traffic.ns,
            work.busiest_ns,
            work.serial_ns - work.busiest_ns,
            stores.traffic.ns,
            loads.traffic.transfers + work.instructions + stores.traffic.transfers,
            loads.traffic.runs + stores.traffic.runs,
            nbytes / problem.chip.sbuf_bytes,
        )

    @cached_property
    def written(self) -> Written:
        indices, taps, tile = Numbering(), Numbering(), self.tile
        record = records.Program(
            tile.partitions,
            tile.length,
            tile.dtype.name,
            *self.loads.records(indices),
            tuple(stage.record(taps) for stage in self.stages),
            *self.stores.records(indices),
        )
        return Written(record, indices.matrices, taps.matrices)


class Job(NamedTuple):
    program: Program
    src_base: int
    dst_base: int


class TapsLoad(NamedTuple):
    """The taps in each partition: their dtype, the first job's columns, and one core's in all."""

    dtype: Dtype
    first_columns: float = 0
    columns: float = 0


class Candidate(NamedTuple):
    """A tiling with a rough price. Building its jobs takes time, and gives a closer price."""

    score: float
    instructions: float
    method: str
    taps_dtype: Dtype
    tables: TableTime
    build: Callable[[], list[Job]]


class Ranking:
    """The tilings of a problem that were priced, by any method."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.best = problem, inf
        self.candidates: list[Candidate] = []

    def guess(self, dma_ns: float, compute_ns: float, priced: int) -> float | None:
        """A score for a tiling that takes at least these times, if it is not worth pricing.

        The more a search has `priced`, the more it must stand to gain. That bounds it by a count,
        not by the clock, so that every host gets the same plan.
        """
        cores, one_way = self.problem.cores, DMA_STATIC_ISSUE_NS + DMA_LATENCY_NS
        bound = max(dma_ns / cores + DMA_LATENCY_NS, compute_ns / cores + 2 * one_way)
        wanted = (_LEAST_GAIN + priced * _GAIN_FOR_A_PRICE) * (
            LAUNCH_NS + bound
        ) + priced * _NS_FOR_A_PRICE
        is_spent = priced > _MOST_PRICES and self.best < inf
        return inf if is_spent else bound * _BOUND_TO_GUESS if bound + wanted >= self.best else None

    def add(
        self,
        method: str,
        typical: Sequence[tuple[float, Program]],
        taps: TapsLoad,
        build: Callable[[], list[Job]],
    ) -> float:
        """The score of a tiling with about so many jobs like each of the `typical` programs."""
        if (overflow := max(program.overflow for _, program in typical)) > 1:
            return TOO_LARGE * overflow
        first_ns = self._table_ns(taps.first_columns * taps.dtype.itemsize)
        later_ns = max(self._table_ns(taps.columns * taps.dtype.itemsize) - first_ns, 0)
        first_ns += DMA_LATENCY_NS * typical[0][1].loads.is_indirect
        if any(each.loads.is_indirect or each.stores.is_indirect for _, each in typical):
            first_ns += DMA_STATIC_ISSUE_NS
        tables, costs = TableTime(first_ns, later_ns), [(n, each.cost) for n, each in typical]
        instructions = sum(count * cost.instructions for count, cost in costs)
        price = score(rough_ns(tables, costs, self.problem.cores), instructions)
        self.candidates.append(Candidate(price, instructions, method, taps.dtype, tables, build))
        self.best = min(self.best, price)
        return price

    def _table_ns(self, nbytes: float) -> float:
        return price_ranges(self.problem.chip, (PARTITIONS,), 1, int(nbytes)).ns if nbytes else 0
