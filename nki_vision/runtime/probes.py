"""What the kernels assume of the hardware where AWS's documentation is silent or at odds."""

import warnings
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from ml_dtypes import finfo

from nki_vision import emulator
from nki_vision.hardware import BFLOAT16, FLOAT16, PARTITIONS, Target, TensorSpec
from nki_vision.planning.plan import Plan
from nki_vision.runtime.backends import Arrays, price
from nki_vision.runtime.dispatch import launch
from nki_vision.runtime.timing import timed

_MAX_POOLS = [f"max_pool{rank}d" for rank in (1, 2, 3)]
_AVERAGES = [f"{kind}avg_pool{rank}d" for kind in ("", "adaptive_") for rank in (1, 2, 3)]
_RESIZES = ["interpolate", *_AVERAGES]
_SAMPLERS = ["grid_sample", "ms_deform_attn"]


class Outcome(NamedTuple):
    """`status` is "ok", "differs" or "error"."""

    status: str
    detail: str


@dataclass(frozen=True)
class Probe:
    """A kernel of kernels/probes.py, one core's inputs, and the results that we assume.

    `affects` names the calls that rest on the assumption, and `way_out` what their users can do.
    """

    name: str
    assumption: str
    affects: str
    way_out: str
    kernel: str
    inputs: Arrays = field(repr=False)
    expected: Arrays = field(repr=False)
    program: Any = field(default=None, repr=False)
    tables: tuple[None, ...] = ()
    rtol: float = 0.0

    def outcome(self, target: Target) -> Outcome:
        """Run on the current backend."""
        inputs = [np.stack([array] * target.cores) for array in self.inputs]
        reads, writes = (
            tuple(TensorSpec((target.cores, *array.shape), array.dtype) for array in arrays)
            for arrays in (self.inputs, self.expected)
        )
        kernel = f"probes.{self.kernel}"
        plan = Plan(kernel, target, reads, writes, self.tables, self.program, self.name, 0.0)
        return self._run(plan, inputs)

    def _run(self, plan: Plan, inputs: list[np.ndarray]) -> Outcome:
        return self._compare(launch(plan, inputs))

    def _compare(self, results: Arrays) -> Outcome:
        for result, expected in zip(results, self.expected):
            got, want = np.broadcast_arrays(result.astype(np.float64), expected.astype(np.float64))
            wrong = ~np.isclose(got, want, rtol=self.rtol, atol=0, equal_nan=True)
            if wrong.any():
                first = f"the first is {got[wrong][0]:.9g}, where {want[wrong][0]:.9g} was assumed"
                return Outcome("differs", f"{wrong.sum()} of {wrong.size} values differ; {first}")
        return Outcome("ok", "")


@dataclass(frozen=True)
class TimedProbe(Probe):
    """It may also take at most `slowdown` times its modelled latency."""

    slowdown: float = np.inf

    def _run(self, plan: Plan, inputs: list[np.ndarray]) -> Outcome:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", module=timed.__module__)
            results, latency = timed(partial(launch, plan, inputs), warmup=1, iters=5)
        outcome = self._compare(results)
        if outcome.status != "ok" or latency.source != "measured":
            return outcome
        measured_us, modelled_us = latency.get_latency_percentile(50), price(plan).latency_us
        status = "ok" if measured_us <= self.slowdown * modelled_us else "differs"
        return Outcome(status, f"measured {measured_us:.1f} us, modelled {modelled_us:.1f} us")


class NanProbe(Probe):
    """Names what each form of `maximum` made of (NaN, 2) and (2, NaN)."""

    def _run(self, plan: Plan, inputs: list[np.ndarray]) -> Outcome:
        meanings = {"nan, nan": "NaN", "2, 2": "the other operand", "2, nan": "the second operand"}
        found = [
            " or ".join(sorted({f"{a:g}, {b:g}" for a, b in result.reshape(-1, 2)}))
            for result in launch(plan, inputs)
        ]
        paired, reduced = (meanings.get(values, values) for values in found)
        status = "ok" if meanings.keys() >= set(found) else "differs"
        return Outcome(
            status, f"the maximum of two tiles gives {paired}, and a reduction {reduced}"
        )


def _noise(columns: int) -> np.ndarray:
    return np.random.default_rng(columns).uniform(1, 2, (PARTITIONS, columns)).astype(np.float32)


def _row(values: Any, dtype: Any = np.float32) -> np.ndarray:
    return np.tile(np.array(values, dtype), (PARTITIONS, 1))


def _leave(*operators: str) -> str:
    return f"leave them to PyTorch, with accelerate(model, skip={list(operators)})"


