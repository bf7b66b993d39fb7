"""Golden's resizes and average pools against PyTorch."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nki_vision as nv
from nki_vision import golden
from tests.golden import oracle
from tests.support import linear
from tests.support.cases import CASES
from tests.support.compare import assert_close, assert_exact, assert_same_bits
from tests.support.data import FLOATS, fill, noise, with_holes
from tests.support.layouts import LAYOUTS
from tests.support.strategies import (
    NEAREST_MODES,
    Problem,
    adaptive_pools,
    avg_pools,
    examples,
    filters,
    resizes,
)

RESIZE_CASES = [case for case in CASES if case.op == "interpolate" and not case.raises]


def check_forward(problem, x, layout="channels_first"):
    got = linear.forward(golden, problem, x, layout)
    want = oracle.forward(problem.op, x, **problem.kwargs)
    if problem.kwargs.get("mode") in NEAREST_MODES:
        assert_same_bits(got, want)
    else:
        assert_close(got, want, linear.longest_axis(problem, want))


def check_backward(problem, x, layout="channels_first"):
    dy = noise(linear.forward(golden, problem, x).shape, x.dtype, seed=1)
    want = oracle.backward(problem.op, x, dy, **problem.kwargs)
    assert_close(
        linear.backward(golden, problem, dy, layout), want, linear.longest_axis(problem, dy)
    )


def pytorch_departs(problem):
    """The passes in which PyTorch takes a shortcut that its other paths do not."""
    kwargs, mode = problem.kwargs, problem.kwargs["mode"]
    scales = kwargs.get("scale_factor")
    shape = golden.interpolate_output_shape(problem.shape, kwargs.get("size"), scales)
    axes = list(zip(problem.shape[2:], shape[2:]))
    scaled = scales is not None and not kwargs["recompute_scale_factor"]
    unchanged = [m == n for n, m in axes]
    passes = set()
    if mode == "nearest" and scaled and any(m in (n, 2 * n) for n, m in axes):
        passes |= {"forward", "backward"}
    if mode == "nearest-exact":
        steps = [1 / scale for scale in scales] if scaled else [n / m for n, m in axes]
        centres = np.hstack([r * (np.arange(m) + 0.5) for r, (_, m) in zip(steps, axes)])
        if np.isclose(centres, centres.round(), rtol=1e-6).any():
            passes.add("forward")
    if kwargs.get("antialias") and shape[3] == 1 and not unchanged[0]:
        passes.add("forward")
    if scaled and (
        any(unchanged) if kwargs.get("antialias") else mode == "bicubic" and all(unchanged)
    ):
        passes.add("backward")
    return passes


@pytest.mark.parametrize("case", RESIZE_CASES, ids=lambda case: case.name)
def test_trap(case):
    check_forward(case, case.input(), case.layout)
    if case.backward:
        check_backward(case, case.input(), case.layout)


@examples(600)
@given(resizes(), st.sampled_from(FLOATS), st.sampled_from(LAYOUTS))
def test_interpolate(problem, dtype, layout):
    x, departs = noise(problem.shape, dtype), pytorch_departs(problem)
    if "forward" not in departs:
        check_forward(problem, x, layout)
    if "backward" not in departs:
        check_backward(problem, x, layout)


@examples(300)
@given(avg_pools() | adaptive_pools(), st.sampled_from(FLOATS), st.sampled_from(LAYOUTS))
def test_average_pools(problem, dtype, layout):
    check_forward(problem, noise(problem.shape, dtype), layout)
    check_backward(problem, noise(problem.shape, dtype), layout)


@examples(200)
@given(resizes() | avg_pools() | adaptive_pools())
def test_backward_is_the_adjoint(problem):
    x = noise(problem.shape, np.float32)
    y = linear.forward(golden, problem, x)
    dy = noise(y.shape, np.float32, seed=1)
    linear.assert_adjoint(x, y, dy, linear.backward(golden, problem, dy))


@pytest.mark.parametrize(
    "problem",
    [
        Problem("avg_pool1d", (2, 3, 5), {"kernel_size": 7, "stride": 3, "ceil_mode": True}),
        Problem("avg_pool2d", (1, 2, 2, 3), {"kernel_size": 5, "stride": 1, "padding": 2}),
        Problem("avg_pool2d", (1, 2, 9, 8), {"kernel_size": [3], "stride": []}),
        Problem("avg_pool3d", (0, 2, 4, 5, 6), {"kernel_size": 2}),
        Problem("adaptive_avg_pool2d", (0, 2, 5, 6), {"output_size": 3}),
        Problem("interpolate", (1, 1, 26, 26), {"size": 22, "mode": "nearest"}),
    ],
    ids=str,
)
def test_edge(problem):
    check_forward(problem, noise(problem.shape, np.float32))
    check_backward(problem, noise(problem.shape, np.float32))


@pytest.mark.parametrize("options", filters(1), ids=str)
def test_a_row_of_a_million(options):
    problem = Problem("interpolate", (1, 1, 1_000_000), {"size": 250_000, **options})
    check_forward(problem, noise(problem.shape, np.float32))


@pytest.mark.parametrize(
    "options", [each for each in filters(2) if each["mode"] != "area"], ids=str
)
def test_uint8_is_the_float32_result_rounded_and_clamped(options):
    problem = Problem("interpolate", (2, 3, 13, 30), {"size": (29, 17), **options})
    check_forward(problem, fill("bytes", problem.shape, np.uint8))


def assert_as_pytorch(got, array, pytorch, signed):
    """PyTorch also multiplies by weights of 0, which shows as NaN where all inputs are +inf.

    Under a `signed` filter those are NaN anyway, so the tests' sizes give it no such weights.
    """
    want = pytorch(array)
    if not signed:
        by_zero = np.isnan(pytorch(np.full_like(array, np.inf))) & np.isnan(want)
        want = np.where(by_zero, got, want)
    assert np.isnan(want).any() and np.isfinite(want).any()
    assert_close(got, want, max(array.shape + want.shape))


def is_signed(problem):
    return problem.kwargs.get("mode") in ("bicubic", "lanczos")


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    "problem",
    [
        *(
            Problem("interpolate", (2, 3, *lengths), {"size": size, **options})
            for lengths, size in [((23,), (36,)), ((23, 30), (36, 19)), ((7, 9, 8), (10, 4, 13))]
            for options in filters(len(size))
            if not (options["mode"] == "bicubic" and options.get("align_corners"))
        ),
        Problem("avg_pool2d", (2, 3, 20, 21), {"kernel_size": 3, "stride": 2, "padding": 1}),
        Problem("avg_pool3d", (2, 3, 6, 7, 8), {"kernel_size": 2, "divisor_override": -2}),
        Problem("adaptive_avg_pool2d", (2, 3, 20, 21), {"output_size": (6, 30)}),
    ],
    ids=str,
)
def test_infinities_and_nan(problem, dtype):
    op, kwargs, x = problem.op, problem.kwargs, with_holes(problem.shape, dtype, share=0.02)
    y = linear.forward(golden, problem, x)
    assert_as_pytorch(y, x, lambda x: oracle.forward(op, x, **kwargs), is_signed(problem))
    dy = with_holes(y.shape, dtype, share=0.02, seed=1)
    dx = linear.backward(golden, problem, dy)
    assert_as_pytorch(dx, dy, lambda dy: oracle.backward(op, x, dy, **kwargs), is_signed(problem))


@pytest.mark.parametrize("options", filters(2), ids=str)
def test_the_kernels_on_a_depth_map_with_holes(options):
    rng, size = np.random.default_rng(0), (514, 1333)
    depth = rng.uniform(1, 80, (1, 1, 768, 1024)).astype(np.float32)
    depth[rng.random(depth.shape) < 1e-3] = np.nan
    got = nv.interpolate(depth, size, **options)
    want = oracle.forward("interpolate", depth, size=size, **options)
    # A tap whose weight is 0, or rounds to 0, may count or not.
    sure = np.isnan(want) == np.isnan(golden.interpolate(depth, size, **options))
    assert (~sure).sum() <= 0.03 * np.isnan(want).sum()
    assert_close(got[sure], want[sure], max(size))


def test_uint8_rounds_a_half_up():
    x = np.array([[[[0, 1, 2, 3, 254, 255]]]], np.uint8)
    assert golden.interpolate(x, (1, 3), mode="bilinear").ravel().tolist() == [1, 3, 255]


class TestWherePyTorchDisagreesWithItself:
    """Golden is held to the pass that follows the formula, or to the formula itself."""

    @pytest.mark.parametrize(
        ("scale", "sources"), [(1.2, [0, 0, 1, 2]), (2.2, [0, 0, 0, 1, 1, 2, 2, 3])]
    )
    def test_nearest_keeps_the_given_step_at_sizes_n_and_2n(self, scale, sources):
        x = fill("ramp", (1, 1, 4), np.float32)
        assert golden.interpolate(x, scale_factor=scale).ravel().tolist() == sources

    def test_nearest_exact_centre_on_a_boundary(self):
        problem = Problem("interpolate", (1, 1, 2), {"size": 41, "mode": "nearest-exact"})
        check_backward(problem, noise(problem.shape, np.float32))

    @pytest.mark.parametrize(
        "options", [{"mode": "bicubic"}, {"mode": "bilinear", "antialias": True}], ids=str
    )
    def test_a_scale_that_changes_no_size(self, options):
        problem = Problem("interpolate", (1, 2, 6, 7), {"scale_factor": 1.1, **options})
        check_forward(problem, noise(problem.shape, np.float32))

    def test_antialias_to_one_column(self):
        kwargs = {"size": (4, 1), "mode": "bilinear", "antialias": True}
        problem = Problem("interpolate", (1, 2, 9, 7), kwargs)
        check_backward(problem, noise(problem.shape, np.float32))

    def test_bfloat16_sums_do_not_stall_at_256(self):
        dy = np.ones((1, 1, 1024), "bfloat16")
        dx = golden.interpolate_backward(dy, (1, 1, 1), 1024, mode="area")
        assert_exact(dx, np.full((1, 1, 1), 1024, dy.dtype))
