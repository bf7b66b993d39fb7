"""The time of unlike jobs that each load a tile, compute and store, beside the loads of tables."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from nki_vision.cost import DMA_LATENCY_NS
from nki_vision.planning.estimate import exposed_share, overlapped_ns
from nki_vision.planning.patterns import ceil_div


class JobCost(NamedTuple):
    """One job's times in ns, its instructions and static DMA runs, and its share of SBUF.

    `compute` is the busiest engine's time; `drain` is how long after that the stores can start.
    A job in several `parts` starts on the first while it loads the others, and stores likewise.
    """

    load: float
    compute: float
    drain: float
    store: float
    instructions: float
    runs: float
    sbuf_share: float
    parts: int = 1

    def scaled(self, share: float) -> "JobCost":
        """For a job with this share of the outputs, which loads as much."""
        return self._replace(compute=self.compute * share, store=self.store * share)


class TableTime(NamedTuple):
    """Loading one core's tables: until the first job can start, and then the rest."""

    first_ns: float
    later_ns: float


def jobs_ns(tables: TableTime, costs: Sequence[tuple[float, JobCost]], cores: int = 1) -> float:
    """The slower core's time for so many jobs of each cost, in this order."""
    if not costs:
        return 0
    jobs = sum(count for count, _ in costs)
    share = ceil_div(jobs, cores) / jobs
    loads = share * sum(count * cost.load for count, cost in costs) + tables.later_ns
    compute = share * sum(count * cost.compute for count, cost in costs)
    stores = share * sum(count * cost.store for count, cost in costs)
    first, last = costs[0][1], costs[-1][1]
    # Loads, compute and stores each wait for the rest of the first job and of the last.
    before_compute, after_compute = first.load / first.parts, last.drain + last.store / last.parts
    busiest = max(loads + stores, compute)
    slowest = max(
        loads + stores - DMA_LATENCY_NS,
        before_compute + compute + after_compute,
        loads + last.compute / last.parts + after_compute,
        before_compute + first.compute / first.parts + first.drain + stores,
    )
    ramp_ns = tables.first_ns + 2 * DMA_LATENCY_NS + slowest - busiest
    return overlapped_ns(loads + stores, compute, ramp_ns, exposed_share(first.sbuf_share))


def pipeline_ns(tables: TableTime, costs: Sequence[JobCost]) -> float:
    """When the last store lands, found by playing one core's jobs: slower, and closer.

    A store that is ready waits only for the next job's load.
    """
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
            dma = load_at + costs[ahead].load + (table_ns if id(costs[ahead]) in unseen else 0)
            unseen.discard(id(costs[ahead]))
            loaded.append(dma + DMA_LATENCY_NS)
        dma = max(dma, ready) + cost.store
        stored.append(dma + DMA_LATENCY_NS)
    return max(stored, default=0)
