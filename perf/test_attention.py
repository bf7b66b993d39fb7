"""Modelled latency of deformable attention on whole pyramids, whose small levels go by matmuls."""

import math
from dataclasses import replace

import pytest

from nki_vision.bench import workloads
from nki_vision.hardware import TRN1, Target
from perf.parameters import each_of
from perf.pricing import price

pytestmark = pytest.mark.perf

LISTED = workloads.suite("attention")
MASK2FORMER = [workload for workload in LISTED if workload.name.startswith("mask2former")]
DETR = [workload for workload in LISTED if workload not in MASK2FORMER]
# In ns a sample, forward and backward. The budgets are 6 and 14, and 8 and 18.
AIMS = dict(zip([*MASK2FORMER, *DETR], (4.5, 10, 6, 15), strict=True))


def with_pyramid(workload, height, width, queries=1500):
    """Other sizes of as many levels. Fewer queries are quicker to price, and no faster each."""
    count = len(workload.kwargs["spatial_shapes"])
    levels = [(math.ceil(height / 2**at), math.ceil(width / 2**at)) for at in range(count)]
    weights = (1, queries, 8, count, 4)
    other = replace(
        workload,
        name=f"{height}x{width}-{workload.direction}",
        shape=(1, sum(map(math.prod, levels)), 8, 32),
        other_shapes=[(*weights, 2), weights],
        kwargs={"spatial_shapes": levels},
    )
    return replace(other, budget_us=workload.budget_us * other.samples / workload.samples)


OTHERS = [
    with_pyramid(MASK2FORMER[0], 60, 80),
    *(with_pyramid(workload, 78, 78) for workload in MASK2FORMER),
    *(with_pyramid(workload, 100, 167) for workload in DETR),
]


@each_of(LISTED)
def test_a_listed_call_meets_its_aim(workload):
    assert (
        price(workload).latency_us <= AIMS[workload] * workload.samples / 1000 < workload.budget_us
    )


@each_of(OTHERS)
def test_another_pyramid_comes_within_8_percent_of_the_budget(workload):
    assert price(workload).latency_us <= 1.08 * workload.budget_us


def test_a_middle_level_that_is_too_large_to_sum_by_matmul_holds_its_figure():
    workload = with_pyramid(MASK2FORMER[1], 80, 80, queries=8400)
    assert price(workload).latency_us <= 17.5 * workload.samples / 1000


@each_of([*MASK2FORMER, *OTHERS[-2:]])
def test_two_trn2_cores_are_1_8_times_as_fast_as_one_trn1_core(workload):
    assert price(workload).latency_us >= 1.8 * price(workload, "trn2", 2).latency_us


@each_of([*LISTED, *OTHERS])
def test_instructions_are_within_the_allowance_and_the_planner_foresees_the_latency(workload):
    fixed, per_column = (3000, 9) if workload.direction == "forward" else (6000, 16)
    assert price(workload).instructions <= fixed + per_column * workload.samples / 128
    (plan,) = workload.plans(Target(TRN1))
    assert plan.estimate_us == pytest.approx(price(workload).latency_us, rel=0.15)
