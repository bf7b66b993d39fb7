"""The latency of a call: measured on a device, modelled anywhere else."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from nki_vision.planning.plan import Plan
from nki_vision.runtime import device, host
from nki_vision.runtime.backends import Arrays, price
from nki_vision.runtime.dispatch import diverted, recording

T = TypeVar("T")


@dataclass(frozen=True)
class Latency:
    """`source` is "measured" or "modelled". The model gives one duration, a device one a run."""

    source: str
    durations_us: tuple[float, ...] = field(repr=False)

    def get_latency_percentile(self, percentile: float) -> float:
        """In microseconds."""
        if not 0 <= percentile <= 100:
            raise ValueError(f"percentile={percentile!r} is out of range; pass 0 to 100.")
        return float(np.percentile(self.durations_us, percentile))


def timed(call: Callable[[], T], warmup: int, iters: int) -> tuple[T, Latency]:
    """Make `call` once, and return its result and the latency of its launches together."""
    if host.current_backend() != "device":
        with recording() as plans:
            result = call()
        return result, Latency("modelled", (sum(price(plan).latency_us for plan in plans),))
    totals_us = np.zeros(iters)

    def measure(plan: Plan, arrays: Sequence[np.ndarray]) -> Arrays:
        outputs, durations_us = device.measure(plan, arrays, warmup, iters)
        if durations_us.shape[1] > 1:
            warnings.warn(
                f"the device reported {durations_us.shape[1]} durations for each run of "
                f"{plan.kernel}. They are added, which overstates the latency if they overlap.",
                stacklevel=1,
            )
        totals_us[:] += durations_us.sum(axis=1)
        return outputs

    with diverted(measure):
        result = call()
    return result, Latency("measured", tuple(totals_us.tolist()))
