"""Long axes whose taps repeat: the search for stretches, and the kernel that walks them."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st
from ml_dtypes import bfloat16

import nki_vision as nv
from nki_vision import runtime
from nki_vision.families.resize.plan import planner
from nki_vision.families.resize.plan.modes import Area, Average, Linear, Nearest
from nki_vision.families.resize.plan.periodic import stretches
from nki_vision.families.resize.plan.periodic.patterns import Period, RepeatedTaps
from nki_vision.families.resize.plan.problem import ResizeRequest
from nki_vision.hardware import FLOAT32, TRN1, Target
from nki_vision.planning.limits import SizeLimitError
from nki_vision.planning.plan import View
from nki_vision.planning.window import Window
from tests.resize.checks import check, check_with_holes, resize
from tests.support import linear
from tests.support.data import FLOATS, noise
from tests.support.layouts import DATA_FORMATS
from tests.support.memory import little_memory
from tests.support.strategies import NEAREST_MODES, Problem, examples, label
from tests.support.targets import TARGETS, emulating, with_sbuf

FIRST, LAST = "channels_first", "channels_last"
RATIOS = [(2, 1), (3, 1), (41, 1), (300, 1), (1, 2), (1, 300), (3, 2), (147, 160), (160, 441)]


def average(shape, size, stride, padding=0, **kwargs):
    window = {"kernel_size": size, "stride": stride, "padding": padding}
    return Problem("avg_pool1d", shape, window | kwargs)


@contextmanager
def periodic_only():
    """Without the general planner to compete, or the cache. Rejects an example that needs it."""

    def plan(request, target):
        try:
            return planner.plan_resize.__wrapped__(request, target)
        except SizeLimitError:
            reject()

    with (
        mock.patch("nki_vision.families.resize.work.plan_resize", plan),
        mock.patch.object(planner, "MAX_AXIS", 0),
    ):
        yield


@st.composite
def long_axes(draw):
    leading = draw(st.sampled_from([(1, 1), (1, 2), (2, 1), (3, 3), (2, 9), (17, 1), (1, 140)]))
    longer = max(draw(st.integers(1100, 40_000)) // max(leading), 1100)
    mode = draw(st.sampled_from(["linear", "average", *NEAREST_MODES, "area", "2-D"]))
    if mode == "average":
        size = draw(st.sampled_from([1, 2, 3, 7, 101, 128, 300]))
        stride = draw(st.sampled_from([1, 2, 3, 160, size]))
        flags = {name: draw(st.booleans()) for name in ("ceil_mode", "count_include_pad")}
        return average((*leading, longer), size, stride, draw(st.integers(0, size // 2)), **flags)
    up, down = draw(st.sampled_from(RATIOS))
    length = max(longer // max(up, down), 4) * down + draw(st.sampled_from([0, 0, 1]))
    size = length * up // down
    if mode == "2-D":
        order, other = draw(st.sampled_from([1, -1])), draw(st.integers(1, 3))
        mode = draw(st.sampled_from(["nearest", "bilinear", "bicubic"]))
        options = {"mode": mode, "antialias": mode != "nearest" and draw(st.booleans())}
        return resize((*leading, *(length, other)[::order]), size=(size, other)[::order], **options)
    options = draw(st.sampled_from([{"size": size}, {"scale_factor": up / down}]))
    corners = draw(st.booleans()) if mode == "linear" else None
    return resize((*leading, length), mode=mode, align_corners=corners, **options)


@examples(80)
@given(
    long_axes(),
    st.sampled_from(FLOATS),
    st.sampled_from(DATA_FORMATS),
    st.sampled_from(TARGETS),
    st.sampled_from([8192, 32_768, TRN1.sbuf_bytes]),
    st.booleans(),
)
def test_any_long_axis(problem, dtype, layout, target, sbuf_bytes, assume_finite):
    problem = problem._replace(kwargs=problem.kwargs | {"assume_finite": assume_finite})
    with emulating(*target), with_sbuf(sbuf_bytes), periodic_only():
        check(problem, dtype, layout)


@examples(40)
@given(
    long_axes(),
    st.sampled_from(FLOATS),
    st.sampled_from(DATA_FORMATS),
    st.sampled_from([("trn1", 1), ("trn2", 2)]),
)
def test_infinities_and_nan(problem, dtype, layout, target):
    with emulating(*target), periodic_only():
        check_with_holes(problem, dtype, layout)


@pytest.mark.numeric
@pytest.mark.parametrize(
    ("problem", "dtype", "layout", "strategy"),
    [
        (resize((1, 9, 800), size=240_000, mode="linear"), bfloat16, LAST, "matmul"),
        (resize((1, 1, 800), size=240_000, mode="linear"), np.float32, FIRST, "matmul"),
        (resize((1, 1, 300_000), scale_factor=3, mode="linear"), np.float16, FIRST, "matmul"),
        (resize((1, 1, 480_000), size=441_000), np.uint8, FIRST, "copy"),
        (resize((1, 1, 2000), scale_factor=480), np.float32, FIRST, "copy"),
        (resize((1, 2, 1, 44_100), size=(1, 16_000), mode="area"), bfloat16, FIRST, "matmul"),
        (average((1, 5, 20_000), 301, 1, 150), bfloat16, LAST, "matmul"),
        (average((1, 1, 20_000), 101, 1, 50, count_include_pad=False), np.float16, FIRST, "matmul"),
    ],
    ids=label,
)
def test_audio_is_planned_by_its_period(problem, dtype, layout, strategy):
    with runtime.recording() as plans:
        check(problem, dtype, layout)
    assert plans[0].strategy == f"periodic-{strategy}"
    assert all(plan.strategy.startswith("periodic") for plan in plans)


def test_a_window_of_101_on_a_million_samples():
    x = noise((1, 1, 960_000), np.float32)
    want = np.convolve(x[0, 0].astype(np.float64), np.ones(101) / 101, "same")
    with emulating("trn1", 1):
        forward = nv.avg_pool1d(x, 101, 1, 50)
        backward = nv.avg_pool1d_backward(x, x.shape, 101, 1, 50)
    np.testing.assert_allclose(np.r_[forward[0], backward[0]], [want, want], atol=1e-6)


def test_the_mean_of_a_constant_is_that_constant_in_bfloat16():
    with emulating("trn1", 1):
        y = nv.avg_pool1d(np.full((1, 1, 50_000), 255, bfloat16), 101, 1)
    assert (y == 255).all()


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    "problem",
    [
        average((1, 2, 9000), 41, 1),
        average((1, 2, 9000), 257, 3, 100, count_include_pad=False),
        resize((1, 2, 44_100), size=16_000, mode="area"),
    ],
    ids=label,
)
def test_a_mean_of_ones_is_exactly_one(problem, dtype):
    with runtime.recording() as plans, mock.patch.object(planner, "_TAPS_FOR_A_FLOOR", 0):
        assert (linear.forward(nv, problem, np.ones(problem.shape, dtype)) == 1).all()
    assert plans[0].strategy == "periodic-matmul"


@pytest.mark.parametrize("dtype", [bfloat16, np.float32])
def test_a_weight_that_drifts_from_zero_loses_no_infinity(dtype):
    """In float32, x 41 gives some of its whole coordinates a neighbour with a tiny weight."""
    with (
        mock.patch.object(stretches, "_FEW_PATTERNS", 256),
        periodic_only(),
        emulating("trn2", 1) as plans,
    ):
        check_with_holes(resize((1, 1, 3000), scale_factor=41, mode="linear"), dtype)
    assert plans[0].strategy == "periodic-matmul"


def test_a_tile_of_few_partitions_leaves_room_for_whole_groups_of_blocks():
    with (
        emulating("trn1", 1),
        with_sbuf(16_384),
        mock.patch.object(planner, "_TAPS_FOR_A_FLOOR", 0),
    ):
        check(resize((1, 140, 26), size=1066, mode="area"), bfloat16, LAST)


def step(inputs, outputs):
    return float(np.float32(inputs / outputs))


def window(length, size, stride):
    slid = Window.slide(length, size, stride, size // 2, size // 2, dilation=1, ceil=True)
    return Average(length, slid.out_len, slid, count_padding=False, divisor=None)


@pytest.mark.parametrize(
    ("rule", "period", "slack"),
    [
        (Nearest(60_000, 2_460_000, step(1, 41), False), Period(41, 1), 0),
        (Nearest(2_400_000, 2_205_000, step(160, 147), True), Period(147, 160), 0),
        (Nearest(6_000_000, 18_000_000, step(1, 3), False), Period(12, 4), 0),
        (Linear(3_000_000, 9_000_000, step(1, 3), False), Period(6, 2), 2**-12),
        (Area(300_001, 200_000), Period(2, 3), 0),
        (window(99_999, 9, 2), Period(1, 2), 0),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_search_agrees_with_a_look_at_every_output(rule, period, slack):
    assert period in stretches.periods(rule)
    found = stretches.repeating(RepeatedTaps(rule, period, 0, slack, keeps_signs=True), 256)
    assert sum(stretch.length for stretch in found) > 0.99 * rule.out_len
    for start, end, _, pattern in found:
        for low in range(start, end, 1 << 15):
            assert not pattern.differs(np.arange(low, min(low + (1 << 15), end))).any()


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(
    ("rule", "mib"),
    [
        (Linear(9_600_000, 28_800_000, step(1, 3), False), 16),
        (Nearest(9_600_000, 28_800_000, step(1, 3), False), 16),
        (Nearest(2**26, 3 * 2**26, step(1, 3), False), 16),
        (window(960_000, 101, 1), 16),
    ],
    ids=lambda value: type(value).__name__,
)
def test_planning_takes_little_memory(rule, mib, backward):
    request = ResizeRequest(View(1, (rule.in_len,), 1), (rule,), FLOAT32, backward, guarded=True)
    with little_memory(mib):
        assert planner.plan_resize(request, Target(TRN1)).strategy.startswith("periodic")
