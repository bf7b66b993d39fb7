"""Modelled budgets for long 1-D axes, as latency over the floor."""

from dataclasses import replace
from itertools import pairwise

import pytest

from nki_vision.bench import workloads
from nki_vision.bench.workloads import Workload
from nki_vision.hardware import TRN1, Target
from perf.pricing import price

pytestmark = pytest.mark.perf

CHIPS = [("trn1", 1), ("trn2", 2)]
DIRECTIONS = ("forward", "backward")


def resize(name, shape, mode, dtype="bfloat16", layout="channels_first", **kwargs):
    return Workload(name, "interpolate", shape, dtype, layout, "forward", {"mode": mode, **kwargs})


def average(name, shape, size, stride, padding, dtype="bfloat16", layout="channels_first"):
    window = {"kernel_size": size, "stride": stride, "padding": padding}
    return Workload(name, "avg_pool1d", shape, dtype, layout, "forward", window)


VOCODER = workloads.named("vocoder_source-bfloat16-cl-fwd")
# Under `assume_finite`, and by default.
BUDGETS = [
    (VOCODER, 1.5, 3.15),
    (resize("vocoder-x256", (1, 9, 1000), "linear", "float32", scale_factor=256), 1.8, 2.9),
    (resize("vocoder-x480", (2, 1, 500), "nearest", scale_factor=480), 1.15, 1.15),
    (resize("vocoder-down", (1, 9, 240_000), "linear", scale_factor=1 / 300), 1.45, 1.65),
    (resize("decoder-x2", (4, 32, 16_000), "linear", scale_factor=2), 1.25, 1.85),
    (resize("48k-to-44k-nearest", (1, 1, 480_000), "nearest", size=441_000), 1.25, 1.25),
    (resize("44k-to-16k-area", (1, 2, 441_000), "area", "float32", size=160_000), 1.35, 1.9),
    (resize("row-of-2-D", (1, 4, 1, 200_000), "bilinear", scale_factor=(1, 2)), 1.25, 2),
    (average("moving-average", (1, 1, 960_000), 101, 1, 50, "float32"), 1.5, 2.2),
    (average("moving-average-batch", (16, 1, 48_000), 101, 1, 50), 1.6, 1.85),
    (average("mel-bands", (1, 80, 20_000), 101, 1, 50, layout="channels_last"), 4, 6.1),
    (average("frames", (2, 2, 480_000), 400, 160, 0, layout="channels_last"), 1.3, 2.5),
]
LARGE = [
    resize("x3", (1, 1, 9_600_000), "linear", scale_factor=3),
    resize("x3-nearest", (1, 1, 9_600_000), "nearest", "float32", scale_factor=3),
    average("moving-average", (8, 1, 1_000_000), 101, 1, 50),
]


def named(value):
    return getattr(value, "name", None)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(("workload", "finite_budget", "budget"), BUDGETS, ids=named)
def test_budget(workload, finite_budget, budget, direction):
    workload = replace(workload, direction=direction)
    for chip, cores in CHIPS:
        found = price(replace(workload, assume_finite=True), chip, cores)
        assert found.ratio <= finite_budget and found.instructions <= 2000
        assert price(workload, chip, cores).ratio <= budget


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("workload", [row[0] for row in BUDGETS], ids=named)
def test_the_estimate_is_within_a_fifth_of_the_model(workload, direction):
    workload = replace(workload, direction=direction, assume_finite=True)
    assert 0.8 < workload.plans(Target(TRN1))[0].estimate_us / price(workload).latency_us < 1.2


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("workload", LARGE, ids=named)
def test_two_cores_are_faster(workload, direction):
    one, two = (price(replace(workload, direction=direction), "trn2", cores) for cores in (1, 2))
    assert one.floor_us > 100 and one.latency_us / two.latency_us >= 1.7


def frames(counts, channels=9, **kwargs):
    return [
        resize("", (1, channels, n), "linear", layout="channels_last", **kwargs) for n in counts
    ]


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(
    "neighbours",
    [
        frames([3, 4, 20, 128, 131, 799, 801, 2000], scale_factor=300),
        frames([500, 511, 512, 513], channels=64, scale_factor=2),
        [call for size in (239_999, 240_000, 240_001) for call in frames([800], size=size)],
        [average("", (rows, 1, 16_001), 41, 2, 20) for rows in (1, 2, 7, 8, 9, 64, 127, 129)],
        [average("", (1, 1, 200_000), size, 1, size // 2) for size in (2, 3, 128, 129, 130, 257)],
    ],
    ids=["frames", "shortest-axis", "size", "batch", "window"],
)
def test_no_cliff_between_neighbours(neighbours, direction):
    calls = [replace(call, direction=direction, assume_finite=True) for call in neighbours]
    ratios = [price(call).ratio for call in calls]
    assert all(max(pair) <= 1.5 * min(pair) for pair in pairwise(ratios)), ratios
