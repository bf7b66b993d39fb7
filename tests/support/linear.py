"""Calling a linear operator (a resize or an average pool) of `nki_vision` or of its golden.

A problem has `op`, `shape`, `kwargs` and `rank`. Arrays come and go channels-first, and are put
in `layout` for the call.
"""

from unittest import mock

import numpy as np

from nki_vision import golden
from tests.support.layouts import data_format_of, from_layout, shape_in_layout, to_layout


def _call(module, name, problem, array, layout, *args):
    kwargs = dict(problem.kwargs)
    if module is golden:
        kwargs.pop("assume_finite", None)
    argument = to_layout(array, layout, problem.rank)
    result = getattr(module, name)(argument, *args, **kwargs, data_format=data_format_of(layout))
    return from_layout(result, layout, problem.rank)


def forward(module, problem, x, layout="channels_first"):
    return _call(module, problem.op, problem, x, layout)


def backward(module, problem, dy, layout="channels_first"):
    input_shape = shape_in_layout(problem.shape, layout, problem.rank)
    return _call(module, f"{problem.op}_backward", problem, dy, layout, input_shape)


def reads(direction, problem, array):
    """What the tolerance is relative to: each result's largest input, times its total weight."""

    def largest(matrix, sizes, axis):
        columns, weights = matrix.by_row()
        lines = np.moveaxis(sizes, axis, -1)
        padded = np.concatenate([lines, np.zeros_like(lines[..., :1])], axis=-1)
        return np.moveaxis(padded[..., columns].max(axis=-1) * abs(weights).sum(axis=1), -1, axis)

    with mock.patch.object(golden._matrix.Matrix, "times", largest):
        return direction(golden, problem, np.nan_to_num(abs(array.astype(float)), posinf=0))


def longest_axis(problem, y):
    return max(problem.shape[-problem.rank :] + y.shape[-problem.rank :])


def assert_adjoint(x, y, dy, dx):
    """⟨W x, dy⟩ = ⟨x, Wᵀ dy⟩, to float32 rounding of the terms."""
    left, right = y.astype(np.float64) * dy, x.astype(np.float64) * dx
    assert abs(left.sum() - right.sum()) <= 1e-6 * (abs(left).sum() + abs(right).sum())
