"""What golden must do where PyTorch has no answer to compare with."""

import numpy as np
import pytest

from nki_vision import golden
from tests.support.cases import CASES
from tests.support.compare import assert_exact, assert_same_bits
from tests.support.data import FLOATS, noise
from tests.support.strategies import NEAREST_MODES


@pytest.mark.parametrize(
    ("padding", "pairs", "pooled"),
    [
        ("VALID", [(0, 0), (0, 0)], (3, 2)),
        ("SAME", [(0, 1), (1, 2)], (4, 4)),
        (1, [(1, 1), (1, 1)], (4, 3)),
        ((1, 2), [(1, 1), (2, 2)], (4, 4)),
        ((1, (0, 3)), [(1, 1), (0, 3)], (4, 4)),
    ],
)
def test_spellings_of_xla_padding(padding, pairs, pooled):
    x, source = noise((2, 3, 8, 7), np.float32), noise((2, 3, *pooled), np.float32, seed=1)
    want = golden.select_and_scatter(x, source, (3, 4), 2, pairs)
    assert_exact(golden.select_and_scatter(x, source, (3, 4), 2, padding), want)
    assert_exact(golden.select_and_scatter(x[0], source[0], (3, 4), 2, padding), want[0])


def test_a_window_wholly_in_padding_gives_minus_infinity_and_no_gradient():
    # PyTorch's backward writes out of bounds on this call, so it must never be the oracle here.
    x, kwargs = np.array([[[1, 2]]], np.float32), {"kernel_size": 2, "padding": 1, "dilation": 3}
    assert golden.max_pool1d(x, **kwargs).tolist() == [[[-np.inf]]]
    dx = golden.max_pool1d_backward(np.ones((1, 1, 1), np.float32), x, **kwargs)
    assert dx.tolist() == [[[0, 0]]]


def test_a_non_finite_gradient_reaches_the_winner_alone():
    x, dy = np.array([[[1, 2, 4, 3]]], np.float32), np.array([[[np.inf, 5]]], np.float32)
    assert golden.max_pool1d_backward(dy, x, 2).tolist() == [[[0, np.inf, 5, 0]]]


def test_max_pool_of_an_empty_batch():
    x = np.zeros((0, 3, 8, 6), np.float16)
    values, indices = golden.max_pool2d(x, 2, return_indices=True)
    assert_exact(values, np.zeros((0, 3, 4, 3), np.float16))
    assert_exact(indices, np.zeros((0, 3, 4, 3), np.int64))
    assert_exact(golden.max_pool2d_backward(values, x, 2), x)


@pytest.mark.parametrize(
    "options",
    [{"mode": "bilinear"}, {"mode": "bicubic"}, {"mode": "lanczos", "antialias": True}],
    ids=str,
)
def test_a_zero_weight_does_not_spread_infinity(options):
    x = np.zeros((1, 1, 1, 8), np.float32)
    x[..., 4] = np.inf
    # Every fourth output lies exactly on an input, and gives the others a weight of zero.
    aligned = options["mode"] != "lanczos"
    size, on_inputs = (29, slice(0, None, 4)) if aligned else (8, slice(None))
    y = golden.interpolate(x, (1, size), align_corners=aligned, **options)
    assert_exact(y[..., on_inputs], x)


@pytest.mark.parametrize("mode", NEAREST_MODES)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_nearest_copies_bits(mode, dtype):
    x = np.array([[[np.nan, -0.0, np.inf, -np.inf]]], dtype)
    assert_same_bits(golden.interpolate(x, scale_factor=2, mode=mode), x.repeat(2, axis=2))


@pytest.mark.parametrize(
    "name", ["refuse_size_and_scale", "refuse_scale_to_nothing", "refuse_pool_output_empty"]
)
def test_a_call_with_no_result_is_refused(name):
    (case,) = (case for case in CASES if case.name == name)
    with pytest.raises(ValueError):
        getattr(golden, case.op)(case.input(), **case.kwargs)


def test_a_gradient_of_another_shape_is_refused():
    dy = noise((1, 2, 5), np.float32)
    with pytest.raises(ValueError, match=r"\(1, 2, 4\)"):
        golden.interpolate_backward(dy, (1, 2, 8), 4)
    with pytest.raises(ValueError, match=r"\(1, 2, 4\)"):
        golden.max_pool1d_backward(dy, noise((1, 2, 8), np.float32), 2)
