"""The host's time and memory for planning a shape that it has not seen, at 1 and 10 x the batch.

    python -m perf.host_benchmark      # from the checkout's root

These are wall times, so no test asserts them. Each figure comes from a fresh process, whose caches
are empty. Memory is the peak that tracemalloc sees, without the call's own arrays.
"""

import multiprocessing
import time
import tracemalloc
from dataclasses import replace

import numpy as np
from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Table

from nki_vision import runtime
from nki_vision.cli.workloads import Workload
from nki_vision.hardware import TRN1, Target
from nki_vision.runtime.dispatch import diverted
from perf.pricing import price


def case(name, op, shape, direction="forward", layout="channels_first", **kwargs):
    return Workload(name, op, shape, "float32", layout, direction, kwargs)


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


def main():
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
    main()