def _launching() -> list[Probe]:
    x, records = _noise(16), emulator.load("nki_vision.kernels.probes")
    fills = [("fill", (0, 4), -np.inf), ("fill", None, 0.0), ("keep", (4, 8), 0.0)]
    reinstall = "install the SDK that docs/hardware.md gives for this chip, in a new environment"
    return [
        Probe(
            "launch",
            "A kernel compiles and runs on this chip.",
            "every call",
            reinstall,
            "copy",
            (x,),
            (x,),
        ),
        TimedProbe(
            "timing",
            "A saved NEFF can be timed on the device's clock, gives one duration a run, and names "
            "its outputs in order.",
            "benchmark, `nki-vision bench` and `pytest -m perf`, but no result",
            "time with nrtpy in a second environment, through NKI_VISION_NRTPY_PYTHON",
            "both",
            (x, -x),
            (x, -x),
        ),
        Probe(
            "arguments",
            "A kernel takes None, and nested records that hold tuples, strings, None and -inf.",
            "every call",
            reinstall,
            "fill",
            (x,),
            (np.where(np.arange(16) < 4, np.float32(-np.inf), x),),
            records.Fills(tuple(records.Fill(*fields) for fields in fills), enabled=True),
            tables=(None,),
        ),
        Probe(
            "idle_core",
            "One of two cores may have no instructions.",
            "small calls on two cores",
            "set NEURON_LOGICAL_NC_CONFIG=1",
            "copy_on_first_core",
            (x,),
            (x,),
        ),
    ]


def _pooling() -> list[Probe]:
    values = [np.nan, np.inf, -np.inf, 3.4e38, -3.4e38, 1, 1 + 2**-23, 0, 1e-40, 2e-40, np.nan, -1]
    x, a, b = _row(values), _row(np.repeat(values, len(values))), _row(values * len(values))
    words, origin = _row([0, 1, 256, 257], np.uint16), 2**23 + 1
    leave = _leave(*_MAX_POOLS)
    numbers, rows = _row(values[1:-2] + values[-3:0:-1]), _noise(8)
    return [
        Probe(
            "scalar_copy",
            "The Scalar engine copies NaN, infinities and subnormals unchanged.",
            "max-pools and their gradients, on input that holds NaN, an infinity or a subnormal",
            leave,
            "through_psum",
            (x,),
            (x,),
        ),
        Probe(
            "maximum",
            "A maximum of two tiles, or over overlapping windows, is exact.",
            "max-pools and their gradients, on input that holds an infinity or a subnormal",
            leave,
            "maximum",
            (numbers,),
            (np.maximum(numbers[:, :-1], numbers[:, 1:]),) * 2,
        ),
        NanProbe(
            "maximum_of_nan",
            "Beside NaN, a maximum gives NaN, the other operand, or always the second.",
            "max-pools and sampling, on input that holds NaN",
            "replace NaN first, with torch.nan_to_num",
            "maximum",
            (_row([np.nan, 2, np.nan]),),
            (_row([np.nan, np.nan]),) * 2,
        ),
        Probe(
            "within_sbuf",
            "DMA copies from SBUF to SBUF, between neighbouring partitions of one tile.",
            "max-pool gradients in channels-last",
            f"use channels-first, or in training {leave}",
            "within_sbuf",
            (rows,),
            (np.vstack([np.hstack([rows[1:, 4:], rows[:-1, 4:]]), rows[-1:]]),),
        ),
        Probe(
            "compare",
            "A comparison with NaN is false, and two masks can share the bytes of a uint16.",
            "max-pool gradients and select_and_scatter",
            leave,
            "comparisons",
            (a, b),
            (((a > b) + 256 * (b > a)).astype(np.uint16),),
        ),
        Probe(
            "activations",
            "abs, relu and sign are exact on small integers.",
            "max-pool gradients, select_and_scatter and the gradients of sampling",
            f"in training, {_leave(*_MAX_POOLS, *_SAMPLERS)}",
            "is_one_and_sign",
            (words,),
            ((words == 1).astype(np.uint8), (words > 0).astype(np.uint8)),
        ),
        Probe(
            "integers",
            "int32 sums and products on GpSimd, and a predicated copy, are exact past 2**24.",
            "max-pool indices, max-pool gradients from trn2, and sampling",
            _leave(*_MAX_POOLS, *_SAMPLERS),
            "winning_index",
            (a, b),
            (np.where(a > b, origin * (1 + np.arange(a.shape[1])), 0).astype(np.int32),),
            origin,
        ),
    ]


