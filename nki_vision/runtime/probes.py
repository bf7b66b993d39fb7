"""What the kernels assume of the hardware where AWS's documentation is silent or at odds."""

import warnings
from collections.abc import Iterator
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


class Scope(NamedTuple):
    """The calls that rest on an assumption, and what their users can do if it fails."""

    affects: str
    way_out: str


def _leave(affects: str, skip: list[str]) -> Scope:
    return Scope(affects, f"leave them to PyTorch, with accelerate(model, skip={skip})")


def _ranks(*kinds: str) -> list[str]:
    return [f"{kind}_pool{rank}d" for kind in kinds for rank in (1, 2, 3)]


_MAX_POOLS = _ranks("max", "adaptive_max")
_RESIZES = ["interpolate", *_ranks("avg", "adaptive_avg", "lp")]
_SAMPLERS = ["grid_sample", "ms_deform_attn", "roi_align", "deform_conv2d"]
_OWN = np.arange(PARTITIONS, dtype=np.int32)[:, None]  # the number of each partition
_ALL = Scope("every call", "install the SDK that docs/hardware.md gives, in a new environment")
_POOLING = _leave("max-pools and their gradients", _MAX_POOLS)
_SAMPLING = _leave("the sampling operators", _SAMPLERS)
_SUMS = _leave("interpolate, the average pools and sampling", _RESIZES + _SAMPLERS)


class Outcome(NamedTuple):
    """`status` is "ok", "differs" or "error"."""

    status: str
    detail: str


@dataclass(frozen=True)
class Probe:
    """One core's inputs, and the results that we assume of a kernel of kernels/probes.py."""

    name: str
    assumption: str
    scope: Scope
    inputs: Arrays = field(repr=False)
    expected: Arrays = field(repr=False)
    program: Any = field(default=None, repr=False)
    tables: tuple[None, ...] = ()
    rtol: float = 0.0
    kernel: str = ""  # if it is not `name`

    def outcome(self, target: Target) -> Outcome:
        """Run on the current backend."""
        inputs = [np.stack([array] * target.cores) for array in self.inputs]
        reads, writes = (
            tuple(TensorSpec((target.cores, *array.shape), array.dtype) for array in arrays)
            for arrays in (self.inputs, self.expected)
        )
        kernel = f"probes.{self.kernel or self.name}"
        plan = Plan(kernel, target, reads, writes, self.tables, self.program, self.name, 0.0)
        return self._run(plan, inputs)

    def _run(self, plan: Plan, inputs: list[np.ndarray]) -> Outcome:
        for result, expected in zip(launch(plan, inputs), self.expected):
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
            outcome, latency = timed(partial(super()._run, plan, inputs), warmup=1, iters=5)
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
        detail = f"the maximum of two tiles gives {paired}, and a reduction {reduced}"
        return Outcome("ok" if meanings.keys() >= set(found) else "differs", detail)


def _noise(columns: int) -> np.ndarray:
    return np.random.default_rng(columns).uniform(1, 2, (PARTITIONS, columns)).astype(np.float32)


def _row(values: Any, dtype: Any = np.float32) -> np.ndarray:
    return np.tile(np.array(values, dtype), (PARTITIONS, 1))


def _launching() -> Iterator[Probe]:
    x, records = _noise(16), emulator.load("nki_vision.kernels.probes")
    yield Probe("launch", "A kernel compiles and runs.", _ALL, (x, -x), (x, -x), kernel="copy")

    claim = "A saved NEFF can be timed, gives one duration a run, and names its outputs in order."
    scope = Scope(
        "benchmark, `nki-vision bench` and `pytest -m perf`, but no result",
        "time with nrtpy in a second environment, through NKI_VISION_NRTPY_PYTHON",
    )
    yield TimedProbe("timing", claim, scope, (x, -x), (x, -x), kernel="copy")

    claim = "A kernel takes None, and nested records that hold tuples, strings, None and -inf."
    fills = [("fill", (0, 4), -np.inf), ("fill", None, 0.0), ("keep", (4, 8), 0.0)]
    program = records.Fills(tuple(records.Fill(*fields) for fields in fills), enabled=True)
    filled = np.where(np.arange(16) < 4, np.float32(-np.inf), x)
    yield Probe("arguments", claim, _ALL, (x,), (filled,), program, tables=(None,))

    scope = Scope("small calls on two cores", "set NEURON_LOGICAL_NC_CONFIG=1")
    yield Probe("idle_core", "One of two cores may have no instructions.", scope, (x,), (x,))


