"""Infinities, NaN and extreme values: each result is what PyTorch makes of the inputs it reads."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ml_dtypes import bfloat16, finfo

import nki_vision as nv
from nki_vision import golden
from tests.resize.checks import check, check_forward, check_with_holes, output_shape, resize
from tests.support import linear
from tests.support.compare import assert_close
from tests.support.data import FLOATS, noise
from tests.support.layouts import DATA_FORMATS
from tests.support.strategies import Problem, adaptive_pools, avg_pools, examples, label, resizes
from tests.support.targets import emulating

pytestmark = pytest.mark.numeric


@examples(70)
@given(
    resizes() | avg_pools() | adaptive_pools(),
    st.sampled_from(FLOATS),
    st.sampled_from(DATA_FORMATS),
)
def test_random_calls(problem, dtype, layout):
    check_with_holes(problem, dtype, layout)


@pytest.mark.parametrize("layout", DATA_FORMATS)
@pytest.mark.parametrize(
    ("problem", "dtype"),
    [
        (resize((300, 1, 7, 7), size=(10, 11), mode="bilinear"), np.float32),
        (resize((3, 2, 150, 170), size=(233, 97), mode="bicubic"), bfloat16),
        (resize((3, 3, 200, 200), size=31, mode="lanczos", antialias=True), np.float16),
        (resize((5, 64, 16, 16), scale_factor=2, mode="bilinear"), bfloat16),
        (resize((2, 3, 150, 170), size=(233, 397)), np.float32),
        (resize((4, 1, 20_000), size=33_333, mode="linear"), np.float16),
        (resize((1, 2, 1, 9001), size=(1, 13_007), mode="bicubic"), np.float32),
        (resize((3, 2, 9, 20, 20), size=(14, 31, 13), mode="trilinear"), np.float32),
        (Problem("adaptive_avg_pool2d", (16, 256, 7, 7), {"output_size": 1}), bfloat16),
        (
            Problem("avg_pool2d", (2, 40, 30, 30), {"kernel_size": 7, "divisor_override": -3}),
            bfloat16,
        ),
    ],
    ids=label,
)
def test_large_calls(problem, dtype, layout):
    check_with_holes(problem, dtype, layout)
    check(problem._replace(kwargs=problem.kwargs | {"assume_finite": True}), dtype, layout)


def test_one_nan_in_ones_reaches_one_result():
    x = np.ones((1, 1, 96, 128), np.float32)
    x[0, 0, 40, 50] = np.nan
    y = nv.interpolate(x, (48, 64), mode="bilinear")
    assert np.argwhere(y != 1).tolist() == [[0, 0, 20, 25]] and np.isnan(y[0, 0, 20, 25])


def test_a_mask_of_minus_infinity_stays_a_mask():
    x = np.zeros((1, 1, 64, 64), np.float32)
    x[..., :32, :32] = -np.inf
    want = np.zeros((100, 100))
    want[:51, :51] = -np.inf
    assert (nv.interpolate(x, 100, mode="bilinear") == want).all()


@pytest.mark.parametrize("layout", DATA_FORMATS)
def test_a_global_mean_keeps_nan_in_its_channel(layout):
    x = noise((1, 8, 7, 7), np.float32)
    x[0, 5, 3, 3] = np.nan
    y = linear.forward(nv, Problem("adaptive_avg_pool2d", x.shape, {"output_size": 1}), x, layout)
    assert np.flatnonzero(np.isnan(y)).tolist() == [5]


@pytest.mark.parametrize("layout", DATA_FORMATS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_the_lowest_float_reaches_only_the_results_that_read_it(mode, dtype, layout):
    problem, x = resize((1, 12, 64, 64), size=100, mode=mode), noise((1, 12, 64, 64), dtype)
    x[..., :20, :20] = finfo(dtype).min
    got, reads = linear.forward(nv, problem, x, layout), linear.reads(linear.forward, problem, x)
    # Only a result within the tolerance of overflowing may, and in 16 bits a blend does not.
    with np.errstate(over="ignore"):
        want = linear.forward(golden, problem, x.astype(np.float32) / 4)
    fits = abs(want) < 0.8 * float(finfo(dtype).max) / 4
    assert np.isfinite(got[reads < 10]).all()
    if mode == "bilinear" and dtype != np.float32:
        assert np.isfinite(got).all()
    kept = fits & np.isfinite(got)
    assert_close(got[kept], (4 * want[kept]).astype(dtype), 100, reads[kept])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("shape", [(3, 4, 256, 12), (2, 64, 32, 32)])
def test_a_gradient_of_the_lowest_float_overflows_only_where_its_sum_does(shape, dtype):
    size = 2 * shape[2], 2 * shape[3]
    problem, dy = resize(shape, size=size, mode="bilinear"), np.ones((*shape[:2], *size), dtype)
    dy[0, 0, 8:14, 8:14] = finfo(dtype).min
    got = linear.backward(nv, problem, dy, "channels_first")
    assert np.argwhere(~np.isfinite(got[0, 0])).tolist() == [
        [y, x] for y in (4, 5, 6) for x in (4, 5, 6)
    ]


@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
def test_a_gradient_that_fits_does_not_overflow_between_passes(dtype):
    problem = resize((1, 1, 6, 9001), size=(24, 20_011), mode="bilinear")
    dy = np.ones((1, 1, 24, 20_011), dtype)
    dy[..., 5:20, 100] = 1e38  # The sum over rows is four times this, and the result under three.
    want = linear.backward(golden, problem, dy)
    with emulating("trn1", 1) as plans:
        got = linear.backward(nv, problem, dy)
    assert "+" in plans[0].strategy and np.isfinite(want).all()
    assert_close(got, want, 20_011)


@pytest.mark.parametrize("assume_finite", [False, True])
@pytest.mark.parametrize("layout", DATA_FORMATS)
@pytest.mark.parametrize("transposed", [False, True])
def test_float16_does_not_overflow_between_axes(transposed, layout, assume_finite):
    problem = resize((1, 4, 32, 32), size=256, mode="bilinear", assume_finite=assume_finite)
    dy = np.zeros((1, 4, 256, 256), np.float16)
    dy[..., 16:-16] = np.tile([20_000, -20_000], 112)
    dy = np.ascontiguousarray(dy.swapaxes(2, 3)) if transposed else dy
    want = linear.backward(golden, problem, dy)
    assert np.isfinite(want).all()
    reads = linear.reads(linear.backward, problem, dy)
    assert_close(linear.backward(nv, problem, dy, layout), want, 256, reads)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    "problem",
    [
        resize((2, 3, 300, 200), size=(41, 67), mode="bicubic", antialias=True),
        resize((2, 16, 40, 40), size=97, mode="bilinear"),
        Problem("avg_pool2d", (2, 64, 36, 36), {"kernel_size": 6, "stride": 3}),
    ],
    ids=label,
)
def test_where_terms_cancel_the_error_is_relative_to_the_inputs(problem, dtype):
    for direction, shape in (
        (linear.forward, problem.shape),
        (linear.backward, output_shape(problem)),
    ):
        board = np.indices(shape[2:]).sum(axis=0) % 2 * 200 - 100
        array = (board + noise(shape, np.float32)).astype(dtype)
        got, want = (direction(module, problem, array) for module in (nv, golden))
        assert_close(got, want, 300, linear.reads(direction, problem, array))


@pytest.mark.parametrize("layout", DATA_FORMATS)
@pytest.mark.parametrize(
    "problem",
    [
        resize((2, 35, 52, 48), size=(105, 156), mode="bilinear", align_corners=True),
        resize((1, 256, 8, 8), size=64, mode="bilinear"),
        resize((1, 3, 200), size=60_000, mode="linear"),
        Problem("adaptive_avg_pool2d", (1, 3, 263, 249), {"output_size": (97, 83)}),
    ],
    ids=label,
)
def test_tiny_bfloat16_values_keep_their_bits(problem, layout):
    x = (1 + abs(noise(problem.shape, np.float32))) * finfo(bfloat16).smallest_normal.item()
    check_forward(problem, x.astype(bfloat16), layout)


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_a_float16_gradient_that_overflows_becomes_infinite(mode):
    dy = np.full((1, 2, 16, 16), 30_000, np.float16)
    assert np.isposinf(nv.interpolate_backward(dy, (1, 2, 4, 4), 16, mode=mode)).all()
