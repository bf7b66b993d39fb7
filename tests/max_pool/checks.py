"""Running a max-pool on the kernels and on golden. Arrays come and go channels-first."""

import numpy as np

import nki_vision as nv
from nki_vision import golden, runtime
from tests.support.compare import assert_close, assert_exact
from tests.support.data import noise
from tests.support.layouts import FIRST, data_format_of, from_layout, to_layout
from tests.support.strategies import Problem


def pool(shape, kernel_size, stride=None, padding=0, **kwargs):
    """A batched max-pool of the rank that `shape` implies."""
    kwargs = {"kernel_size": kernel_size, "stride": stride, "padding": padding, **kwargs}
    return Problem(f"max_pool{len(shape) - 2}d", shape, kwargs)


def _call(function, problem, arrays, layout, **extra):
    kwargs = {key: value for key, value in problem.kwargs.items() if key != "return_indices"}
    arrays = [to_layout(array, layout, problem.rank) for array in arrays]
    results = function(*arrays, **kwargs, **extra, data_format=data_format_of(layout))
    if isinstance(results, tuple):
        return tuple(from_layout(result, layout, problem.rank) for result in results)
    return from_layout(results, layout, problem.rank)


def values(module, problem, x, layout=FIRST):
    return _call(getattr(module, problem.op), problem, [x], layout)


def values_and_indices(module, problem, x, layout=FIRST):
    return _call(getattr(module, problem.op), problem, [x], layout, return_indices=True)


def gradient(module, problem, dy, x, layout=FIRST):
    return _call(getattr(module, f"{problem.op}_backward"), problem, [dy, x], layout)


def check(problem, x, layout=FIRST):
    """Values, indices and, where the dtype has one, the gradient. Returns their three plans."""
    want, want_indices = values_and_indices(golden, problem, x)
    with runtime.recording() as plans:
        assert_exact(values(nv, problem, x, layout), want)
        got, indices = values_and_indices(nv, problem, x, layout)
        assert_exact(got, want)
        assert_exact(indices, want_indices)
        if x.dtype != np.uint8:
            dy = noise(want.shape, x.dtype, seed=1)
            assert_close(gradient(nv, problem, dy, x, layout), gradient(golden, problem, dy, x), 1)
    assert len(plans) == (2 + (x.dtype != np.uint8) if x.size else 0)
    return plans
