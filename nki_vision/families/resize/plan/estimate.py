"""Formulas for the time of a pass, close enough to the cost model to choose among tilings."""

from collections.abc import Iterable, Sequence
from math import inf
from typing import NamedTuple

from nki_vision.cost import DMA_LATENCY_NS
from nki_vision.planning.patterns import ceil_div

# An instruction takes 0.35 ms to compile; this is its share of each of 175,000 launches.
_NS_PER_INSTRUCTION = 2
# A launch should stay within 8,000 instructions, about 5 s to compile, unless that costs a quarter
# of its speed. The loads of its tables are not counted yet.
_QUICK_TO_COMPILE, _LONG_COMPILE_PENALTY = 7800, 1.25
# DMA and compute get in each other's way by this share of the shorter, and by more once under
# four jobs fit on chip. Fitted to the model.
_FRICTION, _CROWDED_SHARE = 0.02, 0.25


class Work(NamedTuple):
    """Instructions on chip: each engine's time, their time from first to last, and their tiles."""

    tensor_ns: float = 0
    vector_ns: float = 0
    scalar_ns: float = 0
    serial_ns: float = 0
    instructions: float = 0
    nbytes: float = 0

    def times(self, count: float) -> "Work":
        return Work(*[count * each for each in self])

    @property
    def busiest_ns(self) -> float:
        return max(self.tensor_ns, self.vector_ns, self.scalar_ns)


def total(works: Iterable[Work]) -> Work:
    return Work(*map(sum, zip(*works)))


class Cost(NamedTuple):
    """One job's times in ns, its instructions and static DMA runs, and its share of SBUF.

    `compute` is the busiest engine's time; `drain` is how long after that the stores can start.
    """

    load: float
    compute: float
    drain: float
    store: float
    instructions: float
    runs: float
    sbuf_share: float

    def scaled(self, share: float) -> "Cost":
        """For a job with this share of the outputs, which loads as much."""
        return self._replace(compute=self.compute * share, store=self.store * share)


class TableTime(NamedTuple):
    """Loading one core's tables: until the first job can start, and then the rest."""

    first_ns: float
    later_ns: float


def score(ns: float, instructions: float) -> float:
    """What the planner minimises. Instructions also cost compile time, which the model omits."""
    is_long = instructions > _QUICK_TO_COMPILE
    return (ns + _NS_PER_INSTRUCTION * instructions) * (_LONG_COMPILE_PENALTY if is_long else 1)


def rough_ns(tables: TableTime, costs: Sequence[tuple[float, Cost]], cores: int) -> float:
    """The time of so many jobs of each cost, if loads, compute and stores overlap freely."""
    jobs = sum(count for count, _ in costs)
    share = ceil_div(jobs, cores) / jobs
    loads = share * sum(count * cost.load for count, cost in costs) + tables.later_ns
    compute = share * sum(count * cost.compute for count, cost in costs)
    stores = share * sum(count * cost.store for count, cost in costs)
    first, last = costs[0][1], costs[-1][1]
    slowest = max(
        loads + stores - DMA_LATENCY_NS,
        first.load + compute + last.drain + last.store,
        loads + last.compute + last.drain + last.store,
        first.load + first.compute + first.drain + stores,
    )
    friction = _FRICTION + max(first.sbuf_share - _CROWDED_SHARE, 0)
    return tables.first_ns + slowest + friction * min(compute, loads + stores) + 2 * DMA_LATENCY_NS


def pipeline_ns(tables: TableTime, costs: Sequence[Cost]) -> float:
    """When the last store lands. A store that is ready waits only for the next job's load."""
    dma, engine = tables.first_ns, 0.0
    loaded: list[float] = []
    stored: list[float] = []
    # Each further program brings its part of the tables.
    unseen = {id(cost) for cost in costs if cost is not costs[0]}
    table_ns = tables.later_ns / max(len(unseen), 1)

    def room_at(job: int, lead: int) -> float:
        """A job's tiles take the room of one that went before it."""
        earlier = job - max(int(1 / costs[job].sbuf_share), 1) - lead
        return 0 if earlier < 0 else stored[earlier] if earlier < len(stored) else inf

    for job, cost in enumerate(costs):
        ready = inf
        while True:
            if job < len(loaded) and ready == inf:
                engine = max(engine, loaded[job], room_at(job, 0)) + cost.compute
                ready = engine + cost.drain
            ahead = len(loaded)
            load_at = max(dma, room_at(ahead, 1)) if ahead < len(costs) else inf
            if ready <= load_at and (ahead > job + 1 or load_at > dma):
                break
            dma = load_at + costs[ahead].load + table_ns * (id(costs[ahead]) in unseen)
            unseen.discard(id(costs[ahead]))
            loaded.append(dma + DMA_LATENCY_NS)
        dma = max(dma, ready) + cost.store
        stored.append(dma + DMA_LATENCY_NS)
    return max(stored, default=0)
