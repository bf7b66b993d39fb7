"""interpolate, its adjoint, and the size of its result."""

import math
from collections.abc import Sequence

import numpy as np

from . import _filters
from ._arrays import Ints, each_axis, spatial_axes
from ._functions import linear
from ._matrix import AxisMatrices, Matrix

Scales = float | Sequence[float]

NEAREST_MODES = ("nearest", "nearest-exact")


class Copies(AxisMatrices):
    """Copied, not multiplied by one, to keep the sign of zero and a NaN's payload."""

    def forward(self, x: np.ndarray) -> np.ndarray:
        for axis, matrix in reversed(self.by_axis.items()):
            x = x.take(matrix.columns, axis)
        return x


def interpolate_output_shape(
    input_shape: Sequence[int],
    size: Ints | None = None,
    scale_factor: Scales | None = None,
    *,
    data_format: str = "channels_first",
) -> tuple[int, ...]:
    """The whole shape of the result. A scaled axis is floored in double precision."""
    if (size is None) == (scale_factor is None):
        raise ValueError("give exactly one of size and scale_factor.")
    shape = [int(length) for length in input_shape]
    rank = len(shape) - 2
    axes = spatial_axes(len(shape), rank, data_format)
    for axis, m, scale in zip(axes, each_axis(size, rank), each_axis(scale_factor, rank)):
        shape[axis] = m if scale is None else math.floor(shape[axis] * scale)
    return tuple(shape)


def interpolate_flops(
    input_shape: Sequence[int],
    size: Ints | None = None,
    scale_factor: Scales | None = None,
    *,
    data_format: str = "channels_first",
) -> int:
    """The element count of the whole result."""
    shape = interpolate_output_shape(input_shape, size, scale_factor, data_format=data_format)
    return math.prod(shape)


def _step(n: int, m: int, scale: float | None, align_corners: bool) -> float:
    if align_corners:
        return float(np.float32(n - 1) / np.float32(m - 1)) if m > 1 else 0.0
    return float(np.float32(1 / scale) if scale else np.float32(n) / np.float32(m))


def _axis_matrix(n: int, m: int, step: float, mode: str, corners: bool, antialias: bool) -> Matrix:
    if antialias and mode in _filters.ANTIALIAS_FILTERS:
        return _filters.copy(n) if m == n else _filters.antialiased(n, m, step, mode)
    if antialias or mode == "lanczos":
        raise ValueError(f"mode={mode!r} does not go with antialias={antialias}.")
    if mode in NEAREST_MODES:
        return _filters.nearest(n, m, step, exact=mode == "nearest-exact")
    if mode in ("linear", "bilinear", "trilinear"):
        return _filters.copy(n) if m == n else _filters.linear(n, m, step, corners)
    if mode == "bicubic":
        return _filters.bicubic(n, m, step, corners)
    if mode == "area":
        return _filters.area(n, m)
    raise ValueError(f"mode={mode!r} is unknown.")


def _matrices(
    shape: Sequence[int],
    size: Ints | None = None,
    scale_factor: Scales | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    data_format: str = "channels_first",
) -> AxisMatrices:
    """PyTorch's float32 resize, rounded once to the input's dtype."""
    resized = interpolate_output_shape(shape, size, scale_factor, data_format=data_format)
    rank, corners = len(shape) - 2, bool(align_corners)
    scales = each_axis(None if recompute_scale_factor else scale_factor, rank)
    matrices = {}
    for axis, scale in zip(spatial_axes(len(shape), rank, data_format), scales):
        n, m = int(shape[axis]), resized[axis]
        if m < 1:
            raise ValueError(f"the result would have shape {resized}; make every axis at least 1.")
        matrices[axis] = _axis_matrix(n, m, _step(n, m, scale, corners), mode, corners, antialias)
    return (Copies if mode in NEAREST_MODES else AxisMatrices)(shape, matrices)


# The adjoint, also where PyTorch's own backward is not.
interpolate, interpolate_backward = linear(_matrices)