def _arithmetic() -> Iterator[Probe]:
    numbers = [np.inf, -np.inf, 3.4e38, -3.4e38, 1, 1 + 2**-23, 0, 1e-40, 2e-40, -1]
    values = [np.nan, *numbers]
    claim = "Copies, abs and bitwise selections keep the bits of NaN, infinities and subnormals."
    x = _row(values)
    yield Probe("bits", claim, _POOLING, (x,), (x.view(np.uint32), abs(x).view(np.uint32)))

    claim = "A maximum of two tiles, or over overlapping windows, is exact."
    x = _row(numbers + numbers[::-1])
    yield Probe("maximum", claim, _POOLING, (x,), (np.maximum(x[:, :-1], x[:, 1:]),) * 2)

    claim = "Beside NaN, a maximum gives NaN, the other operand, or always the second."
    scope = Scope("max-pools and sampling, on NaN", "replace NaN first, with torch.nan_to_num")
    x = _row([np.nan, 2, np.nan])
    yield NanProbe("maximum_of_nan", claim, scope, (x,), (x[:, ::2],) * 2, kernel="maximum")

    claim = "Only != holds beside NaN, and masks can share the bytes of a uint16."
    scope = _leave("calls on NaN, and max-pool's gradients", _MAX_POOLS + _RESIZES + _SAMPLERS)
    a, b = _row(np.repeat(values, len(values))), _row(values * len(values))
    masks = np.dstack([a > b, a <= b, a == b, a != b]).reshape(PARTITIONS, -1)
    yield Probe("compare", claim, scope, (a, b), (masks.view(np.uint16),))

    claim = "abs, relu and sign are exact on 16-bit integers."
    x = _row([-32768, -32640, -257, 0, 1, 2, 256, 32767], np.int16)
    wide = 1 - x.astype(np.int32)
    results = tuple(y.astype(np.uint16) for y in (abs(wide), wide.clip(0), wide.clip(0, 1)))
    scope = scope._replace(affects="most calls")
    yield Probe("activations", claim, scope, (x,), results)

    claim = "int32 sums and products on GpSimd, and a predicated copy, are exact past 2**24."
    scope = _leave("max-pool's indices and gradients, and sampling", _MAX_POOLS + _SAMPLERS)
    origin = 2**23 + 1
    indices = np.where(a > b, origin * (1 + np.arange(a.shape[1])), 0).astype(np.int32)
    yield Probe("integers", claim, scope, (a, b), (indices,), origin)

    claim = "The Scalar engine and DMA cast to uint8 by rounding to nearest even, and saturate."
    scope = Scope("interpolate on uint8 with a filter", "convert the image to float32 first")
    x = _row([-3, 0.4, 0.5, 1.5, 2.5, 2.6, 254.5, 255.4, 300])
    yield Probe("rounding", claim, scope, (x,), (np.rint(x).clip(0, 255).astype(np.uint8),) * 2)

    claim = "A multiply and an add in one instruction round twice."
    scope = _leave("points within a rounding error of a tie between two pixels", _SAMPLERS)
    x = _row([1 + 2**-12, 1 + 3 * 2**-12])
    yield Probe("unfused", claim, scope, (x,), (x * x[:, :1] - 1,))


def _product(name: str, claim: str, scope: Scope, x: np.ndarray, taps: np.ndarray) -> Probe:
    wide = x.astype(np.float32)
    product = (wide[:, ::2] + wide[:, 1::2]).T @ taps.astype(np.float32)
    return Probe(name, claim, scope, (x, taps), (product,), rtol=1e-6, kernel="matmul")


