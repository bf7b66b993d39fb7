"""The host's time for a call that it has seen, and its time and memory for planning a new one.

    python -m perf.host_benchmark [calls] [planning]      # from the checkout's root; default both

These are wall times, so no test asserts them. A cached call is timed with a launch that does
nothing. Each planning figure comes from a fresh process, whose caches are empty. Memory is the peak
that tracemalloc sees, without the call's own arrays.
"""

import multiprocessing
import sys
import time
import timeit
import tracemalloc
from dataclasses import replace
from functools import cache, partial

import numpy as np
from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Table

import nki_vision as nv
from nki_vision import runtime
from nki_vision.bench.cases import examples
from nki_vision.bench.workloads import Workload
from nki_vision.hardware import TRN1, Target
from nki_vision.runtime.dispatch import diverted
from perf.pricing import price


def case(name, op, shape, direction="forward", layout="channels_first", **kwargs):
    return Workload(name, op, shape, "float32", layout, direction, kwargs)


CALL_US = 150  # about the latency of a mid-sized launch, behind which the host can then hide
DETECTION = ("roi_align", "multi_scale_roi_align", "deform_sample")
ROUNDS = 50
STEM = {"kernel_size": 3, "stride": 2, "padding": 1}
LAST = "channels_last"
CASES = (
    case("max-pool", "max_pool2d", (6, 48, 151, 151), **STEM),
    case("max-pool backward", "max_pool2d", (6, 48, 151, 151), "backward", **STEM),
    case(
        "max-pool backward, channels-last",
        "max_pool2d",
        (6, 48, 151, 151),
        "backward",
        LAST,
        **STEM,
    ),
    case("max-pool 4K", "max_pool2d", (1, 3, 2160, 3840), **STEM),
    case("max-pool 3-D backward", "max_pool3d", (1, 2, 128, 128, 128), "backward", **STEM),
    case("max-pool 1-D, a million", "max_pool1d", (1, 1, 1_000_000), **STEM),
    case("bilinear, primes", "interpolate", (2, 19, 97, 131), size=(211, 173), mode="bilinear"),
    case(
        "bicubic backward, channels-last",
        "interpolate",
        (2, 96, 53, 53),
        "backward",
        LAST,
        size=101,
        mode="bicubic",
    ),
    case(
        "4K to 224, antialiased",
        "interpolate",
        (1, 3, 2160, 3840),
        size=224,
        mode="bicubic",
        antialias=True,
    ),
    case("1080p to 4K", "interpolate", (1, 3, 1080, 1920), scale_factor=2, mode="bilinear"),
    case("trilinear", "interpolate", (1, 8, 23, 47, 47), size=(37, 71, 71), mode="trilinear"),
    case("linear, 100,000", "interpolate", (1, 1, 100_000), size=146_999, mode="linear"),
    case("linear, a million", "interpolate", (1, 1, 1_000_000), size=1_469_999, mode="linear"),
    case("linear x 3, audio", "interpolate", (1, 1, 9_600_000), scale_factor=3, mode="linear"),
    case("nearest x 3, audio", "interpolate", (1, 1, 9_600_000), "backward", scale_factor=3),
    case("48 to 44.1 kHz", "interpolate", (1, 1, 4_800_000), size=4_410_000, mode="linear"),
    case("moving average", "avg_pool1d", (1, 1, 960_000), kernel_size=101, stride=1, padding=50),
)


def hollow_results(plan, arrays):
    # tracemalloc would count a dry run's untouched zeros at their full size.
    return tuple(np.broadcast_to(np.zeros((), spec.dtype), spec.shape) for spec in plan.outputs)


def plan(fn, args, kwargs):
    with runtime.dry_run(Target(TRN1)), diverted(hollow_results):
        fn(*args, **kwargs)


def planning_ms_and_modelled_us(workload):
    call = workload.call()
    start = time.perf_counter()
    plan(*call)
    return 1e3 * (time.perf_counter() - start), price(workload).latency_us


def planning_mib(workload):
    call = workload.call()
    tracemalloc.start()
    plan(*call)
    return tracemalloc.get_traced_memory()[1] / 2**20


@cache
def blank_results(plan):
    return tuple(np.zeros(spec.shape, spec.dtype) for spec in plan.outputs)


def ways_to_call(example):
    """The example through each entry point. PyTorch is imported here, as planning needs none."""
    import torch

    import nki_vision.torch as nvt

    class Layer(torch.nn.Module):
        def __init__(self, function):
            super().__init__()
            self.function = partial(function, **example.kwargs)

        def forward(self, tensors):
            return self.function(**tensors)

    arrays = example.arrays()
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    trained = {name: tensor.clone().requires_grad_() for name, tensor in tensors.items()}
    ours = getattr(nvt, example.op)
    model = nvt.accelerate(Layer(getattr(torch.nn.functional, example.op, ours)))
    return {
        "NumPy": partial(getattr(nv, example.op), **arrays, **example.kwargs),
        "PyTorch": partial(ours, **tensors, **example.kwargs),
        "with autograd": partial(ours, **trained, **example.kwargs),
        "accelerated": partial(model, tensors),
        "accelerated, with autograd": partial(model, trained),
    }


def calls():
    by_function = {case.forward.operator.function: case for case in reversed(examples())}
    # PyTorch has other arguments for the detectors' operators.
    chosen = [case for case in reversed(by_function.values()) if case.op not in DETECTION]
    rows = {case.op: ways_to_call(case) for case in chosen}
    best = {}
    with diverted(lambda plan, arrays: blank_results(plan)):
        # Short rounds in turn, so that another process cannot spoil all those of one call.
        for _ in track(range(ROUNDS), description="Calling", transient=True):
            for op, ways in rows.items():
                for way, call in ways.items():
                    us = 1e6 * min(timeit.repeat(call, number=1, repeat=10))
                    best[op, way] = min(best.get((op, way), us), us)
    table = Table(box=box.SIMPLE_HEAD, caption=f"us for a cached call, at best. Budget: {CALL_US}.")
    table.add_column("operator")
    for way in next(iter(rows.values())):
        table.add_column(way, justify="right")
    for op, ways in rows.items():
        table.add_row(op, *(f"{best[op, way]:.0f}" for way in ways))
    Console(width=120).print(table)


def planning():
    table = Table(box=box.SIMPLE_HEAD, caption="Each cell: the batch as given / ten times it.")
    table.add_column("float32, trn1")
    for heading in ("shape", "planning (ms)", "host memory (MiB)", "modelled latency (us)"):
        table.add_column(heading, justify="right")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for small in track(CASES, description="Planning", transient=True):
            pair = (small, replace(small, shape=(10 * small.shape[0], *small.shape[1:])))
            ms, us = zip(*(pool.apply(planning_ms_and_modelled_us, [each]) for each in pair))
            mib = [pool.apply(planning_mib, [each]) for each in pair]
            cells = (f"{one:,.1f} / {ten:,.1f}" for one, ten in (ms, mib, us))
            table.add_row(small.name, "x".join(map(str, small.shape)), *cells)
    Console(width=120).print(table)


if __name__ == "__main__":
    parts = {"calls": calls, "planning": planning}
    if not set(sys.argv[1:]) <= parts.keys():
        sys.exit(f"host_benchmark: {sys.argv[1:]} are not its parts; name {' or '.join(parts)}.")
    for name in sys.argv[1:] or parts:
        parts[name]()
