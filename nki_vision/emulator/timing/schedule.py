"""When each instruction starts: as soon as it is ready and its resources free, earliest first."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from typing import NamedTuple

from nki_vision import cost
from nki_vision.emulator.machine.core import Core, Instruction
from nki_vision.emulator.timing.dependencies import START, Dependencies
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
    events, finishes = [], []
    for core in cores:
        starts, finish_ns = _schedule(core)
        finishes.append(finish_ns)
        for step, start_ns in zip(core.instructions, starts):
            events.append(Event(core.index, step.engine, step.name, start_ns, step.duration_ns))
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


def _schedule(core: Core) -> tuple[list[float], float]:
    """When each instruction of one core starts, and when the last result is ready."""
    needs = [_resources(core.chip, instruction) for instruction in core.instructions]
    result_ns = {engine: cost.result_ns(core.chip, engine) for engine in ENGINES}
    dependencies = Dependencies(core)
    ready: dict[int, list[int]] = {need: [] for need in needs}  # heaps of instructions
    agenda = [(0.0, START, 0)]  # a heap of (time, moment, the resources that it frees)
    starts, busy = [0.0] * len(needs), 0
    while agenda:
        now = agenda[0][0]
        while agenda and agenda[0][0] == now:
            _, moment, freed = heappop(agenda)
            busy &= ~freed
            for number in dependencies.reach(moment):
                heappush(ready[needs[number]], number)
        for number in sorted([queue[0] for queue in ready.values() if queue]):
            need, instruction = needs[number], core.instructions[number]
            if need & busy:
                continue
            heappop(ready[need])
            busy |= need
            starts[number], end = now, now + instruction.duration_ns
            if instruction.engine == "dma":  # Its port is free apart from its engines.
                heappush(agenda, (now + instruction.issue_ns, 2 * number, _BITS["dma"]))
                need = instruction.dma_engines
            heappush(agenda, (now + instruction.engine_ns, 2 * number, need))
            heappush(agenda, (end + result_ns[instruction.engine], 2 * number + 1, 0))
    return starts, now
