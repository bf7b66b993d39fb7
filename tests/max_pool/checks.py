"""Running a max-pool on the kernels and on golden. Arrays come and go channels-first."""

from math import prod
from unittest import mock

import numpy as np

import nki_vision as nv
from nki_vision import golden, runtime
from nki_vision.bench.cases import Case
from nki_vision.families.max_pool.plan import Kind, plan_max_pool
from nki_vision.planning.limits import SizeLimitError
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


def winners_gradient(indices, dy, shape):
    """`dy` added in float32 at the flat `indices` of each plane."""
    planes = prod(shape[:2])
    dx = np.zeros((planes, prod(shape[2:])), np.float32)
    where = np.arange(planes)[:, None], indices.reshape(planes, -1)
    np.add.at(dx, where, dy.reshape(planes, -1).astype(np.float32))
    return dx.reshape(shape).astype(dy.dtype)


def check_step(problem, x, layout=FIRST):
    """Save the winners and replay them, whether or not that is faster. Returns the two plans."""
    case = Case(problem.op, [x.shape], x.dtype.name, layout, "step", problem.kwargs)
    arrays = case.arrays(seed=1) | {"input": to_layout(x, layout, problem.rank)}
    saving = mock.patch("nki_vision.families.max_pool.operators.winner_bytes", _saved_bytes)
    with saving, runtime.recording() as plans:
        got = case.run(arrays)
    want = case.expected(golden, arrays)
    assert_exact(got["output"], want["output"])
    assert_close(got["grad_input"], want["grad_input"], 1)
    return plans


def _saved_bytes(*problem):
    try:
        return plan_max_pool(Kind.RECORD, *problem).outputs[1].size
    except SizeLimitError:  # Some window is wholly in padding.
        return 0


def instructions(plan):
    """The ops of a plan, each with its engine and the memory of its result."""
    groups = [group for share in plan.program.shares for group in share.groups]
    sweeps = [sweep for group in groups for sweep in group.sweeps]
    return {(each.op, each.engine, each.dst.memory) for s in sweeps for each in s.instructions}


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
