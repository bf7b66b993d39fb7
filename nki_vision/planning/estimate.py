"""From the work that a candidate puts on a core to its time, and to the score that ranks it.

These formulas are far quicker than the cost model, and close enough to it to choose among
candidates; `perf/test_estimates.py` holds them to it. An amount may be an array of candidates.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from nki_vision.cost import LAUNCH_NS, Amount
from nki_vision.hardware import Chip

# An instruction takes 0.35 ms to compile; this is its share of each of 175,000 launches.
_NS_PER_INSTRUCTION = 2
# DMA and compute get in each other's way by this share of the shorter, and by more once under
# four jobs fit on chip. Fitted to the cost model.
_FRICTION, _CROWDED_SHARE = 0.02, 0.25


class Usage(NamedTuple):
    """How long some instructions keep each engine and DMA busy, their number, and DMA's runs."""

    dma_ns: Amount = 0
    tensor_ns: Amount = 0
    vector_ns: Amount = 0
    scalar_ns: Amount = 0
    gpsimd_ns: Amount = 0
    instructions: Amount = 0
    runs: Amount = 0

    def plus(self, other: "Usage", times: Amount = 1) -> "Usage":
        return Usage(*[mine + times * theirs for mine, theirs in zip(self, other)])

    def times(self, count: Amount) -> "Usage":
        return Usage(*[count * amount for amount in self])

    def compute_ns(self, chip: Chip) -> Amount:
        """The busiest engine's time. On trn1, GpSimd and Vector never run together."""
        if chip.is_trn1:
            return longest(self.tensor_ns, self.scalar_ns, self.vector_ns + self.gpsimd_ns)
        return longest(self.tensor_ns, self.scalar_ns, self.vector_ns, self.gpsimd_ns)


class Allowance(NamedTuple):
    """The instructions that a launch may have, unless more make it `premium` times as fast."""

    instructions: float
    premium: float


# About 5 s of compiling, with room for the loads of tables.
QUICK_TO_COMPILE = Allowance(7800, 1.25)


def total(usages: Iterable[Usage]) -> Usage:
    return Usage(*map(sum, zip(*usages)))


def longest(*times: Amount) -> Amount:
    """`max`, for each candidate. NumPy's alone would take ten times as long over scalars."""
    if np.ndarray in map(type, times):
        return np.maximum.reduce(np.broadcast_arrays(*times))
    return max(times)


def overlapped_ns(dma_ns: Amount, compute_ns: Amount, ramp_ns: Amount, exposed: Amount) -> Amount:
    """The time of a pipeline of jobs.

    The shorter of DMA and compute hides behind the longer, all but the share `exposed` of it.
    `ramp_ns` is what nothing overlaps, before the first job is under way and after the last.
    """
    longer = longest(dma_ns, compute_ns)
    return ramp_ns + longer + exposed * (dma_ns + compute_ns - longer)


def exposed_share(sbuf_share: Amount) -> Amount:
    """`exposed` for jobs that each hold this share of SBUF from their load to their store."""
    return _FRICTION + longest(sbuf_share - _CROWDED_SHARE, 0)


def score(ns: Amount, instructions: Amount, allowance: Allowance = QUICK_TO_COMPILE) -> Amount:
    """What planners minimise. Instructions also cost compile time, which the cost model omits."""
    is_long = instructions > allowance.instructions
    return (ns + _NS_PER_INSTRUCTION * instructions) * allowance.premium**is_long


def launch_us(core_ns: Iterable[float]) -> float:
    """The latency of a launch whose cores are busy for these times."""
    return float(LAUNCH_NS + max(core_ns)) / 1000
