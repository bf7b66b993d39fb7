"""Infinities and NaN in max-pool: none is lost, and none leaves its window."""

import numpy as np
import pytest

import nki_vision as nv
from nki_vision import golden
from tests.max_pool.checks import gradient, pool, values, values_and_indices, winners_gradient
from tests.support.compare import assert_close, assert_exact
from tests.support.data import FLOATS, noise
from tests.support.layouts import FIRST, LAST, STORAGE
from tests.support.strategies import label
from tests.support.targets import emulating, with_sbuf

pytestmark = pytest.mark.numeric

every_storage = pytest.mark.parametrize(("dtype", "layout"), STORAGE)
every_problem = pytest.mark.parametrize(
    "problem",
    [
        pool((2, 3, 40), 7, 1, 3),
        pool((2, 3, 12, 14), 2),
        pool((2, 3, 13, 15), 3, 2, 1),
        pool((2, 3, 17, 19), (3, 6), (1, 3), 1, dilation=(2, 1), ceil_mode=True),
        pool((1, 2, 7, 8, 9), 3, 2, 1),
        pool((2, 64, 18, 19), 3, 1, 1),
    ],
    ids=label,
)


def spoiled(shape, dtype):
    """Noise in which one value in twelve is NaN or an infinity."""
    rng, x = np.random.default_rng(2), noise(shape, dtype)
    bad = rng.random(shape) < 1 / 12
    x[bad] = rng.choice([np.nan, np.inf, -np.inf], bad.sum())
    return x


def holds(problem, positions, window):
    """Whether flat `positions` in a plane lie in the windows at the coordinates `window`."""
    spatial, inside = problem.shape[2:], True
    size, stride, padding, dilation = (
        np.broadcast_to(problem.kwargs.get(name, 1), len(spatial))
        for name in ("kernel_size", "stride", "padding", "dilation")
    )
    stride = size if problem.kwargs["stride"] is None else stride
    for axis, at in enumerate(np.unravel_index(positions, spatial)):
        offset, between = np.divmod(
            at + padding[axis] - window[axis] * stride[axis], dilation[axis]
        )
        inside = inside & (between == 0) & (offset >= 0) & (offset < size[axis])
    return inside


@every_storage
@every_problem
def test_a_window_that_holds_nan_gives_nan_and_one_real_winner(problem, dtype, layout):
    x = spoiled(problem.shape, dtype)
    want, want_indices = values_and_indices(golden, problem, x)
    got, indices = values_and_indices(nv, problem, x, layout)
    assert np.isnan(want).any() and np.isinf(want).any()
    assert_exact(got, want)
    assert_exact(values(nv, problem, x, layout), want)
    assert_exact(indices[~np.isnan(want)], want_indices[~np.isnan(want)])
    assert holds(problem, indices, np.indices(want.shape[2:])).all()

    # The winner is the same for every dtype and layout, and the gradient goes to it.
    assert_exact(indices, values_and_indices(nv, problem, x.astype(np.float32))[1])
    dy = noise(want.shape, dtype, seed=1)
    assert_close(gradient(nv, problem, dy, x, layout), winners_gradient(indices, dy, x.shape), 1)


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (5, 1), (13, 1)])
def test_chip_layout_and_tiling_never_change_the_winner_beside_nan(size, stride):
    problem = pool((2, 70, 21, 24), size, stride, size // 2)
    x = spoiled(problem.shape, FLOATS[1])
    _, indices = values_and_indices(nv, problem, x)
    dy = noise(indices.shape, x.dtype, seed=1)
    for chip, dtype, layout, sbuf_bytes in [
        ("trn1", x.dtype, FIRST, 100_000),
        ("trn1", np.float32, LAST, 4096),
        ("trn2", x.dtype, FIRST, 4096),
        ("trn3", np.float32, FIRST, 100_000),
    ]:
        with emulating(chip, 1), with_sbuf(sbuf_bytes):
            got = gradient(nv, problem, dy.astype(dtype), x.astype(dtype), layout)
        assert_close(got, winners_gradient(indices, dy.astype(dtype), x.shape), 1)


@pytest.mark.parametrize(
    ("window", "winner"), [([np.nan, 1, 2], 0), ([1, np.nan, 2], 0), ([1, 2, np.nan], 1)]
)
def test_the_winner_beside_nan_is_the_documented_one(window, winner):
    _, indices = nv.max_pool1d(np.array([window], np.float32), 3, return_indices=True)
    assert indices.item() == winner


@every_storage
@every_problem
@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_a_non_finite_gradient_reaches_its_winner_and_stays_in_its_window(
    problem, bad, dtype, layout
):
    x = noise(problem.shape, dtype)
    y, indices = values_and_indices(golden, problem, x)
    dy, window = noise(y.shape, dtype, seed=1), (0, 1, *[length // 2 for length in y.shape[2:]])
    dy[window] = bad
    got, want = gradient(nv, problem, dy, x, layout), gradient(golden, problem, dy, x)
    assert_exact(got[0, 1].ravel()[indices[window]][None], np.array([bad], dtype))

    beyond = np.ones(x.shape, bool)
    beyond[0, 1].flat = ~holds(problem, np.arange(x[0, 1].size), window[2:])
    assert_close(got[beyond], want[beyond], 1)