def _matmuls() -> Iterator[Probe]:
    x, taps = _noise(32), np.eye(PARTITIONS, 24, dtype=np.float32) * _noise(24)
    claim = "A float32 matmul keeps float32 precision, with a strided stationary operand."
    yield _product("matmul", claim, _SUMS, x, taps)

    claim = "A matmul keeps the subnormals of float16, in both operands."
    scope = _SAMPLING._replace(affects="sampling in float16 and bfloat16")
    tiny_x, tiny_taps = ((2**-18 * array).astype(FLOAT16) for array in (x, taps))
    yield _product("subnormals", claim, scope, tiny_x, tiny_taps)

    claim = "A matmul takes float16, subnormals too, beside bfloat16."
    yield _product("mixed_halves", claim, scope, tiny_x, taps.astype(BFLOAT16))

    claim = "A matmul's product overflows to an infinity in PSUM, and opposite ones add to NaN."
    scope = _SUMS._replace(affects=f"{_SUMS.affects}, on NaN or an infinity")
    huge, flags = _row([finfo(BFLOAT16).max] * 4, BFLOAT16), _row([0] * 8, FLOAT16)
    flags[5] = [0, 0, 1.875, 0, 0, -1.875, 1.875, -1.875]
    sums = _row([2 * PARTITIONS, np.inf, -np.inf, np.nan])[:4]
    yield Probe("overflow", claim, scope, (_row([1] * 4), huge, flags), (sums,))

    claim = "A transpose of a broadcast column keeps every bit, and PSUM can be read broadcast."
    keys = (0x20FFFFF0 + _OWN // 2).view(np.float32)  # neighbouring floats, in pairs
    yield Probe("broadcasts", claim, _SAMPLING, (keys,), (np.where(keys == keys.T, keys, 0),))


def _transfers() -> Iterator[Probe]:
    claim = "DMA copies from SBUF to SBUF, between neighbouring partitions of one tile."
    scope = _POOLING._replace(affects="max-pool's gradients in channels-last")
    x = np.rint(_noise(32) * 1000)
    fetched = np.vstack([np.hstack([x[1:, 16:], x[:-1, 16:]]), x[-1:]])
    yield Probe("within_sbuf", claim, scope, (x,), (fetched,))

    claim = "An indirect load waits for the store before it, and may run past a row of its base."
    starts = 7 * _OWN[::-1]
    inputs, rows = (x, starts), x.ravel()[starts + np.arange(32)]
    yield Probe("long_rows", claim, _SUMS, inputs, (rows,), (1, ((1, 32),)), kernel="gather")

    claim = "An indirect load takes rows of three dimensions."
    window, corners = (8, ((160, 2), (16, 2), (1, 8))), (7 * _OWN + 13 * _OWN[:64].T) % 480
    taps = np.add.outer([0, 16, 160, 176], np.arange(8))
    rows = x.ravel()[np.add.outer(8 * corners, taps)].reshape(PARTITIONS, -1)
    inputs = x, corners[:, :1]
    yield Probe("window_rows", claim, _SAMPLING, inputs, (rows[:, :32],), window, kernel="gather")

    claim = "Such a load takes under twice its modelled time."
    scope = Scope("the speed of sampling, but no result", "trust only measured times for it")
    yield TimedProbe(
        "window_time", claim, scope, (x, corners), (rows,), window, kernel="gather", slowdown=2
    )

    claim = "Successive scatter-adds to a row all land, and skip an index out of bounds."
    # Every third index is out of bounds. The rest differ within a column, and meet across columns.
    indices = np.where(_OWN % 3 == 0, PARTITIONS, (5 * _OWN + _OWN[1:5].T) % PARTITIONS)
    sums = np.vstack([x, x[:1]])
    np.add.at(sums, indices, x[:, None])
    scope = _SAMPLING._replace(affects="the sampling operators' gradients")
    yield Probe("scatter_add", claim, scope, (x, indices), (sums[:-1],))


PROBES = (*_launching(), *_arithmetic(), *_matmuls(), *_transfers())
LAUNCH = PROBES[0]
