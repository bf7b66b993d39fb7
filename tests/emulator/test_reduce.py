import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.emulator.harness import assert_refused, compute, cost, nisa, nl, normal, sbuf


@pytest.mark.parametrize("window", [(1, 1), (3, 2), (7, 9)])
@pytest.mark.parametrize(
    ("op", "function"), [(nl.add, np.sum), (nl.maximum, np.max), (nl.minimum, np.min)]
)
def test_reduces_the_trailing_dimensions(op, function, window):
    def body(dst, data):
        nisa.tensor_reduce(dst, op, data, (2, 3))

    x = np.rint(3 * normal(2, 5, *window))
    assert_array_equal(compute(body, (2, 5), nl.float32, x), function(x, (2, 3)))


def test_sums_accumulate_in_float32():
    ones = np.ones((1, 1000), nl.bfloat16)
    assert (
        compute(lambda d, x: nisa.tensor_reduce(d, nl.add, x, 1), (1, 1), nl.float32, ones) == 1000
    )


@pytest.mark.parametrize(
    ("dst_shape", "op", "axis", "message"),
    [
        ((2, 4), nl.add, 1, "trailing run"),
        ((1, 1), nl.add, (0, 1, 2), "trailing run"),
        ((2, 3), nl.add, -1, "trailing run"),
        ((2, 4), nl.add, 2, "one element for each result"),
        ((2, 3), nl.greater, 2, "must be one of"),
    ],
)
def test_refused(dst_shape, op, axis, message):
    assert_refused(lambda: nisa.tensor_reduce(sbuf(*dst_shape), op, sbuf(2, 3, 4), axis), message)


@pytest.mark.parametrize(
    ("op", "dtype", "cycles"),
    [(nl.maximum, nl.bfloat16, 150), (nl.minimum, nl.bfloat16, 300), (nl.add, nl.float16, 300)],
)
def test_price(op, dtype, cycles):
    def body():
        nisa.tensor_reduce(sbuf(2, 100, dtype=dtype), op, sbuf(2, 100, 3, dtype=dtype), 2)

    assert cost(body) == ("vector", cycles)
