"""Modelled latency of the sampling operators: the workloads, and calls off the list."""

import math
from dataclasses import replace
from functools import cache

import pytest

from nki_vision import cost
from nki_vision.bench import workloads
from nki_vision.bench.workloads import Workload
from nki_vision.hardware import CHIPS, Target
from perf.parameters import each_of
from perf.pricing import price

pytestmark = pytest.mark.perf

LISTED, DETECTION = workloads.suite("sampling"), workloads.suite("detection")
# The budgets of the listed warps and of the encoder, for each sample.
SAMPLE_NS = {"forward": 14.5, "backward": 36}
# Its tables alone nearly fill the budget, and the guard lengthens the wait at each tile.
GUARD_EXCESS = {"stereo_lookup-backward": 1.02}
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


def pyramid(name, batch, size, boxes, bins, layout="channels_last"):
    """Four levels of 256 channels, of which the first has `size`."""
    shapes = [(-(-size[0] // step), -(-size[1] // step)) for step in (1, 2, 4, 8)]
    lefts = 0, shapes[1][1], shapes[1][1] + shapes[2][1]
    kwargs = {
        "output_size": bins,
        "spatial_shapes": shapes,
        "corners": [(0, 0), *((size[0], left) for left in lefts)],
        "spatial_scales": [1 / 4, 1 / 8, 1 / 16, 1 / 32],
        "sampling_ratio": 2,
    }
    shape, others = (batch, 256, size[0] + shapes[1][0], size[1]), [(boxes, 5), (boxes,)]
    return _both_ways(name, "multi_scale_roi_align", shape, "bfloat16", layout, kwargs, others)


def convolution(name, shape, groups, layout):
    mask = (shape[0], 9 * shape[2] * shape[3], groups)
    return _both_ways(name, "deform_sample", shape, "bfloat16", layout, {}, [(*mask, 2), mask])


OTHER_DETECTION = [
    *pyramid("rcnn_boxes-training", 2, (200, 336), 1024, 7),
    *pyramid("rcnn_boxes-small", 1, (152, 200), 300, 7),
    *pyramid("rcnn_masks-planes", 1, (200, 304), 100, 14, "channels_first"),
    *convolution("deform_conv-wide", (2, 128, 64, 64), 1, "channels_last"),
    *convolution("deform_conv-groups", (1, 64, 48, 48), 8, "channels_first"),
]


def allowance(workload):
    fixed, per_column = (3000, 9) if workload.direction == "forward" else (6000, 16)
    return fixed + per_column * workload.samples / 128


@cache
def plan_of(workload):
    (plan,) = workload.plans(Target(CHIPS["trn1"]))
    return plan


@each_of([*LISTED, *DETECTION])
def test_a_workload_meets_its_budget(workload):
    assert price(workload).latency_us <= workload.budget_us


@each_of([workload for workload in LISTED if workload.direction == "backward"])
def test_assume_finite_is_no_slower(workload):
    unguarded = replace(workload, assume_finite=True)
    assert price(unguarded).latency_us <= 1.03 * price(workload).latency_us


@each_of(OTHER_DETECTION)
def test_other_sizes_of_detection_are_as_fast(workload):
    kind = workload.name.split("-")[0]
    (listed,) = (
        other
        for other in DETECTION
        if other.name.startswith(kind) and other.direction == workload.direction
    )
    assert price(workload).latency_us / workload.samples <= listed.budget_us / listed.samples


@each_of([workload for workload in LISTED if workload.name.startswith("raft_lookup")])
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
    sample_ns, floors = SAMPLE_NS[workload.direction], 0 if workload.direction == "forward" else 2
    budget_us = sample_ns * workload.samples / 1000 + floors * price(workload).floor_us
    assert price(workload).latency_us <= GUARD_EXCESS.get(workload.name, 1) * budget_us


@each_of(HEAVY)
def test_any_other_call_pays_only_for_its_bytes_beyond_that(workload):
    sample_ns, floors = SAMPLE_NS[workload.direction], 3 if workload.direction == "forward" else 8
    budget_us = sample_ns * workload.samples / 1000 + floors * price(workload).floor_us
    assert price(workload).latency_us <= budget_us


# Both cores copy SuperPoint's image, and one image's scatter-adds can be shared only by channel.
TWO_CORES_GAIN = {"superpoint_descriptors-bfloat16-cf-fwd": 1.35, "volume-backward": 1.4}
SHARED = ("rgb-", "wide_heads", "volume")


@each_of([*LISTED, *(workload for workload in DENSE if workload.name.startswith(SHARED))])
def test_two_cores_are_faster_than_one(workload):
    one, two = (price(workload, "trn2", cores).latency_us for cores in (1, 2))
    assert one >= TWO_CORES_GAIN.get(workload.name, 1.7) * two


@each_of(DETECTION)
def test_detection_on_two_trn2_cores_is_1_6_times_as_fast_as_on_trn1(workload):
    assert price(workload).latency_us >= 1.6 * price(workload, "trn2", 2).latency_us


def test_a_pass_for_each_channel_aligns_faces_in_two_thirds_of_a_gathers_time():
    faces, _ = grid("faces", (32, 3, 112, 112), 112 * 112)
    assert price(faces).latency_us <= cost.DMA_INDIRECT_ISSUE_NS * faces.samples / 128_000 / 1.5
