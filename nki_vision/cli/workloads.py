"""The benchmark workloads: shapes from real models, and PyTorch's own interpolate grid."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from inspect import signature
from itertools import takewhile
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")

import nki_vision as nv
from nki_vision.hardware import Target
from nki_vision.ops.cases import Case
from nki_vision.plan.common.plan import Plan

VERSION = 1


@dataclass(frozen=True, eq=False)
class Workload:
    """One operator call. `shape` is the forward input's, channels-first whatever the `layout`.

    `suite` is "benchmarks", or "models" for a call traced from a real model. `budget_us` bounds the
    modelled latency on one trn1 core. `aws_us` and `aws_trn2_us` are the modelled latencies of the
    kernel in aws-neuron/nki-library on one core of trn1 and of trn2. `device_budget_us` is a bound
    on measured p99 that AWS published for the same case.
    """

    name: str
    op: str
    shape: tuple[int, ...]
    dtype: str
    layout: str
    direction: str
    kwargs: Mapping[str, Any]
    suite: str = "benchmarks"
    budget_us: float | None = None
    aws_us: float | None = None
    aws_trn2_us: float | None = None
    device_budget_us: float | None = None

    @cached_property
    def case(self) -> Case:
        return Case(self.op, [self.shape], self.dtype, self.layout, self.direction, self.kwargs)

    def call(self) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
        """`(fn, args, kwargs)` for `profile` or `benchmark`.

        The arrays are untouched zeros, which take no memory until something reads them.
        """
        if self.direction == "step":
            return self.case.run, (self.case.arrays(),), {}
        fn, kwargs = next(self.case.invocations(nv, self.case.arrays()))
        options = {*self.kwargs, "data_format"}
        leading = takewhile(lambda name: name in kwargs.keys() - options, signature(fn).parameters)
        return fn, tuple([kwargs.pop(name) for name in leading]), kwargs

    def plans(self, target: Target) -> list[Plan]:
        """What the call would launch on `target`."""
        return self.case.plans(target)

    @property
    def nbytes(self) -> int:
        """The size of the call's tensor arguments and results, which sets its floor."""
        return self.case.nbytes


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
