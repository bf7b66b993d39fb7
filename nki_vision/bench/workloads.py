"""The workloads of `bench` and `perf/`: calls from real models, and from PyTorch's benchmarks."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from inspect import signature
from itertools import takewhile
from math import prod
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")

import nki_vision as nv
from nki_vision.bench.cases import Case
from nki_vision.hardware import Target
from nki_vision.planning.plan import Plan
from nki_vision.specification.arguments import spread

VERSION = 1


@dataclass(frozen=True, eq=False)
class Workload:
    """A named `Case`. `shape` is its first input's, and `other_shapes` those of any others.

    `suite` is "benchmarks", "models" (traced calls), "training", "sampling", "attention" or
    "detection".
    `budget_us` bounds the modelled latency on one trn1 core. `aws_us` and `aws_trn2_us` are the
    modelled latencies of the kernel in aws-neuron/nki-library on one core of trn1 and of trn2.
    `device_budget_us` is a bound on measured p99 that AWS published for the same case.
    """

    name: str
    op: str
    shape: tuple[int, ...]
    dtype: str
    layout: str
    direction: str
    kwargs: Mapping[str, Any]
    other_shapes: Sequence[Sequence[int]] = ()
    gradients: Sequence[str] | None = None
    suite: str = "benchmarks"
    budget_us: float | None = None
    aws_us: float | None = None
    aws_trn2_us: float | None = None
    device_budget_us: float | None = None
    assume_finite: bool = False

    @cached_property
    def case(self) -> Case:
        shapes = [self.shape, *self.other_shapes]
        return Case(
            self.op,
            shapes,
            self.dtype,
            self.layout,
            self.direction,
            self.kwargs,
            self.gradients,
            self.assume_finite,
        )

    @property
    def samples(self) -> int | None:
        """How many points a sampling operator reads, unless that depends on the data."""
        if self.op in ("grid_sample", "ms_deform_attn", "deform_sample"):
            return prod(self.other_shapes[0][:-1])
        if (ratio := self.kwargs.get("sampling_ratio", 0)) > 0:
            bins = prod(spread(self.kwargs["output_size"], 2))
            return self.other_shapes[0][0] * bins * ratio**2
        return None

    def call(self) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
        """`(fn, args, kwargs)` for `profile` or `benchmark`.

        The arrays are untouched zeros, which take no memory until something reads them.
        """
        if self.direction == "step":
            return self.case.run, (self.case.arrays(),), {}
        fn, kwargs = next(self.case.invocations(nv, self.case.arrays()))
        options = {*self.kwargs, "output_mask", "data_format", "assume_finite"}
        leading = takewhile(lambda name: name in kwargs.keys() - options, signature(fn).parameters)
        return fn, tuple([kwargs.pop(name) for name in leading]), kwargs

    def plans(self, target: Target) -> list[Plan]:
        """What the call would launch on `target`."""
        return self.case.plans(target)

    @property
    def nbytes(self) -> int:
        """The size of the call's tensor arguments and results, which sets its floor."""
        return self.case.nbytes

    def floor_us(self, target: Target) -> float:
        """A step's is the sum of both directions', whatever forward saves for backward."""
        return sum(target.floor_us(call.nbytes) for call in self.case.public_calls)


@cache
def load() -> tuple[Workload, ...]:
    """Every workload, in the order of the file."""
    document = json.loads(files(__package__).joinpath("workloads.json").read_text("utf-8"))
    if document["version"] != VERSION:
        raise ValueError(
            f"workloads.json has version {document['version']!r}, and this release reads "
            f"{VERSION}; reinstall nki-vision."
        )
    return tuple(Workload(**row | {"shape": tuple(row["shape"])}) for row in document["workloads"])


def suite(name: str) -> list[Workload]:
    return [workload for workload in load() if workload.suite == name]


def named(name: str) -> Workload:
    """The workload called `name`."""
    return {workload.name: workload for workload in load()}[name]
