"""Running a resize or an average pool on the kernels and on golden, and comparing the two."""

import numpy as np

import nki_vision as nv
from nki_vision import golden, runtime
from tests.support import linear
from tests.support.compare import assert_close, assert_same_bits
from tests.support.data import noise, with_holes
from tests.support.strategies import NEAREST_MODES, Problem


def resize(shape, **kwargs):
    return Problem("interpolate", shape, kwargs)


def _launched(direction, problem, array, layout):
    """The kernels' result, having made sure that it came from one launch."""
    with runtime.recording() as plans:
        result = direction(nv, problem, array, layout)
    assert len(plans) == (1 if array.size else 0)
    return result


def check_forward(problem, x, layout="channels_first"):
    got, want = _launched(linear.forward, problem, x, layout), linear.forward(golden, problem, x)
    if problem.op == "interpolate" and problem.kwargs.get("mode", "nearest") in NEAREST_MODES:
        assert_same_bits(got, want)
    else:
        assert_close(got, want, linear.longest_axis(problem, want))
    return got


def check_backward(problem, dy, layout="channels_first"):
    got = _launched(linear.backward, problem, dy, layout)
    assert_close(got, linear.backward(golden, problem, dy), linear.longest_axis(problem, dy))
    return got


def check(problem, dtype=np.float32, layout="channels_first"):
    """Forward on random data and, where the dtype has gradients, backward."""
    x = noise(problem.shape, dtype)
    y = check_forward(problem, x, layout)
    if x.dtype != np.uint8:
        dy = noise(y.shape, dtype, seed=1)
        dx = check_backward(problem, dy, layout)
        if x.dtype == np.float32:
            linear.assert_adjoint(x, y, dy, dx)


def output_shape(problem):
    return linear.forward(golden, problem, np.zeros(problem.shape, np.float32)).shape


def check_with_holes(problem, dtype=np.float32, layout="channels_first"):
    """Both ways, NaN and each infinity stand where golden has them, and the rest is right."""
    y = check_forward(problem, with_holes(problem.shape, dtype), layout)
    check_backward(problem, with_holes(y.shape, dtype, seed=1), layout)
