"""The sampling kernels against golden: every method, on every chip, in tiles of any size."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from tests.sample.launches import check_attention, check_grid, forcing, target_of
from tests.support.sampling import attention_calls, grid_calls
from tests.support.strategies import examples
from tests.support.targets import TARGETS

SOURCES = ("direct", "channels-last", "windows", "on-chip")

targets = st.builds(
    lambda target, sbuf_bytes: target_of(*target, sbuf_bytes),
    st.sampled_from(TARGETS),
    st.sampled_from([None, 8192, 24576]),
)
choices = st.fixed_dictionaries(
    {
        "source": st.sampled_from(SOURCES),
        "held": st.sampled_from([3, 2, 1, 0]),
        "copies": st.sampled_from([1, 2]),
        "splat": st.booleans(),
    }
)


def some_of(count):
    return st.sampled_from(list(itertools.product([True, False], repeat=count))[:-1])


@examples(200)
@given(grid_calls(), targets, st.booleans(), st.sampled_from(SOURCES))
def test_grid_sample(call, target, last, source):
    with forcing(source):
        check_grid(call, None, target, last)


@examples(250)
@given(grid_calls(), some_of(2), targets, st.booleans(), choices)
def test_grid_sample_backward(call, needs, target, last, choice):
    with forcing(**choice):
        check_grid(call, needs, target, last)


@examples(50)
@given(attention_calls(), targets, st.sampled_from(["direct", "windows"]))
def test_ms_deform_attn(call, target, source):
    with forcing(source):
        check_attention(call, None, target)


@examples(50)
@given(attention_calls(), some_of(3), targets, choices)
def test_ms_deform_attn_backward(call, needs, target, choice):
    with forcing(**choice):
        check_attention(call, needs, target)
