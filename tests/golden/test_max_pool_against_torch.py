"""Golden's max-pool and select_and_scatter against PyTorch."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nki_vision import golden
from tests.golden import oracle
from tests.support.cases import CASES
from tests.support.compare import assert_close, assert_exact, assert_same_bits
from tests.support.data import FLOATS, KINDS, fill, noise
from tests.support.layouts import LAYOUTS, data_format_of, from_layout, to_layout
from tests.support.strategies import examples, max_pools

POOL_CASES = [case for case in CASES if case.op.startswith("max_pool") and not case.raises]


def check(problem, x, layout):
    op, rank = problem.op, problem.rank
    kwargs = {key: value for key, value in problem.kwargs.items() if key != "return_indices"}
    ours = {**kwargs, "data_format": data_format_of(layout)}
    stored = to_layout(x, layout, rank)
    values, indices = getattr(golden, op)(stored, return_indices=True, **ours)
    want_values, want_indices = oracle.forward(op, x, return_indices=True, **kwargs)
    assert_same_bits(from_layout(values, layout, rank), want_values)
    assert_exact(from_layout(indices, layout, rank), want_indices)
    if x.dtype != np.uint8:
        dy = noise(want_values.shape, x.dtype, seed=1)
        dx = getattr(golden, f"{op}_backward")(to_layout(dy, layout, rank), stored, **ours)
        assert_close(from_layout(dx, layout, rank), oracle.backward(op, x, dy, **kwargs), 1)


@pytest.mark.parametrize("case", POOL_CASES, ids=lambda case: case.name)
def test_trap(case):
    check(case, case.input(), case.layout)


@examples(300)
@given(max_pools(), st.sampled_from(list(KINDS)), st.sampled_from(FLOATS), st.sampled_from(LAYOUTS))
def test_max_pool(problem, kind, dtype, layout):
    with np.errstate(over="ignore"):
        check(problem, fill(kind, problem.shape, dtype), layout)


@examples(100)
@given(max_pools())
def test_nan_infinities_and_signed_zeros(problem):
    specials = np.array([np.nan, np.inf, -np.inf, -np.inf, -np.inf, 0.0, -0.0], np.float32)
    check(problem, np.random.default_rng(0).choice(specials, problem.shape), "channels_first")


@examples(150)
@given(st.data(), st.integers(1, 3), st.sampled_from(LAYOUTS))
def test_select_and_scatter_with_uneven_padding(data, rank, layout):
    def per_axis(values):
        return data.draw(st.tuples(*[values] * rank))

    window, strides = per_axis(st.integers(1, 4)), per_axis(st.integers(1, 4))
    pads = per_axis(st.tuples(st.integers(0, 4), st.integers(0, 4)))
    x = fill("ties", (2, 3, *per_axis(st.integers(4, 8))), np.float32) - 5
    # Padded by hand with a value that loses, PyTorch's pool needs no padding of its own.
    padded = np.pad(x, [(0, 0), (0, 0), *pads], constant_values=-9)
    op, kwargs = f"max_pool{rank}d", {"kernel_size": window, "stride": strides}
    source = noise(oracle.forward(op, padded, **kwargs).shape, np.float32)
    want = oracle.backward(op, padded, source, **kwargs)[padded > -9].reshape(x.shape)
    arrays = to_layout(x, layout, rank), to_layout(source, layout, rank)
    got = golden.select_and_scatter(
        *arrays, window, strides, pads, data_format=data_format_of(layout)
    )
    assert_close(from_layout(got, layout, rank), want, 1)


def test_select_and_scatter_at_full_size():
    x, source = noise((8, 64, 112, 112), np.float32), abs(noise((8, 64, 56, 56), np.float32, 1))
    want = oracle.backward("max_pool2d", x, source, kernel_size=3, stride=2, padding=1)
    assert np.allclose(golden.select_and_scatter(x, source), want)
