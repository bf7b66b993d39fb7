"""Average and adaptive average pooling, and their adjoints."""

from collections.abc import Callable, Sequence

import numpy as np

from ._arrays import Ints, each_axis, named, spatial_axes
from ._filters import area
from ._matrix import Matrix, backward, forward
from ._windows import torch_windows

OutputSize = int | Sequence[int | None]
Reference = Callable[..., np.ndarray]


def _averages(
    rank: int,
    shape: Sequence[int],
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
    data_format: str,
) -> dict[int, Matrix]:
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
    return matrices


def avg_pool1d(
    input: np.ndarray,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    data_format: str = "channels_first",
) -> np.ndarray:
    """The mean of each window."""
    options = kernel_size, stride, padding, ceil_mode, count_include_pad, None
    return forward(input, _averages(1, input.shape, *options, data_format))


def avg_pool1d_backward(
    grad_output: np.ndarray,
    input_shape: Sequence[int],
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    data_format: str = "channels_first",
) -> np.ndarray:
    """Each window's gradient, shared among its inputs."""
    options = kernel_size, stride, padding, ceil_mode, count_include_pad, None
    return backward(grad_output, input_shape, _averages(1, input_shape, *options, data_format))


def _avg_pool(rank: int) -> Reference:
    @named(f"avg_pool{rank}d")
    def reference(
        input: np.ndarray,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        *,
        data_format: str = "channels_first",
    ) -> np.ndarray:
        """The mean of each window, or its sum over `divisor_override`."""
        options = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
        return forward(input, _averages(rank, input.shape, *options, data_format))

    return reference


def _avg_pool_backward(rank: int) -> Reference:
    @named(f"avg_pool{rank}d_backward")
    def reference(
        grad_output: np.ndarray,
        input_shape: Sequence[int],
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        *,
        data_format: str = "channels_first",
    ) -> np.ndarray:
        """Each window's gradient, shared among its inputs."""
        options = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
        matrices = _averages(rank, input_shape, *options, data_format)
        return backward(grad_output, input_shape, matrices)

    return reference


def _areas(
    rank: int, shape: Sequence[int], output_size: OutputSize, data_format: str
) -> dict[int, Matrix]:
    axes = spatial_axes(len(shape), rank, data_format)
    return {
        axis: area(int(shape[axis]), int(shape[axis]) if m is None else m)
        for axis, m in zip(axes, each_axis(output_size, rank))
    }


def _adaptive(rank: int) -> Reference:
    @named(f"adaptive_avg_pool{rank}d")
    def reference(
        input: np.ndarray, output_size: OutputSize, *, data_format: str = "channels_first"
    ) -> np.ndarray:
        """The mean of the inputs that each output touches. A size of None keeps its axis."""
        return forward(input, _areas(rank, input.shape, output_size, data_format))

    return reference


def _adaptive_backward(rank: int) -> Reference:
    @named(f"adaptive_avg_pool{rank}d_backward")
    def reference(
        grad_output: np.ndarray,
        input_shape: Sequence[int],
        output_size: OutputSize,
        *,
        data_format: str = "channels_first",
    ) -> np.ndarray:
        """Each output's gradient, shared among the inputs that it touches."""
        matrices = _areas(rank, input_shape, output_size, data_format)
        return backward(grad_output, input_shape, matrices)

    return reference


avg_pool2d, avg_pool3d = map(_avg_pool, (2, 3))
avg_pool2d_backward, avg_pool3d_backward = map(_avg_pool_backward, (2, 3))
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive, (1, 2, 3))
adaptive_avg_pool1d_backward = _adaptive_backward(1)
adaptive_avg_pool2d_backward = _adaptive_backward(2)
adaptive_avg_pool3d_backward = _adaptive_backward(3)
