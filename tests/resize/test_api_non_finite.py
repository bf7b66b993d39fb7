"""Infinities and NaN: mixed-precision training looks for them, so none may be lost."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nki_vision as nv
from tests.resize.checks import (
    check_backward,
    check_kept_within_the_item,
    output_shape,
    resize,
    spoiled,
)
from tests.support.data import FLOATS
from tests.support.layouts import DATA_FORMATS
from tests.support.strategies import NEAREST_MODES, Problem, avg_pools, examples, label, resizes

pytestmark = pytest.mark.numeric

SPECIALS = (np.inf, np.nan, -np.inf)


@examples(60)
@given(
    resizes() | avg_pools(),
    st.sampled_from(FLOATS),
    st.sampled_from(DATA_FORMATS),
    st.sampled_from(SPECIALS),
)
def test_random_calls(problem, dtype, layout, special):
    batched = problem._replace(shape=(3, *problem.shape[-problem.rank - 1 :]))
    check_kept_within_the_item(batched, dtype, layout, special)


@pytest.mark.parametrize("layout", DATA_FORMATS)
@pytest.mark.parametrize(
    "problem",
    [
        resize((300, 1, 7, 7), size=(10, 11), mode="bilinear"),
        resize((3, 2, 150, 170), size=(233, 97), mode="bicubic"),
        resize((3, 3, 200, 200), size=31, mode="lanczos", antialias=True),
        resize((5, 64, 16, 16), scale_factor=2, mode="bilinear"),
        resize((4, 1, 20_000), size=33_333, mode="linear"),
        resize((3, 2, 9, 20, 20), size=(14, 31, 13), mode="trilinear"),
        Problem("adaptive_avg_pool2d", (40, 8, 7, 7), {"output_size": 1}),
    ],
    ids=label,
)
def test_items_that_share_a_tile_stay_apart(problem, layout):
    check_kept_within_the_item(problem, np.float32, layout, np.inf)


@examples(60)
@given(
    resizes(NEAREST_MODES),
    st.sampled_from(FLOATS),
    st.sampled_from(DATA_FORMATS),
    st.sampled_from(SPECIALS),
)
def test_a_nearest_gradient_reaches_its_source_pixel_alone(problem, dtype, layout, special):
    batched = problem._replace(shape=(3, *problem.shape[1:]))
    check_backward(batched, spoiled(output_shape(batched), dtype, special), layout)


@pytest.mark.parametrize("layout", DATA_FORMATS)
@pytest.mark.parametrize("size", [(233, 397), (61, 47)], ids=label)
def test_a_nearest_gradient_stays_put_on_a_large_plane(size, layout):
    problem = resize((2, 3, 150, 170), size=size)
    check_backward(problem, spoiled((2, 3, *size), np.float32, np.inf), layout)


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_a_float16_gradient_that_overflows_becomes_infinite(mode):
    dy = np.full((1, 2, 16, 16), 30_000, np.float16)
    assert np.isposinf(nv.interpolate_backward(dy, (1, 2, 4, 4), 16, mode=mode)).all()
