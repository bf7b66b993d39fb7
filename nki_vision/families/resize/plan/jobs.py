"""What a method produces.

A *job* loads one tile, passes it through a few *stages* and stores the result. Jobs that differ
only in where they read and write share a *program*.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from nki_vision.families.resize import records
from nki_vision.families.resize.plan.problem import Dtype, PassProblem
from nki_vision.families.resize.plan.tables import Numbering, TapMatrix, TapsFormat
from nki_vision.families.resize.plan.work import StageWork, total
from nki_vision.planning.pipeline import JobCost
from nki_vision.planning.transfers import Traffic


class PlannedStage(Protocol):
    """Makes a tile of `length` elements. Its price is quick to find, and its record is not."""

    length: int
    work: StageWork

    def record(self, number: Numbering) -> Any: ...


class PlannedTransfers(Protocol):
    """A job's loads, or its stores. The records are the plain ones and the indirect ones."""

    traffic: Traffic
    is_indirect: bool

    def records(self, number: Numbering) -> tuple[tuple[Any, ...], tuple[Any, ...]]: ...


class LoadedTile(NamedTuple):
    """The loads may leave out some of its last `spare` elements."""

    partitions: int
    length: int
    dtype: Dtype
    spare: int = 0


class WrittenProgram(NamedTuple):
    """A program as the kernel reads it, with the indices and the taps that it numbers."""

    record: Any
    matrices: tuple[list[TapMatrix], list[TapMatrix]]


class PlannedProgram:
    def __init__(
        self,
        problem: PassProblem,
        tile: LoadedTile,
        loads: PlannedTransfers,
        stages: Sequence[PlannedStage],
        stores: PlannedTransfers,
    ) -> None:
        self.tile, self.loads, self.stages, self.stores = tile, loads, stages, stores
        work = total(stage.work for stage in stages)
        self.nbytes = tile.length * tile.dtype.itemsize + work.nbytes
        longest = max([tile.length, *(stage.length for stage in stages)])
        self.overflow = problem.overflow(self.nbytes, longest)
        self.cost = JobCost(
            loads.traffic.ns,
            work.busiest_ns,
            work.serial_ns - work.busiest_ns,
            stores.traffic.ns,
            loads.traffic.transfers + work.instructions + stores.traffic.transfers,
            loads.traffic.runs + stores.traffic.runs,
            self.nbytes / problem.chip.sbuf_bytes,
        )

    @cached_property
    def written(self) -> WrittenProgram:
        indices, taps, tile = Numbering(), Numbering(), self.tile
        record = records.ResizeProgram(
            tile.partitions,
            tile.length,
            tile.length - tile.spare,
            tile.dtype.name,
            *self.loads.records(indices),
            tuple(stage.record(taps) for stage in self.stages),
            *self.stores.records(indices),
        )
        return WrittenProgram(record, (indices.matrices, taps.matrices))


class PlannedJob(NamedTuple):
    program: PlannedProgram
    src_base: int
    dst_base: int

    @property
    def times(self) -> tuple[float, float]:
        """How long it holds DMA, and its busiest engine."""
        cost = self.program.cost
        return cost.load + cost.store, cost.compute


@dataclass(frozen=True, eq=False)
class PassShare:
    """What one core does in one pass."""

    problem: PassProblem
    method: str
    taps: TapsFormat
    jobs: list[PlannedJob]
    estimate_ns: float

    @property
    def instructions(self) -> float:
        return sum(job.program.cost.instructions for job in self.jobs)
