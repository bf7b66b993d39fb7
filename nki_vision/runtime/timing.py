"""The latency of a call: measured on a device, modelled anywhere else."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from nki_vision.runtime.backends import price
from nki_vision.runtime.dispatch import recording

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
    with recording() as plans:
        result = call()
    return result, Latency("modelled", (sum(price(plan).latency_us for plan in plans),))
