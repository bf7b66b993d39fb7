"""Calling a linear operator (a resize or an average pool) of `nki_vision` or of its golden.

A problem has `op`, `shape`, `kwargs` and `rank`. Arrays come and go channels-first, and are put
in `layout` for the call.
"""

import numpy as np

from tests.support.layouts import data_format_of, from_layout, shape_in_layout, to_layout


def _call(function, problem, array, layout, *args):
    argument = to_layout(array, layout, problem.rank)
    result = function(argument, *args, **problem.kwargs, data_format=data_format_of(layout))
    return from_layout(result, layout, problem.rank)


def forward(module, problem, x, layout="channels_first"):
    return _call(getattr(module, problem.op), problem, x, layout)


def backward(module, problem, dy, layout="channels_first"):
    input_shape = shape_in_layout(problem.shape, layout, problem.rank)
    return _call(getattr(module, f"{problem.op}_backward"), problem, dy, layout, input_shape)


def longest_axis(problem, y):
    return max(problem.shape[-problem.rank :] + y.shape[-problem.rank :])


def assert_adjoint(x, y, dy, dx):
    """⟨W x, dy⟩ = ⟨x, Wᵀ dy⟩, to float32 rounding of the terms."""
    left, right = y.astype(np.float64) * dy, x.astype(np.float64) * dx
    assert abs(left.sum() - right.sum()) <= 1e-6 * (abs(left).sum() + abs(right).sum())
