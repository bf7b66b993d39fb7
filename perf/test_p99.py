"""p99 latency through `benchmark`: measured on a device, and the modelled figure elsewhere.

Each test's name says which.
"""

import numpy as np
import pytest

from nki_vision import golden, runtime, select_and_scatter_kernel
from nki_vision.bench import workloads
from nki_vision.testing import benchmark, bfloat16, static_cast
from perf import budgets
from tests.support.compare import assert_close
from tests.support.device_run import on_device

pytestmark = pytest.mark.perf

SOURCE = "measured" if runtime.current_backend() == "device" else "modelled"
SEED = workloads.named("resnet_stem-float32-cf-bwd")
SEED_IN_BFLOAT16 = workloads.named("resnet_stem-bfloat16-cf-bwd")


def short_list():
    """Those with published budgets, and the smallest of each kind, which compiles soonest."""
    largest_first = sorted(workloads.load(), key=lambda each: each.nbytes, reverse=True)
    smallest = {(each.op, each.direction, each.dtype, each.layout): each for each in largest_first}
    return [each for each in workloads.load() if each.device_budget_us or each in smallest.values()]


def timed_workloads():
    """Only a device times those of many samples and, under --exhaustive, the rest.

    `benchmark` does a call's arithmetic, which is slow off a device, and test_regression.py
    already holds every modelled latency far under its provisional budget.
    """
    listed, rest = short_list(), []
    if SOURCE == "measured":
        rest = [each for each in workloads.load() if each not in listed]
    else:
        listed = [each for each in listed if (each.samples or 0) < 100_000]
    return [
        *(on_device(each, each, name=f"{SOURCE}-{each.name}") for each in listed),
        *(
            pytest.param(each, id=f"{SOURCE}-{each.name}", marks=pytest.mark.on_device)
            for each in rest
        ),
    ]


def test_a_device_makes_at_most_60_launches_with_both_published_thresholds():
    listed = [*short_list(), SEED, SEED_IN_BFLOAT16]
    assert sum(2 if each.direction == "step" else 1 for each in listed) <= 60
    assert {4500, 1740} <= {each.device_budget_us for each in listed}


@pytest.mark.parametrize("workload", timed_workloads())
def test_p99_is_within_the_device_budget(workload, record_property):
    bench = benchmark(warmup=10, iters=100)(workload.case.run)
    # On zeros every sample would read one row, and nearly every scatter-add be skipped.
    bench(workload.case.arrays(seed=0 if workload.samples else None))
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
    "dtype",
    [
        on_device(SEED, np.float32, name=f"{SOURCE}-float32"),
        on_device(SEED_IN_BFLOAT16, bfloat16, name=f"{SOURCE}-bfloat16"),
    ],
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
