"""Max-pool and adaptive max-pool, their gradients, and XLA's spelling of the first."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ._arrays import Ints, named, spatial_axes
from ._windows import adaptive_windows, torch_windows, xla_windows
from ._winners import maxima, scatter


def _max_pool(rank: int) -> Callable[..., Any]:
    @named(f"max_pool{rank}d")
    def reference(
        input: np.ndarray,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
        *,
        data_format: str = "channels_first",
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Each window's first maximum in row-major order, or its last NaN. Padding never wins."""
        axes = spatial_axes(input.ndim, rank, data_format)
        lengths = [input.shape[axis] for axis in axes]
        windows = torch_windows(lengths, kernel_size, stride, padding, dilation, ceil_mode)
        values, indices = maxima(input, axes, windows)
        return (values, indices) if return_indices else values

    return reference


def _max_pool_backward(rank: int) -> Callable[..., np.ndarray]:
    @named(f"max_pool{rank}d_backward")
    def reference(
        grad_output: np.ndarray,
        input: np.ndarray,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        *,
        data_format: str = "channels_first",
    ) -> np.ndarray:
        """Each window's gradient, added at the input that won it."""
        axes = spatial_axes(input.ndim, rank, data_format)
        lengths = [input.shape[axis] for axis in axes]
        windows = torch_windows(lengths, kernel_size, stride, padding, dilation, ceil_mode)
        return scatter(grad_output, input, axes, windows)

    return reference


def _adaptive_max_pool(rank: int) -> Callable[..., Any]:
    @named(f"adaptive_max_pool{rank}d")
    def reference(
        input: np.ndarray,
        output_size: Any,
        return_indices: bool = False,
        *,
        data_format: str = "channels_first",
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Each window's first maximum in row-major order, or its last NaN."""
        axes = spatial_axes(input.ndim, rank, data_format)
        windows = adaptive_windows([input.shape[axis] for axis in axes], output_size)
        values, indices = maxima(input, axes, windows)
        return (values, indices) if return_indices else values

    return reference


def _adaptive_max_pool_backward(rank: int) -> Callable[..., np.ndarray]:
    @named(f"adaptive_max_pool{rank}d_backward")
    def reference(
        grad_output: np.ndarray,
        input: np.ndarray,
        output_size: Any,
        *,
        data_format: str = "channels_first",
    ) -> np.ndarray:
        """Each window's gradient, added at the input that won it."""
        axes = spatial_axes(input.ndim, rank, data_format)
        windows = adaptive_windows([input.shape[axis] for axis in axes], output_size)
        return scatter(grad_output, input, axes, windows)

    return reference


adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(_adaptive_max_pool, (1, 2, 3))
adaptive_max_pool1d_backward, adaptive_max_pool2d_backward, adaptive_max_pool3d_backward = map(
    _adaptive_max_pool_backward, (1, 2, 3)
)
max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))
max_pool1d_backward, max_pool2d_backward, max_pool3d_backward = map(_max_pool_backward, (1, 2, 3))


def select_and_scatter(
    operand: np.ndarray,
    source: np.ndarray,
    window_dimensions: Ints = (3, 3),
    window_strides: Ints = (2, 2),
    padding: Any = (1, 1),
    *,
    data_format: str = "channels_first",
) -> np.ndarray:
    """Each window's `source` value, added at the first maximum of `operand` in that window.

    `padding` is an int, an int or a `(low, high)` pair for each axis, "SAME" or "VALID". The window
    gives the number of spatial axes; with a single int, `operand` is taken to have a batch axis.
    """
    rank = max(np.size(window_dimensions), operand.ndim - 2)
    axes = spatial_axes(operand.ndim, rank, data_format)
    lengths = [operand.shape[axis] for axis in axes]
    windows = xla_windows(lengths, window_dimensions, window_strides, padding)
    return scatter(source, operand, axes, windows)
