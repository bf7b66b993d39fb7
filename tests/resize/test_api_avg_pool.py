"""Average and adaptive average pooling, forward and backward, against golden."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nki_vision as nv
from tests.resize.checks import check, check_forward
from tests.support.compare import assert_exact
from tests.support.data import FLOATS, noise
from tests.support.layouts import LAYOUTS, STORAGE
from tests.support.strategies import Problem, adaptive_pools, avg_pools, examples, label

pytestmark = pytest.mark.numeric

OVERHANG = {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}
PROBLEMS = [
    Problem("avg_pool1d", (2, 3, 37), {"kernel_size": 4, "stride": 3, "padding": 2}),
    Problem("avg_pool1d", (2, 3, 5), {"kernel_size": 7, "stride": 3, "ceil_mode": True}),
    Problem("avg_pool1d", (3, 1031), {"kernel_size": 1031}),
    Problem("avg_pool2d", (2, 3, 9, 8), {"kernel_size": [2], "stride": []}),
    Problem("avg_pool2d", (2, 3, 10, 12), OVERHANG),
    Problem("avg_pool2d", (2, 3, 10, 12), {**OVERHANG, "count_include_pad": False}),
    Problem("avg_pool2d", (2, 3, 10, 12), {**OVERHANG, "divisor_override": 5}),
    Problem("avg_pool2d", (1, 2, 12, 9), {"kernel_size": 2, "stride": 4, "ceil_mode": True}),
    Problem("avg_pool2d", (1, 2, 2, 3), {"kernel_size": 5, "stride": 1, "padding": 2}),
    Problem("avg_pool2d", (1, 130, 17, 17), {"kernel_size": 3, "stride": 1, "padding": 1}),
    Problem("avg_pool3d", (2, 3, 6, 8, 10), OVERHANG),
    Problem("avg_pool3d", (3, 6, 7, 9), {"kernel_size": (1, 3, 2), "divisor_override": -2}),
    Problem("adaptive_avg_pool1d", (2, 3, 5), {"output_size": 13}),
    Problem("adaptive_avg_pool2d", (2, 512, 7, 7), {"output_size": 1}),
    Problem("adaptive_avg_pool2d", (1, 19, 60, 45), {"output_size": 6}),
    Problem("adaptive_avg_pool2d", (3, 10, 12), {"output_size": (None, 5)}),
    Problem("adaptive_avg_pool2d", (1, 3, 4, 5), {"output_size": (None, None)}),
    Problem("adaptive_avg_pool3d", (2, 3, 5, 9, 6), {"output_size": (8, 4, None)}),
]


@pytest.mark.parametrize(("dtype", "layout"), STORAGE)
@pytest.mark.parametrize("problem", PROBLEMS, ids=label)
def test_pool(problem, dtype, layout):
    check(problem, dtype, layout)


@examples(70)
@given(avg_pools() | adaptive_pools(), st.sampled_from(FLOATS), st.sampled_from(LAYOUTS))
def test_random_calls(problem, dtype, layout):
    check(problem, dtype, layout)


@pytest.mark.parametrize(
    "problem",
    [
        Problem(
            "avg_pool2d", (2, 3, 200, 200), {"kernel_size": 9, "stride": 2, "divisor_override": 81}
        ),
        Problem(
            "avg_pool3d",
            (1, 3, 20, 50, 50),
            {"kernel_size": 4, "stride": 1, "divisor_override": 64},
        ),
    ],
    ids=label,
)
def test_a_float16_sum_does_not_overflow_before_its_divisor(problem):
    check_forward(problem, np.full(problem.shape, 30_000, np.float16))


def test_area_is_adaptive_average_pooling():
    x = noise((2, 3, 17, 9), np.float32)
    assert_exact(nv.interpolate(x, (5, 14), mode="area"), nv.adaptive_avg_pool2d(x, (5, 14)))
