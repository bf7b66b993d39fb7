"""The benchmark workloads: shapes from real models, and PyTorch's own interpolate grid."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from math import prod
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")
import numpy as np

import nki_vision as nv
from nki_vision import runtime
from nki_vision.hardware import Target
from nki_vision.ops.windows import pooling_windows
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

    def call(self) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
        """`(fn, args, kwargs)` for `profile` or `benchmark`.

        The arrays are untouched zeros, which take no memory until something reads them.
        """
        kwargs = {**self.kwargs, "data_format": self.layout}
        x = self._zeros(self.shape)
        if self.direction == "forward":
            return getattr(nv, self.op), (x,), kwargs
        grad = self._zeros(self._output_shape())
        forward_input = x if self.op.startswith("max_pool") else x.shape
        return getattr(nv, f"{self.op}_backward"), (grad, forward_input), kwargs

    def plans(self, target: Target) -> list[Plan]:
        """What the call would launch on `target`."""
        fn, args, kwargs = self.call()
        with runtime.dry_run(target) as plans:
            fn(*args, **kwargs)
        return plans

    @property
    def nbytes(self) -> int:
        """The size of the call's tensor arguments and results, which sets its floor."""
        inputs = 2 if self.direction == "backward" and self.op.startswith("max_pool") else 1
        size = inputs * prod(self.shape) + prod(self._output_shape())
        return size * np.dtype(self.dtype).itemsize

    def _zeros(self, shape: tuple[int, ...]) -> np.ndarray:
        if self.layout == "channels_last":
            shape = (shape[0], *shape[2:], shape[1])
        return np.zeros(shape, self.dtype)

    def _output_shape(self) -> tuple[int, ...]:
        get = self.kwargs.get
        if "kernel_size" not in self.kwargs:
            size = get("size", get("output_size"))
            return tuple(nv.interpolate_output_shape(self.shape, size, get("scale_factor")))
        windows = pooling_windows(
            self.op,
            self.shape[2:],
            self.kwargs["kernel_size"],
            get("stride"),
            get("padding", 0),
            get("dilation", 1),
            get("ceil_mode", False),
        )
        return (*self.shape[:2], *(window.out_len for window in windows))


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
