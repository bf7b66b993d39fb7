"""Modelled latency of max-pool: the workloads, the models' calls, and shapes off both lists."""

import random
from dataclasses import replace
from statistics import geometric_mean

import pytest

import nki_vision as nv
from nki_vision.bench import workloads
from nki_vision.bench.workloads import Workload
from perf.parameters import each_of, layout_pairs
from perf.pricing import price, price_call
from perf.unlisted import HARD_POOLS, POOLS
from tests.support.data import zeros
from tests.support.layouts import DATA_FORMATS, FIRST, LAST

pytestmark = pytest.mark.perf


def pools(suite):
    return [each for each in workloads.suite(suite) if each.op.startswith("max_pool")]


def call(shape, size, stride, padding=0, dtype="bfloat16", layout=FIRST, direction="forward"):
    kwargs = {"kernel_size": size, "stride": stride, "padding": padding}
    name = "-".join(
        map(str, ("x".join(map(str, shape)), *kwargs.values(), dtype, layout, direction))
    )
    return Workload(name, f"max_pool{len(shape) - 2}d", shape, dtype, layout, direction, kwargs)


def in_every_direction(forward):
    ways = ("forward", "backward", "step")
    return {way: [replace(each, direction=way) for each in forward] for way in ways}


BENCHMARKS = pools("benchmarks")
BESIDE_AWS = [each for each in BENCHMARKS if each.aws_trn2_us]
SHORT_OF_BUDGET = {
    "resnet_stem-float32-cl-bwd": "559 us",
    "yolo_sppf-float32-cl-fwd": "93 us",
    "dense_3d-float32-cf-bwd": "63 us",
    "dense_3d-float32-cl-bwd": "87 us",
    "dense_3d-bfloat16-cf-bwd": "59 us",
}

MODELS = in_every_direction([each for each in pools("models") if each.direction == "forward"])
# The same models at other layers, batches or image sizes.
OTHER_CALLS = in_every_direction(
    [
        call((16, 64, 128, 128), 3, 2, 1),
        call((1, 64, 427, 640), 3, 2, 1),
        call((32, 512, 28, 28), 2, 2),
        call((256, 384, 4, 4), 2, 2, layout=LAST),
        call((32, 512, 14, 14), 3, 1, 1),
        call((8, 256, 40, 40), 5, 1, 2),
        call((16, 512, 20, 20), 9, 1, 4),
        call((2, 128, 32, 32, 32), 2, 2),
        call((1, 480, 18, 16, 16), 3, 1),
        call((16, 1024, 2048), 2048, 2048),
    ]
)
MODEL_BUDGETS = pytest.mark.parametrize(
    ("target", "direction", "budget"),
    [
        (("trn1", 1), "forward", 1.4),
        (("trn1", 1), "backward", 3.6),
        (("trn1", 1), "step", 2.5),
        (("trn2", 2), "forward", 1.5),
        (("trn2", 2), "backward", 3.0),
        (("trn2", 2), "step", 2.3),
    ],
    ids=str,
)


@each_of([*BENCHMARKS, *pools("training")], short_of=SHORT_OF_BUDGET)
def test_a_workload_meets_its_budget(workload):
    assert price(workload).latency_us <= workload.budget_us


@each_of(BENCHMARKS)
def test_a_workload_takes_at_most_4000_instructions(workload):
    assert price(workload).instructions <= 4000


@pytest.mark.parametrize(("dtype", "budget_us"), [("float32", 330), ("bfloat16", 310)])
def test_select_and_scatter_on_the_resnet_stem(dtype, budget_us):
    operand, source = zeros((8, 64, 112, 112), dtype), zeros((8, 64, 56, 56), dtype)
    assert price_call(nv.select_and_scatter, operand, source).latency_us <= budget_us


@each_of(BESIDE_AWS)
def test_no_workload_is_slower_than_aws_on_trn2(workload):
    assert price(workload, "trn2").latency_us <= workload.aws_trn2_us


@pytest.mark.parametrize(("direction", "speedup"), [("forward", 1.25), ("backward", 2.8)])
def test_the_mean_speedup_over_aws_on_trn2(direction, speedup):
    some = [each for each in BESIDE_AWS if each.direction == direction]
    assert geometric_mean(w.aws_trn2_us / price(w, "trn2").latency_us for w in some) >= speedup


@MODEL_BUDGETS
def test_the_models_calls_are_near_their_floor(target, direction, budget):
    prices = [price(each, *target) for each in MODELS[direction]]
    assert geometric_mean(each.ratio for each in prices) <= budget
    assert max(each.instructions for each in prices) <= 8000


@MODEL_BUDGETS
def test_other_calls_from_those_models_are_within_8_percent(target, direction, budget):
    ratios = [price(each, *target).ratio for each in OTHER_CALLS[direction]]
    assert geometric_mean(ratios) <= 1.08 * budget


@each_of(
    [*POOLS, *HARD_POOLS],
    short_of={
        "resnet_3d-channels_last-backward": "3.02 x floor",
        "wide_overlap-channels_last-backward": "3.7 x floor",
    },
)
def test_an_unlisted_shape_is_within_3_times_its_floor(workload):
    assert price(workload).ratio <= 3


@pytest.mark.parametrize(("direction", "budget"), [("forward", 1.3), ("backward", 1.7)])
def test_unlisted_shapes_are_near_their_floor_in_the_mean(direction, budget):
    ratios = [price(each).ratio for each in POOLS if each.direction == direction]
    assert geometric_mean(ratios) <= budget


@layout_pairs(POOLS)
def test_channels_last_keeps_up(first, last):
    assert price(last).latency_us <= 1.75 * price(first).latency_us


def seeded_calls(count):
    """Common windows on tensors of a few million elements, large enough to show a cliff."""
    rng = random.Random(0)
    for _ in range(count):
        window = rng.choice([(2, 2, 0), (3, 2, 0), (3, 2, 1), (3, 3, 0), (3, 1, 1), (5, 1, 2)])
        rank, longest = rng.choice([(1, 300), (2, 16), (2, 64), (3, 14)])
        length, channels = (
            rng.randint(window[0] + 2 * window[1], longest),
            rng.choice([3, 16, 64, 96]),
        )
        shape = (max(1, 3_000_000 // (channels * length**rank)), channels, *[length] * rank)
        dtype, layout = rng.choice(["float32", "bfloat16"]), rng.choice(DATA_FORMATS)
        yield call(shape, *window, dtype, layout, rng.choice(["forward", "backward"]))


UNUSED_LAST_COLUMN = [
    call(shape, size, 2, direction=direction)
    for shape, size in [((256, 256, 7, 7), 2), ((64, 64, 7, 7, 7), 2), ((256, 256, 8, 8), 3)]
    for direction in ("forward", "backward")
]


@each_of([*UNUSED_LAST_COLUMN, *seeded_calls(40)])
def test_a_neighbouring_shape_is_about_as_near_its_floor(workload):
    batch, channels, *spatial = workload.shape
    for shape in (
        (batch, channels, *[n + 1 for n in spatial]),
        (batch + 1, channels + 1, *spatial),
    ):
        assert 1 / 1.5 <= price(replace(workload, shape=shape)).ratio / price(workload).ratio <= 1.5
