"""Modelled latency of interpolate and the average pools: the workloads, and shapes off the list."""

from statistics import geometric_mean

import numpy as np
import pytest

import nki_vision as nv
from nki_vision.bench import workloads
from perf.parameters import each_of, layout_pairs
from perf.pricing import price, price_call
from perf.unlisted import HARD_RESIZES, MODEL_AVERAGES, MODEL_RESIZES, RESIZES
from tests.support.data import zeros
from tests.support.layouts import LAST, LAYOUTS, data_format_of, to_layout

pytestmark = pytest.mark.perf

LISTED = [each for each in workloads.suite("benchmarks") if each.op == "interpolate"]
TRACED_RESIZES = [each for each in workloads.suite("models") if each.op == "interpolate"]
TRACED_AVERAGES = [each for each in workloads.suite("models") if "avg_pool" in each.op]
TRN1, TRN2 = ("trn1", 1), ("trn2", 2)
MOST_INSTRUCTIONS = 8000


def mean_ratio(some, direction):
    return geometric_mean(price(each).ratio for each in some if each.direction == direction)


@each_of(LISTED)
def test_a_workload_is_near_its_floor(workload):
    assert price(workload).ratio <= 1.7
    assert price(workload).instructions <= MOST_INSTRUCTIONS


@pytest.mark.parametrize(("direction", "budget"), [("forward", 1.08), ("backward", 1.15)])
def test_the_workloads_are_near_their_floor_in_the_mean(direction, budget):
    assert mean_ratio(LISTED, direction) <= budget


@pytest.mark.parametrize(
    ("traced", "others", "target", "budget"),
    [
        pytest.param(TRACED_AVERAGES, MODEL_AVERAGES, TRN1, 1.2, id="averages-trn1"),
        pytest.param(TRACED_AVERAGES, MODEL_AVERAGES, TRN2, 1.3, id="averages-trn2"),
        pytest.param(TRACED_RESIZES, MODEL_RESIZES, TRN1, 1.3, id="resizes-trn1"),
        pytest.param(TRACED_RESIZES, MODEL_RESIZES, TRN2, 1.4, id="resizes-trn2"),
    ],
)
def test_the_calls_of_real_models_are_near_their_floor(traced, others, target, budget):
    for some, allowed in ((traced, budget), (others, 1.08 * budget)):
        prices = {each.name: price(each, *target) for each in some}
        assert geometric_mean(each.ratio for each in prices.values()) <= allowed
        assert [name for name, each in prices.items() if each.ratio > 3] == []
        assert max(each.instructions for each in prices.values()) <= MOST_INSTRUCTIONS


@pytest.mark.parametrize("shape", [(1, 320, 171, 282), (1, 32, 512, 512), (2, 64, 256, 256)])
def test_a_global_mean_of_large_16_bit_images_stored_channels_last(shape):
    x = to_layout(zeros(shape, "bfloat16"), LAST, 2)
    assert price_call(nv.adaptive_avg_pool2d, x, 1, data_format=LAST).ratio <= 1.8


@layout_pairs(LISTED)
def test_channels_last_keeps_up(first, last):
    assert price(last).latency_us <= 1.5 * max(price(first).latency_us, price(first).floor_us)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize(("shape", "size"), [((1, 3, 500, 500), 800), ((1, 3, 600, 400), 240)])
def test_a_photograph(shape, size, mode):
    assert price_call(nv.interpolate, np.zeros(shape, np.float32), size, mode=mode).ratio <= 1.4


def antialias_ratio(x, **kwargs):
    plain, filtered = (
        price_call(nv.interpolate, x, 224, mode="bilinear", antialias=antialias, **kwargs)
        for antialias in (False, True)
    )
    return plain.latency_us / filtered.latency_us


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_leaving_out_antialias_costs_nothing(layout, dtype):
    x = to_layout(np.zeros((1, 3, 64, 64), dtype), layout, 2)
    assert antialias_ratio(x, data_format=data_format_of(layout)) <= 1.02


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_leaving_out_antialias_costs_nothing_on_an_image_with_a_batch_axis_added(dtype):
    x = np.zeros((64, 64, 3), dtype).transpose(2, 0, 1)[None]
    assert [stride // x.itemsize for stride in x.strides[1:]] == [1, 192, 3]
    assert antialias_ratio(x) <= 1.02


@each_of(RESIZES)
def test_an_unlisted_shape_is_near_its_floor(workload):
    assert price(workload).ratio <= 2.5
    assert price(workload).instructions <= MOST_INSTRUCTIONS


@pytest.mark.parametrize(("direction", "budget"), [("forward", 1.3), ("backward", 1.35)])
def test_unlisted_shapes_are_near_their_floor_in_the_mean(direction, budget):
    assert mean_ratio(RESIZES, direction) <= budget


@layout_pairs(RESIZES)
def test_channels_last_keeps_up_off_the_list(first, last):
    assert price(last).latency_us <= 1.75 * price(first).latency_us


@each_of(
    HARD_RESIZES,
    short_of={
        "long_signal-channels_first-backward": "3.2 x floor",
        "few_rows-channels_first-forward": "2.6 x floor",
        "few_rows-channels_first-backward": "2.8 x floor",
        "few_channels-channels_last-forward": "2.8 x floor",
        "few_channels-channels_last-backward": "2.9 x floor",
        "tiny_bicubic-channels_first-forward": "4.4 x floor",
        "tiny_bicubic-channels_first-backward": "4.9 x floor",
    },
)
def test_a_hard_kind_is_as_near_its_floor_as_the_others(workload):
    assert price(workload).ratio <= 2.5


@each_of(HARD_RESIZES)
def test_a_hard_kind_is_within_5_times_its_floor(workload):
    assert price(workload).ratio <= 5
