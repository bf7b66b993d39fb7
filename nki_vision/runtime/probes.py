"""What the kernels assume of the hardware where AWS's documentation is silent or at odds."""

import warnings
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from nki_vision.hardware import PARTITIONS, Target, TensorSpec
from nki_vision.plan.common.plan import Plan
from nki_vision.plan.max_pool.steps import CHUNK
from nki_vision.runtime.backends import Arrays
from nki_vision.runtime.dispatch import launch
from nki_vision.runtime.timing import timed


@dataclass(frozen=True)
class Probe:
    """A kernel of kernels/probes.py, one core's inputs, and the results that we assume."""

    name: str
    assumption: str
    kernel: str
    inputs: Arrays = field(repr=False)
    expected: Arrays = field(repr=False)
    constants: tuple[Any, ...] = ()
    rtol: float = 0.0
    is_timed: bool = False

    def difference(self, target: Target) -> str:
        """Run on the current backend. Empty if the results are the assumed ones."""
        inputs, expected = (
            [np.stack([array] * target.cores) for array in arrays]
            for arrays in (self.inputs, self.expected)
        )
        specs = [tuple(TensorSpec(a.shape, a.dtype) for a in each) for each in (inputs, expected)]
        kernel = f"probes.{self.kernel}"
        plan = Plan(kernel, target, specs[0], specs[1], (), self.constants, self.name, 0.0)
        got, want = (
            np.concatenate([array.astype(np.float64).ravel() for array in arrays])
            for arrays in (self._results(plan, inputs), expected)
        )
        wrong = ~np.isclose(got, want, rtol=self.rtol, atol=0, equal_nan=True)
        if not wrong.any():
            return ""
        return (
            f"{wrong.sum()} of {wrong.size} values differ; the first is {got[wrong][0]:.9g}, "
            f"where {want[wrong][0]:.9g} was assumed"
        )

    def _results(self, plan: Plan, inputs: list[np.ndarray]) -> Arrays:
        if not self.is_timed:
            return launch(plan, inputs)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", module=timed.__module__)
            return timed(partial(launch, plan, inputs), warmup=1, iters=5)[0]


def _noise(columns: int) -> np.ndarray:
    return np.random.default_rng(columns).uniform(1, 2, (PARTITIONS, columns)).astype(np.float32)


def _row(values: Any, dtype: Any = np.float32) -> np.ndarray:
    return np.tile(np.array(values, dtype), (PARTITIONS, 1))


def _launching() -> list[Probe]:
    x = _noise(16)
    steps = (("fill", (0, 4), -np.inf), ("fill", (), 0.0), ("skip", (4, 8), 0.0))
    return [
        Probe("launch", "A kernel compiles and runs on this chip.", "copy", (x,), (x,)),
        Probe(
            "timing",
            "A saved NEFF can be timed on the device's clock, gives one duration a run, and names "
            "its outputs in order.",
            "both",
            (x, -x),
            (x, -x),
            is_timed=True,
        ),
        Probe(
            "arguments",
            "A kernel takes nested tuples, strings, -inf, and a tensor that it never reads.",
            "fill_from_plan",
            (x, x),
            (np.where(np.arange(16) < 4, np.float32(-np.inf), x),),
            (steps,),
        ),
    ]


def _pooling() -> list[Probe]:
    values = [np.nan, np.inf, -np.inf, 3.4e38, -3.4e38, 1, 1 + 2**-23, 0, 1e-40, 2e-40, np.nan, -1]
    x, a, b = _row(values), _row(np.repeat(values, len(values))), _row(values * len(values))
    words, origin = _row([0, 1, 256, 257], np.uint16), 2**30 + 1
    wide = _noise(CHUNK)
    return [
        Probe(
            "scalar_copy",
            "The Scalar engine copies NaN, infinities and subnormals unchanged.",
            "through_psum",
            (x,),
            (x,),
        ),
        Probe(
            "two_banks",
            "The Scalar and Vector engines take a PSUM tile that spans two banks.",
            "through_psum",
            (wide,),
            (wide,),
        ),
        Probe(
            "maximum",
            "The maximum of two values is exact, and NaN if either is.",
            "maximum",
            (a, b),
            (np.maximum(a, b),),
        ),
        Probe(
            "reduce_maximum",
            "A reduction over overlapping windows is exact, and NaN if the window holds one.",
            "window_maximum",
            (x,),
            (np.maximum(x[:, :-1], x[:, 1:]),),
        ),
        Probe(
            "compare",
            "A comparison with NaN is false, and two masks can share the bytes of a uint16.",
            "comparisons",
            (a, b),
            (((a > b) + 256 * (b > a)).astype(np.uint16),),
        ),
        Probe(
            "activations",
            "abs and relu are exact on small integers.",
            "is_one",
            (words,),
            ((words == 1).astype(np.uint8),),
        ),
        Probe(
            "indices",
            "An int32 sum on GpSimd and a predicated copy are exact past 2**24.",
            "winning_index",
            (a, b),
            (np.where(a > b, origin + np.arange(a.shape[1]), 0).astype(np.int32),),
            (origin,),
        ),
    ]


def _resizing() -> list[Probe]:
    x, taps = _noise(32), np.eye(PARTITIONS, 24, dtype=np.float32) * _noise(24)
    product = (x[:, ::2] + x[:, 1::2]).T @ taps
    levels = _row([-3, 0.4, 0.5, 1.5, 2.5, 2.6, 254.5, 255.4, 300])
    rounded = np.rint(levels).clip(0, 255).astype(np.uint8)
    starts = np.stack([np.arange(PARTITIONS)[::-1] * 32, np.arange(PARTITIONS) * 7], axis=1)
    line, picks = _noise(1100), _row(np.arange(600) * 37 % 1100, np.int32)
    return [
        Probe(
            "matmul",
            "A float32 matmul keeps float32 precision, with a strided stationary operand.",
            "products",
            (x, taps),
            (product,),
            (1,),
            rtol=1e-6,
        ),
        Probe(
            "shared_bank",
            "Starting a sum leaves the finished sums in the same PSUM bank alone.",
            "products",
            (x, taps),
            (product,),
            (3,),
            rtol=1e-2,
        ),
        Probe(
            "rounding",
            "The Scalar engine and DMA cast to uint8 by rounding to nearest even, and saturate.",
            "to_bytes",
            (levels,),
            (rounded, rounded),
        ),
        Probe(
            "scratch",
            "DMA repeats data with a stride of 0, and a load of scratch waits for its store.",
            "repeat_rows",
            (x,),
            (np.tile(x, 2),),
        ),
        Probe(
            "indirect_dma",
            "Indirect DMA works on this chip, from any element of a flat tensor.",
            "move_rows",
            (x, starts.astype(np.int32)),
            (x[::-1].ravel()[starts[:, 1:] + np.arange(32)],),
        ),
        Probe(
            "gather",
            "nc_n_gather works on this chip, on rows of more than 512 elements.",
            "pick",
            (line, picks),
            (np.take_along_axis(line, picks, axis=1),),
        ),
    ]


PROBES = (*_launching(), *_pooling(), *_resizing())
LAUNCH = PROBES[0]
