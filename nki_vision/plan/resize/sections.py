"""Dealing jobs to cores, and grouping them into sections whose tables fit on chip together."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from nki_vision.hardware import DMA_LATENCY_NS, INT32, PARTITIONS
from nki_vision.plan.resize.estimate import pipeline_ns, table_ns
from nki_vision.plan.resize.jobs import Block, Job, Program
from nki_vision.plan.resize.moves import PLAIN
from nki_vision.plan.resize.problem import Problem


class Shelf:
    """Distinct blocks side by side, as they will lie in a table."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self.blocks: list[Block] = []
        self.starts: dict[Hashable, int] = {}
        self.width = 0

    @property
    def nbytes(self) -> int:
        return self.width * self.dtype.itemsize

    def nbytes_with(self, blocks: Iterable[Block]) -> int:
        extra = sum(block.width for block in blocks if block.key not in self.starts)
        return self.nbytes + extra * self.dtype.itemsize

    def place(self, blocks: Sequence[Block]) -> tuple[int, ...]:
        """The first column of each block, after adding those that are new."""
        for block in blocks:
            if block.key not in self.starts:
                self.starts[block.key] = self.width
                self.blocks.append(block)
                self.width += block.width
        return tuple(self.starts[block.key] for block in blocks)

    def contents(self) -> np.ndarray:
        table = np.zeros((PARTITIONS, self.width), self.dtype)
        for block in self.blocks:
            values, start = block.make(), self.starts[block.key]
            table[: len(values), start : start + block.width] = values
        return table


class Section:
    """Jobs that run while one shelf of indices and one of taps are on chip."""

    def __init__(self, taps_dtype: np.dtype[Any]) -> None:
        self.indices, self.taps = Shelf(INT32), Shelf(taps_dtype)
        self.columns: dict[Program, tuple[tuple[int, ...], tuple[int, ...]]] = {}
        self.jobs: list[Job] = []

    def has_room(self, program: Program, room: int) -> bool:
        if program in self.columns or not self.jobs:
            return True
        return (
            self.indices.nbytes_with(program.indices) + self.taps.nbytes_with(program.blocks)
            <= room
        )

    def add(self, job: Job) -> None:
        program = job.program
        if program not in self.columns:
            self.columns[program] = (
                self.indices.place(program.indices),
                self.taps.place(program.blocks),
            )
        self.jobs.append(job)


def _deal(jobs: list[Job], cores: int) -> list[list[Job]]:
    """One stretch for each core, as consecutive jobs share tables; or in turn, if faster."""
    if cores == 1:
        return [jobs]
    costs = [job.program.cost for job in jobs]
    times = np.array([(cost.load + cost.store, cost.compute) for cost in costs])
    so_far = times.cumsum(axis=0)
    half = int(np.maximum(so_far, so_far[-1] - so_far).max(axis=1).argmin()) + 1
    in_turn: list[list[Job]] = [[], []]
    busy = np.zeros((2, 2))
    for job, time in zip(jobs, times):
        core = int((busy + time).max(axis=1).argmin())
        in_turn[core].append(job)
        busy[core] += time
    options = [[jobs[:half], jobs[half:]], in_turn]
    return min(options, key=lambda hands: max(_jobs_ns(0, hand) for hand in hands))


def _jobs_ns(tables_ns: float, jobs: Sequence[Job]) -> float:
    if not jobs:
        return 0
    first = jobs[0].program
    if any(move.column != PLAIN for move in first.loads):
        tables_ns += DMA_LATENCY_NS
    return pipeline_ns(tables_ns, [job.program.cost for job in jobs])


class Pass:
    """A problem's jobs, as a list of sections for each core."""

    def __init__(self, problem: Problem, jobs: list[Job], taps_dtype: np.dtype[Any]) -> None:
        self.problem, self.taps_dtype = problem, taps_dtype
        self.method = jobs[0].program.method
        self.instructions = sum(job.program.cost.instructions for job in jobs)
        hands = _deal(jobs, problem.cores)
        self.cores = [self._sections(hand) for hand in hands]
        self.estimate_ns = max(
            _jobs_ns(self._tables_ns(sections), hand) for sections, hand in zip(self.cores, hands)
        )

    def _sections(self, jobs: list[Job]) -> list[Section]:
        sections: list[Section] = []
        for job in jobs:
            if not sections or not sections[-1].has_room(job.program, self.problem.table_bytes):
                sections.append(Section(self.taps_dtype))
            sections[-1].add(job)
        return sections

    def _tables_ns(self, sections: list[Section]) -> float:
        shelves = [shelf for section in sections for shelf in (section.indices, section.taps)]
        return sum(table_ns(self.problem.chip, shelf.nbytes) for shelf in shelves)
