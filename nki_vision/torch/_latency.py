"""Price a model's pooling, resize and sampling calls, layer by layer, by the cost model."""

from collections.abc import Iterable, Iterator
from math import prod
from typing import Any, NamedTuple

import torch
from torch import nn

from nki_vision import runtime
from nki_vision.hardware import Target
from nki_vision.planning.plan import Plan
from nki_vision.runtime import host, profiling
from nki_vision.torch._survey import Step, survey
from nki_vision.torch._table import Table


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


class Costs(Table[LayerCost]):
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

    def printed_rows(self) -> Iterable[LayerCost]:
        return *self, self.total


def profile_layers(
    model: nn.Module,
    /,
    *args: Any,
    target: str = "trn1",
    cores: int | None = None,
    backward: bool = False,
    **kwargs: Any,
) -> Costs:
    """Modelled latency against floor for each launch of `model(*args, **kwargs)`, in order.

    The model need not be accelerated. It runs once, and its buffers, its report and the CPU's
    random state are left as they were. `backward` adds the gradients that a backward pass from its
    outputs would launch. `cores` defaults to what `nki_vision.profile` takes. Returns a tuple of
    named tuples, which prints as a table and has a `total`.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"profile_layers: model is a {type(model).__name__}, and must be a torch.nn.Module; "
            "call it from a module's forward."
        )
    planned_for = _target(target, cores)
    return Costs(_priced(survey(model, args, kwargs, planned_for, backward), planned_for))


def _target(name: str, cores: int | None) -> Target:
    chip = host.chip_named(name, "target")
    if cores is None:
        return host.target_for(chip)
    allowed = range(1, chip.max_cores + 1)
    if type(cores) is not int or cores not in allowed:
        raise ValueError(
            f"profile_layers: cores={cores!r}, and a launch on {name} runs on "
            f"{' or '.join(map(str, allowed))}; pass that, or leave cores out."
        )
    return Target(chip, cores)


def _priced(steps: Iterable[Step], target: Target) -> Iterator[LayerCost]:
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
