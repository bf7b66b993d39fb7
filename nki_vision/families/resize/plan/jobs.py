"""What a method produces.

A *job* loads one tile, passes it through a few *stages* and stores the result. Jobs that differ
only in where they read and write share a *program*.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from nki_vision.families.resize import records
from nki_vision.families.resize.plan.problem import Dtype, PassProblem
from nki_vision.families.resize.plan.tables import Numbering
from nki_vision.families.resize.plan.transfers import Transfers
from nki_vision.planning.pipeline import JobCost


class StageWork(NamedTuple):
    """Instructions on chip: each engine's time, their time from first to last, and their tiles."""

    tensor_ns: float = 0
    vector_ns: float = 0
    scalar_ns: float = 0
    serial_ns: float = 0
    instructions: float = 0
    nbytes: float = 0

    def times(self, count: float) -> "StageWork":
        return StageWork(*[count * amount for amount in self])

    @property
    def busiest_ns(self) -> float:
        return max(self.tensor_ns, self.vector_ns, self.scalar_ns)


def total(works: Iterable[StageWork]) -> StageWork:
    return StageWork(*map(sum, zip(*works)))


@dataclass(eq=False)
class PlannedStage:
    """Makes a tile of `length` elements. Its price is quick to find, and its `record` is not."""

    method: str
    length: int
    dtype: Dtype
    work: StageWork
    record: Callable[[Numbering], Any]


class PlannedProgram:
    """`loads` fill a tile of `shape`."""

    def __init__(
        self,
        problem: PassProblem,
        shape: tuple[int, int],
        loads: Transfers,
        stages: Sequence[PlannedStage],
        stores: Transfers,
    ) -> None:
        self.shape, self.loads, self.stages, self.stores = shape, loads, stages, stores
        work, dma = total(stage.work for stage in stages), loads.usage.plus(stores.usage)
        self.nbytes = shape[1] * loads.dtype.itemsize + work.nbytes
        longest = max([shape[1], *(stage.length for stage in stages)])
        self.overflow = problem.overflow(self.nbytes, longest)
        self.cost = JobCost(
            loads.usage.dma_ns,
            work.busiest_ns,
            work.serial_ns - work.busiest_ns,
            stores.usage.dma_ns,
            work.instructions + dma.instructions,
            dma.runs,
            self.nbytes / problem.chip.sbuf_bytes,
        )

    def write(self) -> None:
        """Make its `record` and the `matrices` that this numbers, once a tiling is chosen."""
        number = self.matrices = Numbering()
        loads, stores = self.loads.records(number), self.stores.records(number)
        stages = tuple(
            records.ResizeStage(stage.method, stage.length, stage.dtype.name, stage.record(number))
            for stage in self.stages
        )
        self.record = records.ResizeProgram(
            *self.shape, self.loads.dtype.name, *loads, stages, *stores
        )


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
    jobs: list[PlannedJob]
    estimate_ns: float

    @property
    def instructions(self) -> float:
        return sum(job.program.cost.instructions for job in self.jobs)
