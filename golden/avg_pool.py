"""Average and adaptive average pooling, and their adjoints."""

from collections.abc import Sequence

from ._arrays import Ints, each_axis, spatial_axes
from ._filters import area
from ._functions import linear, of_rank
from ._matrix import AxisMatrices, Matrix
from ._windows import torch_windows


def _averages(
    rank: int,
    shape: Sequence[int],
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    data_format: str = "channels_first",
) -> AxisMatrices:
    """The mean of each window, or its sum over `divisor_override`."""
    axes = spatial_axes(len(shape), rank, data_format)
    lengths = [int(shape[axis]) for axis in axes]
    windows = torch_windows(lengths, kernel_size, stride, padding, 1, ceil_mode)
    matrices = {}
    for axis, n, taps, pad in zip(axes, lengths, windows, each_axis(padding, rank)):
        real = (taps >= 0) & (taps < n)
        # What ceil mode lets overhang the padding is never counted.
        counted = taps < n + pad if count_include_pad else real
        divisor = counted.sum(axis=1, keepdims=True)
        if divisor_override is not None:
            divisor = divisor_override if axis == axes[-1] else 1
        matrices[axis] = Matrix.of_taps(n, taps, real / divisor)
    return AxisMatrices(shape, matrices)


def _averages_1d(
    shape: Sequence[int],
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    data_format: str = "channels_first",
) -> AxisMatrices:
    """The mean of each window."""
    return _averages(1, **locals())


def _areas(
    rank: int,
    shape: Sequence[int],
    output_size: int | Sequence[int | None],
    *,
    data_format: str = "channels_first",
) -> AxisMatrices:
    """The mean of the inputs that each output touches. A size of None keeps its axis."""
    matrices = {}
    for axis, m in zip(spatial_axes(len(shape), rank, data_format), each_axis(output_size, rank)):
        n = int(shape[axis])
        matrices[axis] = area(n, n if m is None else m)
    return AxisMatrices(shape, matrices)


avg_pool1d, avg_pool1d_backward = linear(_averages_1d)
avg_pool2d, avg_pool2d_backward = linear(of_rank(_averages, 2))
avg_pool3d, avg_pool3d_backward = linear(of_rank(_averages, 3))
adaptive_avg_pool1d, adaptive_avg_pool1d_backward = linear(of_rank(_areas, 1))
adaptive_avg_pool2d, adaptive_avg_pool2d_backward = linear(of_rank(_areas, 2))
adaptive_avg_pool3d, adaptive_avg_pool3d_backward = linear(of_rank(_areas, 3))
