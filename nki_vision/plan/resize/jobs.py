"""What a strategy produces, and the formula that estimates its time.

A *job* loads one tile, computes on it and stores the result. Jobs that differ only in where they
read and write share a *program*.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nki_vision.hardware import (
    DMA_LATENCY_NS,
    FAST_STRIDE_BYTES,
    MIN_CYCLES,
    PARTITIONS,
    Chip,
)
from nki_vision.plan.resize.moves import Move

_NS_PER_INSTRUCTION = 2


class Block(NamedTuple):
    """Columns of a table that a program reads. Equal keys mean equal contents."""

    key: Hashable
    width: int
    make: Callable[[], np.ndarray]


class Cost(NamedTuple):
    """One job's times in ns. `compute` is its busiest engine's, `drain` what the others add."""

    load: float
    compute: float
    drain: float
    store: float
    instructions: float


@dataclass(frozen=True, eq=False)
class Program:
    """`work` is what the kernel function of `method` reads; `blocks` are the taps that it numbers.

    `indices` are int32 blocks: the moves' columns of offsets first, then any that `work` numbers.
    """

    method: str
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    loads: tuple[Move, ...]
    work: tuple[Any, ...]
    stores: tuple[Move, ...]
    indices: tuple[Block, ...]
    blocks: tuple[Block, ...]
    cost: Cost


class Job(NamedTuple):
    program: Program
    src_base: int
    dst_base: int


class Candidate(NamedTuple):
    """A tiling with a rough price. Building its jobs takes time, and gives a closer price."""

    rough_ns: float
    jobs: float
    instructions: float
    taps_dtype: np.dtype[Any]
    build: Callable[[], list[Job]]

    @property
    def score(self) -> float:
        return score(self.rough_ns, self.instructions)


def score(ns: float, instructions: float) -> float:
    """What the planner minimises. Instructions also cost compile time, which the model omits."""
    return ns + _NS_PER_INSTRUCTION * instructions


def index_blocks(columns: dict[bytes, int]) -> tuple[Block, ...]:
    def block(column: bytes) -> Block:
        return Block(column, 1, lambda: np.frombuffer(column, np.int32)[:, None])

    return tuple(map(block, columns))


def cycles(elements: float, stride_bytes: int = 0) -> float:
    """How long an instruction holds its engine, given its widest innermost stride."""
    return max(MIN_CYCLES, elements * (2 if stride_bytes > FAST_STRIDE_BYTES else 1))


def table_ns(chip: Chip, nbytes: float) -> float:
    """Loading `nbytes` of tables into each partition."""
    return chip.dma_ns(PARTITIONS, int(nbytes), PARTITIONS) if nbytes else 0


def pipeline_ns(tables: float, first: Cost, total: Cost, last: Cost) -> float:
    """When the last store lands, if loads, compute and stores overlap as far as they can."""
    first_done = first.load + DMA_LATENCY_NS + first.compute + first.drain
    slowest = max(
        total.load + total.store,
        first.load + DMA_LATENCY_NS + total.compute + last.drain + last.store,
        total.load + DMA_LATENCY_NS + last.compute + last.drain + last.store,
        first_done + total.store,
    )
    # Near a tie the stages get in each other's way, so the runner-up counts a little.
    friction = 0.03 * min(total.compute, total.load + total.store)
    return tables + slowest + friction + DMA_LATENCY_NS


def rough_price(
    tables: float, costs: Sequence[tuple[float, Cost]], cores: int
) -> tuple[float, float, float]:
    """The time, jobs and instructions of so many jobs of each cost, dealt to `cores` cores."""
    jobs = sum(count for count, _ in costs)
    total = Cost(*map(sum, zip(*([count * part for part in cost] for count, cost in costs))))
    share = -(-jobs // cores) / jobs if cores > 1 else 1
    mine = Cost(*(share * part for part in total))
    return pipeline_ns(tables, costs[0][1], mine, costs[-1][1]), jobs, total.instructions


def total_cost(jobs: Sequence[Job]) -> Cost:
    return Cost(*map(sum, zip(*(job.program.cost for job in jobs))))
