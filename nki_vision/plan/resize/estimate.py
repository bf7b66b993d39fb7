"""Formulas for the time of a pass, close enough to the cost model to choose among tilings."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from nki_vision.hardware import DMA_LATENCY_NS, FAST_STRIDE_BYTES, MIN_CYCLES, PARTITIONS, Chip
from nki_vision.plan.common.patterns import ceil_div

_NS_PER_INSTRUCTION = 2


class Traffic(NamedTuple):
    """A job's loads, or its stores."""

    ns: float
    moves: float


class Compute(NamedTuple):
    """A job's work on chip: the busiest engine's time, and what the others and waiting add.

    `nbytes` counts all its tiles. Results appear throughout the last `yielding` share of the work.
    """

    busy_ns: float
    drain_ns: float
    instructions: float
    nbytes: float
    yielding: float = 0


class Cost(NamedTuple):
    """One job's times in ns, and the share of SBUF that its tiles take one after another.

    `compute` is the busiest engine's time; `drain` is how long after that the stores can start.
    """

    load: float
    compute: float
    drain: float
    store: float
    instructions: float
    sbuf_share: float


def job_cost(chip: Chip, loads: Traffic, work: Compute, stores: Traffic) -> Cost:
    early = min(work.busy_ns * work.yielding, stores.ns) * (1 - 1 / max(stores.moves, 1))
    instructions = loads.moves + work.instructions + stores.moves
    share = work.nbytes / chip.sbuf_bytes
    return Cost(loads.ns, work.busy_ns, work.drain_ns - early, stores.ns, instructions, share)


def score(ns: float, instructions: float) -> float:
    """What the planner minimises. Instructions also cost compile time, which the model omits."""
    return ns + _NS_PER_INSTRUCTION * instructions


def cycles(elements: float, stride_bytes: int = 0) -> float:
    """How long an instruction holds its engine, given its widest innermost stride."""
    return max(MIN_CYCLES, elements * (2 if stride_bytes > FAST_STRIDE_BYTES else 1))


def table_ns(chip: Chip, nbytes: float) -> float:
    """Loading `nbytes` of tables into each partition."""
    return chip.dma_ns(PARTITIONS, int(nbytes), PARTITIONS) if nbytes else 0


def rough_price(
    start_ns: float, costs: Sequence[tuple[float, Cost]], cores: int
) -> tuple[float, float]:
    """The time and instructions of so many jobs of each cost, if stages overlap freely."""
    jobs = sum(count for count, _ in costs)
    share = ceil_div(jobs, cores) / jobs
    total = Cost(*map(sum, zip(*([count * part for part in cost] for count, cost in costs))))
    loads, compute, stores = share * total.load, share * total.compute, share * total.store
    first, last = costs[0][1], costs[-1][1]
    slowest = max(
        loads + stores - DMA_LATENCY_NS,
        first.load + compute + last.drain + last.store,
        loads + last.compute + last.drain + last.store,
        first.load + first.compute + first.drain + stores,
    )
    # Near a tie the stages get in each other's way, and more so when few jobs fit on chip.
    friction = (0.02 + max(first.sbuf_share - 0.25, 0)) * min(compute, loads + stores)
    return start_ns + slowest + friction + 2 * DMA_LATENCY_NS, total.instructions


def pipeline_ns(start_ns: float, costs: Sequence[Cost]) -> float:
    """When the last store lands. DMA takes a store that is ready before it takes the next load."""
    dma, engine = start_ns, 0.0
    loaded: list[float] = []
    stored: list[float] = []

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
            load_at = max(dma, room_at(len(loaded), 1)) if len(loaded) < len(costs) else inf
            if ready <= load_at:
                break
            dma = load_at + costs[len(loaded)].load
            loaded.append(dma + DMA_LATENCY_NS)
        dma = max(dma, ready) + cost.store
        stored.append(dma + DMA_LATENCY_NS)
    return stored[-1]
