"""Price a call by the cost model, without doing its arithmetic."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nki_vision.cost import LAUNCH_NS
from nki_vision.emulator import ENGINES, Timeline
from nki_vision.hardware import Target
from nki_vision.planning.plan import Plan
from nki_vision.runtime import host
from nki_vision.runtime.backends import price
from nki_vision.runtime.dispatch import dry_run


@dataclass(frozen=True)
class Profile:
    """Modelled figures, summed over a call's launches. None of them is measured.

    `floor_us` uses the bandwidth of all `cores`, `instructions` counts them together, and
    `busy_us` holds each engine's working time on the slower core. `methods` names the method of
    each launch, in order.
    """

    latency_us: float
    floor_us: float
    instructions: int
    busy_us: dict[str, float]
    target: str
    cores: int
    methods: tuple[str, ...]
    _launches: tuple[tuple[str, Timeline], ...] = field(repr=False, compare=False)

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the timeline as JSON for ui.perfetto.dev or chrome://tracing."""
        about = {"source": "modelled", "target": self.target}
        trace = {"traceEvents": [*self._events()], "displayTimeUnit": "ns", "otherData": about}
        Path(path).write_text(json.dumps(trace), encoding="utf-8")

    def _events(self) -> Iterator[dict[str, Any]]:
        for core in range(self.cores):
            title = f"{self.target} core {core} (modelled)"
            yield {"ph": "M", "name": "process_name", "pid": core, "args": {"name": title}}
            for track, name in enumerate(("launch", *ENGINES)):
                where = {"pid": core, "tid": track}
                yield {"ph": "M", "name": "thread_name", **where, "args": {"name": name}}
        start_us = 0.0
        for name, timeline in self._launches:
            yield _span(name, 0, 0, start_us, timeline.latency_us)
            for event in timeline.events:
                track = 1 + ENGINES.index(event.engine)
                event_us = start_us + (LAUNCH_NS + event.start_ns) / 1000
                yield _span(event.name, event.core, track, event_us, event.duration_ns / 1000)
            start_us += timeline.latency_us


def _span(name: str, core: int, track: int, start_us: float, us: float) -> dict[str, Any]:
    return {"ph": "X", "name": name, "pid": core, "tid": track, "ts": start_us, "dur": us}


def profile(fn: Callable[..., Any], /, *args: Any, target: str = "trn1", **kwargs: Any) -> Profile:
    """Price `fn(*args, **kwargs)`, which may call any number of our operators.

    The operators return zeros to `fn`; no backend or SDK is involved. With
    `NEURON_LOGICAL_NC_CONFIG=2`, which is the default for a host's own chip, trn2 and trn3 are
    priced on two cores. trn1 is always priced on its one, so a trn2 host can be compared with it.
    """
    planned_for = host.target_for(host.chip_named(target, "target"))
    with dry_run(planned_for) as plans:
        fn(*args, **kwargs)
    return summed(plans, planned_for)


def summed(plans: Sequence[Plan], target: Target) -> Profile:
    priced = {plan: price(plan) for plan in set(plans)}
    timelines = [priced[plan] for plan in plans]
    moved = [sum(spec.nbytes for spec in plan.inputs + plan.outputs) for plan in plans]
    return Profile(
        latency_us=sum(timeline.latency_us for timeline in timelines),
        floor_us=sum(target.floor_us(nbytes) for nbytes in moved),
        instructions=sum(timeline.instructions for timeline in timelines),
        busy_us={name: sum(line.busy_us[name] for line in timelines) for name in ENGINES},
        target=target.chip.name,
        cores=target.cores,
        methods=tuple(plan.strategy for plan in plans),
        _launches=tuple((f"{plan.kernel}: {plan.strategy}", priced[plan]) for plan in plans),
    )
