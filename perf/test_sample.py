"""Modelled latency of the sampling operators: the workloads, and calls off the list."""

import math
from functools import cache

import pytest

from nki_vision.bench import workloads
from nki_vision.bench.workloads import Workload
from nki_vision.hardware import CHIPS, Target
from perf.parameters import each_of
from perf.pricing import price

pytestmark = pytest.mark.perf

LISTED = workloads.suite("sampling")
# The budgets of the listed warps and of the encoder, for each sample.
EACH_NS = {"forward": 14.5, "backward": 36}
PYRAMID = [(80, 80), (40, 40), (20, 20)]


def grid(name, shape, points, dtype="float32", layout="channels_first", **kwargs):
    """Forward, and backward with both gradients."""
    grid_shape = (shape[0], *(1,) * (len(shape) - 3), points, len(shape) - 2)
    kwargs = {"align_corners": False, **kwargs}
    return _both_ways(name, "grid_sample", shape, dtype, layout, kwargs, [grid_shape])


def attention(name, batch, queries, heads, channels, levels, points, dtype="float32"):
    value = (batch, sum(map(math.prod, levels)), heads, channels)
    weights = (batch, queries, heads, len(levels), points)
    kwargs, others = {"spatial_shapes": levels}, [(*weights, 2), weights]
    return _both_ways(name, "ms_deform_attn", value, dtype, "channels_first", kwargs, others)


def _both_ways(name, op, shape, dtype, layout, kwargs, others):
    return [
        Workload(f"{name}-{way}", op, shape, dtype, layout, way, kwargs, others)
        for way in ("forward", "backward")
    ]


DENSE = [
    *grid("rgb", (3, 3, 160, 250), 40_000, "bfloat16"),
    *grid("rgb_last", (1, 3, 256, 448), 114_688, layout="channels_last", padding_mode="border"),
    *grid("five_channels", (1, 5, 300, 300), 90_000, "float16"),
    *grid("features", (2, 32, 128, 128), 16_384),
    *grid("features_last", (2, 48, 128, 128), 16_384, "bfloat16", "channels_last"),
    *grid("bicubic", (1, 3, 256, 300), 76_800, mode="bicubic", padding_mode="reflection"),
    *grid("nearest", (2, 21, 160, 160), 25_600, mode="nearest"),
    *grid("volume", (1, 4, 32, 48, 64), 98_304),
    *grid("stereo_lookup", (14_400, 1, 1, 180), 9),
    *attention("one_level", 2, 1600, 4, 16, [(40, 40)], 9, "bfloat16"),
    *attention("wide_heads", 1, 2000, 4, 64, [(40, 40), (20, 20)], 4, "float16"),
]
# Their time goes into moving the image, or into rows that are too long for one gather's time.
HEAVY = [
    *grid("sparse_rgb", (1, 3, 1080, 1920), 2000),
    *grid("sparse_features", (2, 64, 256, 256), 300),
    *grid("descriptors", (4, 256, 60, 80), 512),
    *grid("descriptors_last", (1, 256, 96, 128), 2048, "bfloat16", "channels_last"),
    *grid("wide", (2, 128, 96, 96), 9216, "bfloat16"),
    *grid("wider", (1, 512, 32, 32), 4096, layout="channels_last"),
    *grid("regions", (100, 80, 14, 14), 196),
    *attention("few_queries", 1, 300, 8, 32, PYRAMID, 4, "bfloat16"),
    *attention("odd_batch", 3, 100, 8, 32, PYRAMID, 4),
]


def allowance(workload):
    fixed, each = (3000, 2.5) if workload.direction == "forward" else (6000, 14)
    return fixed + each * workload.samples / 128


@cache
def plan_of(workload):
    (plan,) = workload.plans(Target(CHIPS["trn1"]))
    return plan


@each_of(LISTED)
def test_a_workload_meets_its_budget(workload):
    assert price(workload).latency_us <= workload.budget_us


# A gather for each 128 samples is 0.76 to 0.79 of these budgets by itself.
@each_of(
    LISTED,
    short_of={
        "deformable_detr_encoder-bfloat16-cf-fwd": "0.81 of its budget",
        "deformable_detr_encoder-bfloat16-cf-bwd": "0.81 of its budget",
        "rife_warp-float32-cf-fwd": "0.81 of its budget",
        "rife_warp-float32-cf-bwd": "0.801 of its budget",
        "mask2former_points-float32-cf-fwd": "0.81 of its budget",
        "voxelmorph_warp-float32-cf-bwd": "0.803 of its budget",
    },
)
def test_a_workload_takes_a_fifth_less_than_its_budget(workload):
    assert price(workload).latency_us <= 0.8 * workload.budget_us


@each_of([each for each in LISTED if each.name.startswith("raft_lookup")])
def test_many_small_planes_take_a_fifth_of_their_budget(workload):
    assert price(workload).latency_us <= workload.budget_us / 5


@each_of([*LISTED, *DENSE, *HEAVY])
def test_instructions_are_within_the_allowance(workload):
    assert price(workload).instructions <= allowance(workload)


@each_of([*LISTED, *DENSE, *HEAVY])
def test_the_planner_foresees_the_latency(workload):
    assert plan_of(workload).estimate_us == pytest.approx(price(workload).latency_us, rel=0.2)


@each_of(DENSE)
def test_a_dense_call_off_the_list_is_as_fast(workload):
    """Backward also clears a float32 table of whole windows, and reads it back."""
    each_ns, floors = EACH_NS[workload.direction], 0 if workload.direction == "forward" else 2
    budget_us = each_ns * workload.samples / 1000 + floors * price(workload).floor_us
    assert price(workload).latency_us <= budget_us


@each_of(HEAVY)
def test_any_other_call_pays_only_for_its_bytes_beyond_that(workload):
    each_ns, floors = EACH_NS[workload.direction], 3 if workload.direction == "forward" else 8
    budget_us = each_ns * workload.samples / 1000 + floors * price(workload).floor_us
    assert price(workload).latency_us <= budget_us


@each_of(
    [*LISTED, *(each for each in DENSE if each.name.startswith(("rgb-", "wide_heads", "volume")))],
    short_of={
        "superpoint_descriptors-bfloat16-cf-fwd": "1.4 x: both cores make all 16 gathers",
        "volume-backward": "1.5 x: one image's scatter-adds cannot be shared",
    },
)
def test_two_cores_are_1_7_times_as_fast(workload):
    """Backward also clears a float32 table of whole windows, and reads it back."""
    one, two = (price(workload, "trn2", cores).latency_us for cores in (1, 2))
    assert one >= 1.7 * two
