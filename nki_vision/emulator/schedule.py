"""When each instruction starts: as soon as it is ready and its resources free, earliest first."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from typing import NamedTuple

from nki_vision.emulator.compute import clock_ghz, is_trn1
from nki_vision.emulator.core import Core
from nki_vision.emulator.dependencies import find_waits
from nki_vision.hardware import DMA_LATENCY_NS, LAUNCH_NS, RESULT_CYCLES

ENGINES = ("dma", "tensor", "vector", "scalar", "gpsimd")
_SBUF_PORT, _PSUM_PORT = 1 << len(ENGINES), 2 << len(ENGINES)


class Event(NamedTuple):
    """One instruction holding its engine. Time starts after the launch."""

    core: int
    engine: str
    name: str
    start_ns: float
    duration_ns: float


@dataclass(frozen=True)
class Timeline:
    """A launch under the cost model. `busy_us` is by engine, on the slower core."""

    latency_us: float
    instructions: int
    busy_us: dict[str, float]
    events: tuple[Event, ...] = field(repr=False)


def timeline(cores: Sequence[Core]) -> Timeline:
    events: list[Event] = []
    finishes = []
    for core in cores:
        schedule = _Schedule(core)
        schedule.run()
        finishes.append(max(schedule.moments, default=0.0))
        for (name, engine, duration_ns, _), start_ns in zip(core.instructions, schedule.starts):
            events.append(Event(core.index, engine, name, start_ns, duration_ns))
    busy_us = dict.fromkeys(ENGINES, 0.0)
    for instruction in cores[finishes.index(max(finishes))].instructions:
        busy_us[instruction.engine] += instruction.duration_ns / 1000
    return Timeline((LAUNCH_NS + max(finishes)) / 1000, len(events), busy_us, tuple(events))


def _resources(core: Core, engine: str, touches_psum: bool) -> int:
    """What an instruction holds, as bits."""
    held = 1 << ENGINES.index(engine)
    if is_trn1(core) and engine in ("vector", "gpsimd"):
        held |= _SBUF_PORT
    if is_trn1(core) and engine in ("vector", "scalar") and touches_psum:
        held |= _PSUM_PORT
    return held


class _Schedule:
    """A simulation of one core. Nodes and moments are those of `dependencies`."""

    def __init__(self, core: Core) -> None:
        self.instructions = core.instructions
        self.waits = find_waits(core)
        self.blockers = [len(waits) for waits in self.waits]
        self.followers: list[list[int]] = [[] for _ in self.waits]
        for node, waits in enumerate(self.waits):
            for moment in waits:
                self.followers[moment >> 1].append(node)
        held = {(e, psum): _resources(core, e, psum) for e in ENGINES for psum in (False, True)}
        self.needs = [held[engine, psum] for _, engine, _, psum in core.instructions]
        self.result_ns = {e: RESULT_CYCLES / clock_ghz(core.chip, e) for e in ENGINES if e != "dma"}
        self.result_ns["dma"] = DMA_LATENCY_NS
        self.moments = [0.0] * (2 * len(self.waits))
        self.starts = [0.0] * len(core.instructions)
        # A heap of (time, n): instruction n becomes ready or, if n < 0, resources -n become free.
        self.agenda = [(0.0, node) for node, count in enumerate(self.blockers) if count == 0]

    def run(self) -> None:
        agenda, needs = self.agenda, self.needs
        ready: dict[int, list[int]] = {need: [] for need in set(needs)}
        busy = 0
        while agenda:
            now = agenda[0][0]
            while agenda and agenda[0][0] == now:
                node = heappop(agenda)[1]
                if node < 0:
                    busy &= ~-node
                else:
                    heappush(ready[needs[node]], node)
            heads = [queue[0] for need, queue in ready.items() if queue and not need & busy]
            for node in sorted(heads):
                if not needs[node] & busy:
                    busy |= needs[node]
                    self._start(heappop(ready[needs[node]]), now)

    def _start(self, node: int, now: float) -> None:
        _, engine, duration_ns, _ = self.instructions[node]
        self.starts[node] = now
        self.moments[2 * node] = end = now + duration_ns
        self.moments[2 * node + 1] = end + self.result_ns[engine]
        heappush(self.agenda, (end, -self.needs[node]))
        self._release(node)

    def _release(self, started: int) -> None:
        """Tell the followers of a node whose moments are now known."""
        moments, blockers, instructions = self.moments, self.blockers, len(self.instructions)
        known = [started]
        while known:
            for node in self.followers[known.pop()]:
                blockers[node] -= 1
                if blockers[node]:
                    continue
                waits = self.waits[node]
                time = max([moments[moment] for moment in waits])
                if node < instructions:
                    heappush(self.agenda, (time, node))
                else:
                    moments[2 * node] = max([moments[moment - 1] for moment in waits])
                    moments[2 * node + 1] = time
                    known.append(node)
