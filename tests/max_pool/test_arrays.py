"""How max-pool treats the caller's arrays: strides, copies and ownership."""

import numpy as np
import pytest

import nki_vision as nv
from nki_vision import golden
from tests.max_pool.checks import check, pool
from tests.support.compare import assert_close, assert_exact, assert_same_bits
from tests.support.data import noise
from tests.support.layouts import FIRST, LAYOUTS, ODD_STRIDES, to_layout

pytestmark = pytest.mark.numeric


def arguments():
    return noise((2, 3, 5, 4), np.float32, seed=1), noise((2, 3, 9, 8), np.float32)


def checked_results(dy, x):
    y, indices = nv.max_pool2d(x, 3, 2, 1, return_indices=True)
    dx = nv.max_pool2d_backward(dy, x, 3, 2, 1)
    for got, want in zip((y, indices), golden.max_pool2d(x, 3, 2, 1, return_indices=True)):
        assert_exact(got, want)
    assert_close(dx, golden.max_pool2d_backward(dy, x, 3, 2, 1), 1)
    return y, indices, dx


@pytest.mark.parametrize("layout", [FIRST, "transposed"])
def test_either_storage_order_runs_with_no_copy_and_is_kept(layout, launched):
    dy, x = (to_layout(array, layout, 2) for array in arguments())
    for result in checked_results(dy, x):
        assert result.strides == to_layout(result.copy(), layout, 2).strides
    for stored, array in zip(launched, (x, x, dy), strict=True):
        assert stored.flags.c_contiguous and np.shares_memory(stored, array)


def test_the_input_decides_the_layout_of_its_gradient():
    dy, x = arguments()
    x = to_layout(x, "transposed", 2)
    assert checked_results(dy, x)[2].strides == x.strides


@pytest.mark.parametrize("strides", ODD_STRIDES)
def test_other_strides(strides):
    checked_results(*map(ODD_STRIDES[strides], arguments()))


@pytest.mark.parametrize("writeable", [True, False])
def test_the_arguments_are_untouched(writeable):
    dy, x = arguments()
    dy.flags.writeable = x.flags.writeable = writeable
    assert all(result.flags.writeable for result in checked_results(dy, x))
    for array, original in zip((dy, x), arguments()):
        assert_same_bits(array, original)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("spatial", [(9,), (9, 8), (5, 9, 8)])
def test_an_empty_batch_and_no_batch_axis(spatial, layout):
    problem = pool((0, 3, *spatial), 3, 2, 1)
    check(problem, noise(problem.shape, np.float16), layout)
    check(problem, noise(problem.shape[1:], np.float16), layout)
