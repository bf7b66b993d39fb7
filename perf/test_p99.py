"""p99 latency through `benchmark`: measured on a device, and the modelled figure elsewhere.

Each test's name says which.
"""

from math import prod

import numpy as np
import pytest

from nki_vision import golden, runtime, select_and_scatter_kernel
from nki_vision.cli import workloads
from nki_vision.testing import benchmark, bfloat16, static_cast
from perf import budgets
from tests.support.compare import assert_close

pytestmark = pytest.mark.perf

SOURCE = "measured" if runtime.current_backend() == "device" else "modelled"


def timed_workloads():
    """On a device, all. Elsewhere, those with published budgets and the smallest of each kind.

    `benchmark` does a call's arithmetic, which is slow off a device, and test_regression.py
    already holds every modelled latency far under its provisional budget.
    """
    if SOURCE == "measured":
        return workloads.load()
    largest_first = sorted(workloads.load(), key=lambda each: prod(each.shape), reverse=True)
    smallest = {(each.op, each.direction, each.layout): each for each in largest_first}.values()
    return [each for each in workloads.load() if each.device_budget_us or each in smallest]


@pytest.mark.parametrize("workload", timed_workloads(), ids=lambda each: f"{SOURCE}-{each.name}")
def test_p99_is_within_the_device_budget(workload, record_property):
    fn, args, kwargs = workload.call()
    bench = benchmark(warmup=10, iters=100)(fn)
    bench(*args, **kwargs)
    p99_us = bench.benchmark_result.nc_latency.get_latency_percentile(99)
    record_property(f"{SOURCE}_p99_us", p99_us)

    budget = budgets.recorded()[workload.name]
    kind = "provisional" if budget.provisional else "published"
    assert bench.benchmark_result.source == SOURCE
    assert 0 < p99_us <= budget.device_p99_us, (
        f"{SOURCE} p99 is {p99_us:.1f} us, and the {kind} budget {budget.device_p99_us} us "
        f"(modelled on trn1: {budget.modelled_us} us)"
    )


@pytest.mark.parametrize(
    "dtype", [np.float32, bfloat16], ids=lambda dtype: f"{SOURCE}-{dtype.__name__}"
)
def test_select_and_scatter_in_the_idiom_of_nki_kernel_tests(dtype):
    rng = np.random.default_rng(0)
    operand = static_cast(rng.random((8, 64, 112, 112), np.float32), dtype)
    source = static_cast(rng.random((8, 64, 56, 56), np.float32), dtype)
    output = np.empty(operand.shape, dtype)

    bench = benchmark(warmup=5, iters=10)(select_and_scatter_kernel)
    bench(operand, source, output)
    assert bench.benchmark_result.nc_latency.get_latency_percentile(99) <= 4500  # µs

    assert bench.benchmark_result.source == SOURCE
    assert_close(output, golden.select_and_scatter(operand, source), 112)
