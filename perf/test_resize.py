"""Modelled latency of interpolate and the average pools: the workloads, and shapes off the list."""

from dataclasses import replace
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

LISTED = [call for call in workloads.suite("benchmarks") if call.op == "interpolate"]
TRACED_RESIZES = [call for call in workloads.suite("models") if call.op == "interpolate"]
TRACED_AVERAGES = [call for call in workloads.suite("models") if "avg_pool" in call.op]
TRN1, TRN2 = ("trn1", 1), ("trn2", 2)
MOST_INSTRUCTIONS = {True: 8000, False: 16_000}  # by `assume_finite`
# The search meets no tiling with fewer than 16,000 here.
HELD_INSTRUCTIONS = {("deeplab_logits-bfloat16-cf-bwd", TRN2, False): 18_000}


def priced(workload, assume_finite, target=TRN1):
    return price(replace(workload, assume_finite=assume_finite), *target)


def mean_ratio(some, direction, assume_finite):
    chosen = (call for call in some if call.direction == direction)
    return geometric_mean(priced(call, assume_finite).ratio for call in chosen)


@each_of(LISTED)
@pytest.mark.parametrize(
    ("assume_finite", "budget", "most"), [(True, 1.7, 8000), (False, 2.3, 20_500)]
)
def test_a_workload_is_near_its_floor(workload, assume_finite, budget, most):
    assert priced(workload, assume_finite).ratio <= budget
    assert priced(workload, assume_finite).instructions <= most


@pytest.mark.parametrize(
    ("direction", "assume_finite", "budget"),
    [
        ("forward", True, 1.08),
        ("backward", True, 1.15),
        ("forward", False, 1.2),
        ("backward", False, 1.28),
    ],
)
def test_the_workloads_are_near_their_floor_in_the_mean(direction, assume_finite, budget):
    assert mean_ratio(LISTED, direction, assume_finite) <= budget


@pytest.mark.parametrize(
    ("family", "target", "assume_finite", "budget"),
    [
        ("averages", TRN1, True, 1.2),
        ("averages", TRN2, True, 1.3),
        ("resizes", TRN1, True, 1.3),
        ("resizes", TRN2, True, 1.4),
        ("averages", TRN1, False, 1.45),
        ("averages", TRN2, False, 1.5),
        ("resizes", TRN1, False, 1.62),
        ("resizes", TRN2, False, 1.64),
    ],
    ids=str,
)
def test_the_calls_of_real_models_are_near_their_floor(family, target, assume_finite, budget):
    calls = {
        "averages": (TRACED_AVERAGES, MODEL_AVERAGES),
        "resizes": (TRACED_RESIZES, MODEL_RESIZES),
    }
    worst = 3 if assume_finite else 3.5
    for some, allowed in zip(calls[family], (budget, 1.08 * budget)):
        prices = {call.name: priced(call, assume_finite, target) for call in some}
        assert geometric_mean(found.ratio for found in prices.values()) <= allowed
        assert [name for name, found in prices.items() if found.ratio > worst] == []
        for name, found in prices.items():
            held = HELD_INSTRUCTIONS.get((name, target, assume_finite))
            assert found.instructions <= (held or MOST_INSTRUCTIONS[assume_finite]), name


@pytest.mark.parametrize("shape", [(1, 320, 171, 282), (1, 32, 512, 512), (2, 64, 256, 256)])
def test_a_global_mean_of_large_16_bit_images_stored_channels_last(shape):
    x = to_layout(zeros(shape, "bfloat16"), LAST, 2)
    for assume_finite, budget in ((True, 1.8), (False, 2.05)):
        options = {"data_format": LAST, "assume_finite": assume_finite}
        assert price_call(nv.adaptive_avg_pool2d, x, 1, **options).ratio <= budget


@layout_pairs(LISTED)
def test_channels_last_keeps_up(first, last):
    for assume_finite in (True, False):
        reference = priced(first, assume_finite)
        limit_us = 1.5 * max(reference.latency_us, reference.floor_us)
        assert priced(last, assume_finite).latency_us <= limit_us


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize(("shape", "size"), [((1, 3, 500, 500), 800), ((1, 3, 600, 400), 240)])
def test_a_photograph(shape, size, mode):
    x = np.zeros(shape, np.float32)
    assert price_call(nv.interpolate, x, size, mode=mode, assume_finite=True).ratio <= 1.4
    assert price_call(nv.interpolate, x, size, mode=mode).ratio <= 2.15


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
    for assume_finite in (True, False):
        assert priced(workload, assume_finite).ratio <= 2.5
        assert priced(workload, assume_finite).instructions <= MOST_INSTRUCTIONS[assume_finite]


@pytest.mark.parametrize(
    ("direction", "assume_finite", "budget"),
    [
        ("forward", True, 1.3),
        ("backward", True, 1.35),
        ("forward", False, 1.58),
        ("backward", False, 1.58),
    ],
)
def test_unlisted_shapes_are_near_their_floor_in_the_mean(direction, assume_finite, budget):
    assert mean_ratio(RESIZES, direction, assume_finite) <= budget


@layout_pairs(RESIZES)
def test_channels_last_keeps_up_off_the_list(first, last):
    assert price(last).latency_us <= 1.75 * price(first).latency_us


# Latency / floor in the slower direction and layout: by default, and with `assume_finite`.
HARD_FIGURES = {
    "long_signal": (4.2, 2.8),
    "few_rows": (4.6, 2.9),
    "few_channels": (3.5, 3.05),
    "tiny_bilinear": (2.2, 1.3),
    "tiny_bicubic": (3.25, 1.7),
    "bytes_to_4k": (2.05, 2.05),
    "bytes_from_4k": (1.5, 1.5),
    "volume_16_bit": (3.3, 1.8),
}


@each_of(HARD_RESIZES)
def test_a_hard_kind_holds_its_figure(workload):
    figures = HARD_FIGURES[workload.name.partition("-")[0]]
    for assume_finite, figure in zip((False, True), figures):
        assert priced(workload, assume_finite).ratio <= figure
