"""Bad input to max-pool and select_and_scatter is refused by name, before any launch."""

import numpy as np
import pytest

import nki_vision as nv
from tests.support.cases import CASES
from tests.support.data import zeros
from tests.support.memory import little_memory

pytestmark = pytest.mark.usefixtures("no_launch")

IMAGE, POOLED = (1, 2, 8, 6), (1, 2, 4, 3)


@pytest.mark.parametrize(
    "case",
    [case for case in CASES if case.op.startswith("max_pool") and case.raises],
    ids=lambda case: case.name,
)
def test_trap(case):
    with pytest.raises(ValueError, match=case.op):
        getattr(nv, case.op)(case.input(), **case.kwargs)


@pytest.mark.parametrize(
    ("shape", "kwargs", "error", "words"),
    [
        (IMAGE, {"kernel_size": 0}, ValueError, "kernel_size=0"),
        (IMAGE, {"kernel_size": -2}, ValueError, "kernel_size=-2"),
        (IMAGE, {"kernel_size": 2**40}, ValueError, "kernel_size"),
        (IMAGE, {"kernel_size": (2, 2, 2)}, ValueError, "3 entries"),
        (IMAGE, {"kernel_size": ()}, ValueError, "0 entries"),
        (IMAGE, {"kernel_size": 2.0}, TypeError, "2.0"),
        (IMAGE, {"kernel_size": None}, TypeError, "None"),
        (IMAGE, {"kernel_size": 7}, ValueError, r"\(7, 7\).*\(8, 6\)"),
        (IMAGE, {"stride": 0}, ValueError, "stride=0"),
        (IMAGE, {"stride": (1, -1)}, ValueError, "stride"),
        (IMAGE, {"padding": -1}, ValueError, "negative"),
        (IMAGE, {"padding": 2}, ValueError, r"at most \(1, 1\)"),
        (IMAGE, {"padding": 2, "dilation": 4}, ValueError, "half"),
        (IMAGE, {"padding": "same"}, TypeError, "same"),
        (IMAGE, {"dilation": 0}, ValueError, "dilation=0"),
        (IMAGE, {"dilation": 6}, ValueError, "empty"),
        (IMAGE, {"ceil_mode": "yes"}, TypeError, "yes"),
        (IMAGE, {"data_format": "NHWC"}, ValueError, "NHWC"),
        ((8, 6), {}, ValueError, r"\(8, 6\)"),
        ((1, *IMAGE), {}, ValueError, "axes"),
        ((1, 0, 8, 6), {}, ValueError, "only the batch"),
        ((0, 8, 6), {}, ValueError, "only the batch"),
        ((1, 2, 0, 6), {}, ValueError, "only the batch"),
        ((0, 2, 8, 6), {"kernel_size": 7}, ValueError, "empty"),
    ],
)
def test_bad_arguments(shape, kwargs, error, words):
    kwargs = {"kernel_size": 2, **kwargs}
    with pytest.raises(error, match=f"max_pool2d: .*{words}"):
        nv.max_pool2d(zeros(shape), **kwargs)
    with pytest.raises(error, match=f"max_pool2d_backward: .*{words}"):
        nv.max_pool2d_backward(zeros(POOLED), zeros(shape), **kwargs)


@pytest.mark.parametrize(
    ("kwargs", "error", "words"),
    [
        ({"padding": "FULL"}, ValueError, "FULL"),
        ({"padding": -1}, ValueError, "-1"),
        ({"padding": (1, 1, 1)}, ValueError, "2 spatial axes"),
        ({"padding": ((1, 1, 1), 1)}, ValueError, "2 spatial axes"),
        ({"padding": 0.5}, TypeError, "0.5"),
        ({"window_strides": 0}, ValueError, "window_strides=0"),
        ({"window_dimensions": (1, 1, 3, 3)}, ValueError, "4 entries"),
        ({"window_dimensions": 11}, ValueError, "empty"),
    ],
)
def test_bad_xla_windows(kwargs, error, words):
    with pytest.raises(error, match=f"select_and_scatter: .*{words}"):
        nv.select_and_scatter(zeros(IMAGE), zeros(POOLED), **kwargs)


@pytest.mark.parametrize(
    ("x", "dy", "error", "words"),
    [
        (zeros(IMAGE), zeros((1, 2, 3, 4)), ValueError, r"\(1, 2, 3, 4\).*\(1, 2, 4, 3\)"),
        (zeros(IMAGE), zeros(POOLED[1:]), ValueError, r"\(2, 4, 3\)"),
        (zeros(IMAGE), zeros(POOLED, np.float16), TypeError, "float16.*cast it to float32"),
        (zeros(IMAGE, np.float64), zeros(POOLED, np.float64), TypeError, "float64.*cast"),
        (zeros(IMAGE, np.uint8), zeros(POOLED, np.uint8), TypeError, "uint8"),
        (zeros(IMAGE), zeros(POOLED).tolist(), TypeError, "list"),
    ],
)
def test_a_wrong_source(x, dy, error, words):
    with pytest.raises(error, match=words):
        nv.select_and_scatter(x, dy)


@pytest.mark.parametrize(
    ("shape", "kwargs", "words"),
    [
        ((1, 1, 2**31), {"kernel_size": 2}, "2,147,483,648 elements"),
        ((2**10, 2**10, 2000), {"kernel_size": 1, "return_indices": True}, "HBM"),
        ((1, 1, 10**6), {"kernel_size": 3, "stride": 2, "dilation": 10**4}, "8,192"),
    ],
)
def test_a_call_past_a_limit_is_refused_before_allocating(shape, kwargs, words):
    with little_memory(), pytest.raises(ValueError, match=f"max_pool1d: .*{words}"):
        nv.max_pool1d(zeros(shape), **kwargs)


def test_too_many_instructions_are_refused():
    x = zeros((64, 2**10, 20_000), np.float16)
    with pytest.raises(ValueError, match=r"instructions.*split the batch"):
        nv.max_pool1d(x, 509, 257, return_indices=True)
