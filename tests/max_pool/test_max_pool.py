"""Max-pool and its gradient against golden: every trap, and each trap's whole kind."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nki_vision as nv
from tests.max_pool.checks import check, pool, values_and_indices
from tests.support.cases import CASES
from tests.support.data import FLOATS, KINDS, fill, noise
from tests.support.layouts import DATA_FORMATS, FIRST, LAST, LAYOUTS, STORAGE
from tests.support.strategies import examples, label, max_pools
from tests.support.targets import TARGETS, emulating

pytestmark = pytest.mark.numeric

TRAPS = [case for case in CASES if case.op.startswith("max_pool") and not case.raises]
# name: (length, kernel_size, stride, padding, dilation, ceil_mode) along one axis
WINDOWS = {
    "overlapping": (13, 3, 2, 1, 1, False),
    "abutting": (12, 2, 2, 0, 1, False),
    "a remainder that no window holds": (14, 3, 3, 0, 1, False),
    "stride above the window": (15, 2, 5, 1, 1, False),
    "unit window": (10, 1, 3, 0, 1, True),
    "identity": (6, 1, 1, 0, 1, False),
    "sliding": (11, 5, 1, 2, 1, False),
    "even and padded": (9, 4, 1, 2, 1, False),
    "dilated": (16, 3, 2, 1, 3, False),
    "dilated and sliding": (17, 4, 1, 2, 2, False),
    "ceil keeps a partial window": (10, 3, 2, 0, 1, True),
    "ceil drops a window that starts in padding": (5, 2, 2, 1, 1, True),
    "ceil with a window longer than the input": (5, 7, 3, 0, 1, True),
    "long": (23, 11, 4, 5, 1, False),
    "global": (13, 13, 1, 0, 1, False),
    "one position": (1, 3, 2, 1, 1, False),
}
STEM = {"kernel_size": 3, "stride": 2, "padding": 1}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("case", TRAPS, ids=lambda case: case.name)
def test_trap(case, layout):
    check(case, case.input(), layout)


@pytest.mark.parametrize("layout", DATA_FORMATS)
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("window", WINDOWS)
def test_window(window, rank, layout):
    length, size, stride, padding, dilation, ceil_mode = WINDOWS[window]
    shape = (2, 3, *[length] * rank)
    problem = pool(shape, size, stride, padding, dilation=dilation, ceil_mode=ceil_mode)
    check(problem, fill("ties", shape, np.float32) - 5, layout)


@pytest.mark.parametrize("stride", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("size", [2, 3, 4, 5, 7])
def test_inputs_after_the_last_window_never_win(size, stride):
    # A long window's last group may end where the row does, and yet must leave those inputs out.
    for length in range(size, size + 2 * stride + 1):
        problem = pool((2, 3, length), size, stride)
        check(problem, np.arange(6.0 * length, dtype=np.float32).reshape(problem.shape))


@pytest.mark.parametrize(("dtype", "layout"), STORAGE)
@pytest.mark.parametrize("kind", ["negative", "constant", "ties", "neg_inf", "tiny_gaps", "huge"])
@pytest.mark.parametrize(
    "problem",
    [pool((2, 3, 11, 14), **STEM), pool((1, 2, 5, 9, 12), (2, 5, 6), (2, 1, 3), (1, 2, 3))],
    ids=label,
)
def test_kind_of_data(problem, kind, dtype, layout):
    check(problem, fill(kind, problem.shape, dtype), layout)


@pytest.mark.parametrize("layout", DATA_FORMATS)
@pytest.mark.parametrize("dtype", [*FLOATS, np.dtype(np.uint8)], ids=str)
@pytest.mark.parametrize("channels", [1, 3, 19, 130])
def test_channels(channels, dtype, layout):
    problem = pool((2, channels, 15, 18), (3, 2), (2, 3), (1, 0))
    check(problem, noise(problem.shape, dtype), layout)


@pytest.mark.parametrize(
    ("problem", "dtype", "layout"),
    [
        (pool((1, 3, 1080, 1920), **STEM), "float32", LAST),
        (pool((1, 3, 2160, 3840), 2), "uint8", FIRST),
        (pool((1, 2, 128, 128, 128), **STEM), "float32", FIRST),
        (pool((1, 2, 128, 128, 128), 2), "bfloat16", LAST),
        (pool((1, 1, 1_000_000), **STEM), "float32", FIRST),
        (pool((1, 2, 1_000_003), 1_000_003), "float32", LAST),
        (pool((1, 2, 700, 900), (700, 900)), "float16", FIRST),
        (pool((1, 2, 100_000), 1009, 997), "float32", FIRST),
    ],
    ids=label,
)
def test_a_plane_far_larger_than_sbuf(problem, dtype, layout):
    check(problem, noise(problem.shape, dtype), layout)


def test_indices_are_exact_past_2_to_the_24():
    problem = pool((1, 1, 4100, 4102), 2)
    x = np.zeros(problem.shape, np.uint8)
    x[..., 1::2, 1::2] = 1
    _, indices = values_and_indices(nv, problem, x)
    rows, columns = np.ogrid[1:4100:2, 1:4102:2]
    assert indices.max() > 2**24
    assert np.array_equal(indices[0, 0], rows * 4102 + columns)


@pytest.mark.parametrize(("chip", "cores"), TARGETS)
@pytest.mark.parametrize(
    ("problem", "dtype", "layout"),
    [
        (pool((1, 1, 1), 1), "float32", FIRST),
        (pool((1, 1, 5000), 5000), "float32", FIRST),
        (pool((3, 43, 37, 41), **STEM), "float32", FIRST),
        (pool((3, 43, 37, 41), **STEM), "bfloat16", LAST),
        (pool((1, 3, 301, 257), 5, 1, 2), "float16", LAST),
        (pool((1, 3, 301, 257), 2, ceil_mode=True), "uint8", FIRST),
        (pool((1, 19, 21, 22, 23), **STEM), "float32", LAST),
    ],
    ids=label,
)
def test_chip(problem, dtype, layout, chip, cores):
    with emulating(chip, cores):
        check(problem, noise(problem.shape, dtype), layout)


@examples(80)
@given(max_pools(), st.sampled_from(list(KINDS)), st.sampled_from(FLOATS), st.sampled_from(LAYOUTS))
def test_any_pool(problem, kind, dtype, layout):
    with np.errstate(over="ignore"):
        check(problem, fill(kind, problem.shape, dtype), layout)
