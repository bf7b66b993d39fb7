"""Price a model's pooling, resize and sampling calls, layer by layer, by the cost model."""

from collections.abc import Iterable, Iterator
from math import prod
from typing import NamedTuple

import torch

from nki_vision import runtime
from nki_vision.hardware import Target
from nki_vision.planning.plan import Plan
from nki_vision.runtime import profiling
from nki_vision.torch.reports.table import EMPTY, table


class LayerStep(NamedTuple):
    """A launch of `plan`, or if there is none, a copy of a tensor into another layout."""

    layer: str
    operator: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    plan: Plan | None


class _Times(NamedTuple):
    layer: str
    operator: str
    shape: tuple[int, ...] | None
    dtype: torch.dtype | None
    latency_us: float
    floor_us: float
    ratio: float


class LayerCost(_Times):
    """One launch or copy. `shape` is that of the forward input; the times are modelled.

    `instructions` and `compile_s` are attributes only, so that a row unpacks into seven values.
    `compile_s` is 0 for a launch that an earlier row has compiled.
    """

    columns = (*_Times._fields, "instructions", "compile_s")
    instructions = 0
    compile_s = 0.0


class LayerCosts(tuple[LayerCost, ...]):
    """The rows of `profile_layers`, which print with their total."""

    @property
    def total(self) -> LayerCost:
        latency_us = sum(row.latency_us for row in self)
        floor_us = sum(row.floor_us for row in self)
        ratio = latency_us / floor_us if self else 1.0
        total = LayerCost("total", "", None, None, latency_us, floor_us, ratio)
        total.instructions = sum(row.instructions for row in self)
        total.compile_s = sum(row.compile_s for row in self)
        return total

    def __repr__(self) -> str:
        return table([*self, self.total]) if self else EMPTY


def priced(steps: Iterable[LayerStep], target: Target) -> Iterator[LayerCost]:
    prices: dict[Plan, runtime.Profile] = {}
    for layer, operator, shape, dtype, plan in steps:
        if plan is None:
            # The stack's compiler makes the copy, at best by reading and writing it once.
            floor_us = target.floor_us(2 * prod(shape) * dtype.itemsize)
            yield LayerCost(layer, operator, shape, dtype, floor_us, floor_us, 1.0)
            continue
        is_new = plan not in prices
        if is_new:
            prices[plan] = profiling.summed([plan], target)
        price = prices[plan]
        times = price.latency_us, price.floor_us, price.latency_us / price.floor_us
        row = LayerCost(layer, operator, shape, dtype, *times)
        row.instructions = price.instructions
        row.compile_s = runtime.compile_seconds(price.instructions) if is_new else 0.0
        yield row
