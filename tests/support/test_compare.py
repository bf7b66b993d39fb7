"""The comparisons must be able to fail, or no other test means anything."""

import numpy as np
import pytest

from tests.support.compare import assert_close, assert_exact, assert_same_bits


@pytest.mark.parametrize(
    ("dtype", "near", "far"),
    [
        ("float32", 64.0005, 64.001),
        ("float16", 64.125, 64.1875),
        ("bfloat16", 65, 65.5),
        ("uint8", 63, 62),
    ],
)
def test_the_tolerance_of_each_dtype(dtype, near, far):
    want = np.array([64], dtype)
    assert_close(np.array([near], dtype), want, 1)
    with pytest.raises(AssertionError):
        assert_close(np.array([far], dtype), want, 1)


@pytest.mark.parametrize(
    "compare", [assert_exact, assert_same_bits, lambda *both: assert_close(*both, 1)]
)
@pytest.mark.parametrize(
    "got",
    [
        np.float32([2, np.inf, np.nan]),
        np.float32([np.nan, np.inf, np.nan]),
        np.float32([1, -np.inf, np.nan]),
        np.float32([1, np.inf, 0]),
        np.float16([1, np.inf, np.nan]),
        np.float32([[1, np.inf, np.nan]]),
    ],
)
def test_values_dtype_and_shape_all_count(compare, got):
    want = np.float32([1, np.inf, np.nan])
    compare(want.copy(), want)
    with pytest.raises(AssertionError):
        compare(got, want)
