"""Modelled latency of max-pool on one trn1 core: the workloads, and shapes off the list."""

from statistics import geometric_mean

import pytest

import nki_vision as nv
from nki_vision.cli import workloads
from perf.parameters import each_of, layout_pairs
from perf.pricing import price, price_call
from perf.unlisted import HARD_POOLS, POOLS
from tests.support.data import zeros

pytestmark = pytest.mark.perf


@each_of([each for each in workloads.load() if each.op.startswith("max_pool")])
def test_a_workload_meets_its_budget_in_4000_instructions(workload):
    assert price(workload).latency_us <= workload.budget_us
    assert price(workload).instructions <= 4000


@pytest.mark.parametrize(("dtype", "budget_us"), [("float32", 340), ("bfloat16", 430)])
def test_select_and_scatter_on_the_resnet_stem(dtype, budget_us):
    """340 us is 1.5 times the float32 floor, and well inside the workload's own 415."""
    operand, source = zeros((8, 64, 112, 112), dtype), zeros((8, 64, 56, 56), dtype)
    assert price_call(nv.select_and_scatter, operand, source).latency_us <= budget_us


@each_of([*POOLS, *HARD_POOLS], short_of={"wide_overlap-channels_last-backward": "3.15 x floor"})
def test_an_unlisted_shape_is_within_3_times_its_floor(workload):
    assert price(workload).ratio <= 3


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_unlisted_shapes_are_near_their_floor_in_the_mean(direction):
    assert geometric_mean(price(each).ratio for each in POOLS if each.direction == direction) <= 1.8


@layout_pairs(POOLS)
def test_channels_last_keeps_up(first, last):
    assert price(last).latency_us <= 1.75 * price(first).latency_us
