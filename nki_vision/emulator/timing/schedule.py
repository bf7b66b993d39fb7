"""When each instruction starts: as soon as it is ready and its resources free, earliest first."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from typing import NamedTuple

from nki_vision import cost
from nki_vision.emulator.machine.core import Core, Instruction
from nki_vision.emulator.timing.dependencies import find_waits
from nki_vision.hardware import DMA_ENGINES, Chip

ENGINES = ("dma", "tensor", "vector", "scalar", "gpsimd")

# Resources are bits: the DMA engines, then ENGINES, where "dma" is the issue port, then two ports.
_BITS = {engine: 1 << DMA_ENGINES + at for at, engine in enumerate(ENGINES)}
_SBUF_PORT = 1 << DMA_ENGINES + len(ENGINES)
_PSUM_PORT = 2 * _SBUF_PORT


class Event(NamedTuple):
    """One instruction holding its engine. Time starts after the launch."""

    core: int
    engine: str
    name: str
    start_ns: float
    duration_ns: float


@dataclass(frozen=True)
class Timeline:
    """A launch under the cost model.

    `busy_us` is by engine, on the slower core. For DMA it is the busiest of the issue port and the
    16 engines.
    """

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
        for instruction, start_ns in zip(core.instructions, schedule.starts):
            events.append(
                Event(
                    core.index,
                    instruction.engine,
                    instruction.name,
                    start_ns,
                    instruction.duration_ns,
                )
            )
    busy_us = _busy_us(cores[finishes.index(max(finishes))].instructions)
    return Timeline((cost.LAUNCH_NS + max(finishes)) / 1000, len(events), busy_us, tuple(events))


def _busy_us(instructions: Sequence[Instruction]) -> dict[str, float]:
    busy_ns = dict.fromkeys(ENGINES, 0.0)
    transfers_ns: defaultdict[int, float] = defaultdict(float)  # by their engines
    for instruction in instructions:
        if instruction.engine == "dma":
            busy_ns["dma"] += instruction.issue_ns
            transfers_ns[instruction.dma_engines] += instruction.engine_ns
        else:
            busy_ns[instruction.engine] += instruction.engine_ns
    for engine in range(DMA_ENGINES):
        engine_ns = sum(ns for engines, ns in transfers_ns.items() if engines >> engine & 1)
        busy_ns["dma"] = max(busy_ns["dma"], engine_ns)
    return {engine: ns / 1000 for engine, ns in busy_ns.items()}


def _resources(chip: Chip, instruction: Instruction) -> int:
    engine = instruction.engine
    held = _BITS[engine] | instruction.dma_engines
    if chip.is_trn1 and engine in ("vector", "gpsimd"):
        held |= _SBUF_PORT
    if chip.is_trn1 and engine in ("vector", "scalar") and instruction.touches_psum:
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
        self.needs = [_resources(core.chip, instruction) for instruction in core.instructions]
        self.result_ns = {engine: cost.result_ns(core.chip, engine) for engine in ENGINES}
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
        instruction = self.instructions[node]
        self.starts[node] = now
        self.moments[2 * node] = end = now + instruction.duration_ns
        self.moments[2 * node + 1] = end + self.result_ns[instruction.engine]
        if instruction.dma_engines:
            heappush(self.agenda, (now + instruction.issue_ns, -_BITS["dma"]))
            heappush(self.agenda, (now + instruction.engine_ns, -instruction.dma_engines))
        else:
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