def _resizing() -> list[Probe]:
    x, taps = _noise(32), np.eye(PARTITIONS, 24, dtype=np.float32) * _noise(24)
    levels = _row([-3, 0.4, 0.5, 1.5, 2.5, 2.6, 254.5, 255.4, 300])
    rounded = np.rint(levels).clip(0, 255).astype(np.uint8)
    starts = np.arange(PARTITIONS, dtype=np.int32)[::-1, None] * 7
    huge, flags = _row([finfo(BFLOAT16).max] * 4, BFLOAT16), _row([0] * 8, FLOAT16)
    flags[5] = [0, 0, 1.875, 0, 0, -1.875, 1.875, -1.875]
    return [
        Probe(
            "matmul",
            "A float32 matmul keeps float32 precision, with a strided stationary operand.",
            "interpolate, the average pools and the gradients of sampling, in float32",
            "accept the error shown, or " + _leave(*_RESIZES, *_SAMPLERS),
            "product",
            (x, taps),
            ((x[:, ::2] + x[:, 1::2]).T @ taps,),
            rtol=1e-6,
        ),
        Probe(
            "overflow",
            "A matmul's product overflows to an infinity in PSUM, and opposite ones add to NaN.",
            "interpolate, the average pools and sampling, on input that holds NaN or an infinity",
            "keep such input out, or " + _leave(*_RESIZES, *_SAMPLERS),
            "overflow",
            (_row([1] * 4), huge, flags),
            (np.float32([[2 * PARTITIONS, np.inf, -np.inf, np.nan]]).repeat(4, 0),),
        ),
        Probe(
            "rounding",
            "The Scalar engine and DMA cast to uint8 by rounding to nearest even, and saturate.",
            "interpolate on uint8 with a filter, and `nki-vision resize`",
            "convert the image to float32 first",
            "to_bytes",
            (levels,),
            (rounded, rounded),
        ),
        Probe(
            "long_rows",
            "An indirect load may run past one row of its base.",
            "interpolate and the average pools at uneven ratios, and sampling",
            _leave(*_RESIZES, *_SAMPLERS),
            "gather_rows",
            (x, starts),
            (x.ravel()[starts + np.arange(32)],),
            (1, ((1, 32),)),
        ),
    ]


def _sampling() -> list[Probe]:
    x, own = np.rint(_noise(32) * 100), np.arange(PARTITIONS, dtype=np.int32)[:, None]
    # Every third index is out of bounds. The rest differ within a column, and meet across columns.
    rows = np.where(own % 3 == 0, PARTITIONS, (5 * own + own[1:5].T) % PARTITIONS)
    sums = np.vstack([x, x[:1]])
    np.add.at(sums, rows, x[:, None])
    near_one = _row([1 + 2**-12, 1 + 3 * 2**-12])
    odd = _row([np.nan, np.inf, -np.inf, 3e38, 2, -2, 0.5])
    keys = (0x20FFFFF0 + own // 2).view(np.float32)  # neighbouring floats, in pairs
    window, corners = ((160, 2), (16, 2), (1, 8)), (7 * own + 13 * own[:64].T) % 480
    taps = np.add.outer([0, 16, 160, 176], np.arange(8))
    windows = x.ravel()[np.add.outer(8 * corners, taps)].reshape(PARTITIONS, -1)
    leave = _leave(*_SAMPLERS)
    return [
        Probe(
            "gather",
            "An indirect load waits for the store before it.",
            "grid_sample and ms_deform_attn",
            leave,
            "gather_rows",
            (x, own[::-1]),
            (x[::-1],),
            (32, ((1, 32),)),
        ),
        Probe(
            "window_rows",
            "An indirect load takes rows of three dimensions.",
            "grid_sample and ms_deform_attn",
            leave,
            "gather_rows",
            (x, corners[:, :1]),
            (windows[:, :32],),
            (8, window),
        ),
        TimedProbe(
            "window_time",
            "Such a load takes under twice its modelled time.",
            "the speed of grid_sample and ms_deform_attn, but no result",
            "time your calls with `nki-vision bench`, and where PyTorch is faster, " + leave,
            "gather_rows",
            (x, corners),
            (windows,),
            (8, window),
            slowdown=2,
        ),
        Probe(
            "scatter_add",
            "Successive scatter-adds to a row all land, and skip an index out of bounds.",
            "the gradients of grid_sample's input and of ms_deform_attn's value",
            f"in training, {leave}",
            "add_rows",
            (x, rows),
            (sums[:-1],),
        ),
        Probe(
            "broadcasts",
            "A transpose of a broadcast column keeps every bit, and PSUM can be read broadcast.",
            "grid_sample and ms_deform_attn",
            leave,
            "same_as_others",
            (keys,),
            (np.where(keys == keys.T, keys, 0),),
        ),
        Probe(
            "not_equal",
            "NaN is unequal to every value.",
            "grid_sample and ms_deform_attn, with a coordinate that is NaN",
            "replace such coordinates first, with torch.nan_to_num",
            "out_of_range",
            (odd,),
            ((~(abs(odd) <= 2)).astype(np.uint8),),
        ),
        Probe(
            "unfused",
            "A multiply and an add in one instruction round twice.",
            "grid_sample, for points within a rounding error of a tie between two pixels",
            "nothing, unless such ties must fall as in golden; otherwise " + _leave("grid_sample"),
            "square_less_one",
            (near_one,),
            (near_one * near_one[:, :1] - 1,),
        ),
    ]


PROBES = (*_launching(), *_pooling(), *_resizing(), *_sampling())
LAUNCH = PROBES[0]
